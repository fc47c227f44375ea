"""Finds the nested classes that a node calls, and the outer values behind their inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...schema.assembler import leaves
from ...schema.graph import Node
from ...schema.parts import Ref

# What torch and ExecuTorch call the modules that they pass to an op.
_BODY = re.compile(
    r"(lowered_module|submod|(true|false|body|\w+_cond|\w+_body|\w+_combine|fw|joint|mask)_graph"
    r"|(repeated_)?subgraph|wrap_body|map_body|cond_(true|false|fn)|(body|mask|scan_combine)_fn"
    r"|(fwd|bwd)_body|score_mod|sdpa_(score|mask))_?\d+"
)


class Body(NamedTuple):
    name: str
    operands: list[Any]
    # Whether its outputs are the caller's. A loop's condition and a score function's are not.
    returns: bool = True
    # Whether inputs that stand for no outer value come before the operands.
    padded: bool = False


def names_a_body(target: str) -> bool:
    """Whether a `get_attr` whose class is not in the text stands for a graph, and not a tensor."""
    return bool(_BODY.fullmatch(target))


def passed_bodies(node: Node, count: int, attributes: Mapping[str, str]) -> list[Body]:
    """`count` arguments are positional. `attributes` gives the class that a node's id names."""
    values = list(node.args.values())
    positional = values[:count]
    flat = leaves(positional)
    found = [
        (position, attributes[value.node])
        for position, value in enumerate(flat + leaves(values[count:]))
        if isinstance(value, Ref) and value.node in attributes
    ]
    op = node.target.removeprefix("higher_order.")
    bodies = []
    for index, (_, name) in enumerate(found):
        if op.startswith("flex_attention") and count > 1:
            # These take scores and indexes, then the tensors that they closed over.
            closed = positional[-1 if index == len(found) - 1 else -2]
            bodies.append(Body(name, leaves(closed), returns=False, padded=True))
        else:
            rest = flat[found[-1][0] + (2 if op == "invoke_subgraph" else 1) :]
            bodies.append(Body(name, rest, not (op.startswith("while_loop") and index == 0)))
    return bodies
