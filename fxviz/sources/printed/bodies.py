"""Finds the nested classes that a node calls, and the outer values behind their inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...schema.graph import Graph, Node
from ...schema.parts import Ref
from .arguments import leaves


class Body(NamedTuple):
    name: str
    operands: list[Any]
    # Whether its outputs are the caller's. A loop's condition and a score function's are not.
    returns: bool = True
    # Whether inputs that stand for no outer value come before the operands.
    padded: bool = False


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


def connect(graph: Graph, body: Body) -> None:
    """Tie a subgraph's inputs and results to its caller."""
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    operands = body.operands
    if body.padded:
        operands = [None] * (len(inputs) - len(operands)) + operands
    if len(operands) == len(inputs):
        for input, operand in zip(inputs, operands, strict=True):
            input.outer = operand if isinstance(operand, Ref) else None
    if body.returns:
        returned = [node.args.get("result", ()) for node in graph.nodes if node.op == "output"]
        graph.results = [value if isinstance(value, Ref) else None for value in leaves(returned)]
