"""Finds the subgraphs that a node calls, and the outer values behind their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from .roles import fetch
from .targets import is_higher_order
from .values import leaves


class Body(NamedTuple):
    name: str
    # A module with a `graph`, or one that wraps a program.
    module: Any
    # One per input, or None where the call's convention is not known.
    operands: Sequence[Any] | None
    # Whether its outputs are the caller's. A loop's condition and a score function's are not.
    returns: bool = True


def has_graph(module: Any) -> bool:
    return isinstance(module, torch.nn.Module) and isinstance(
        getattr(module, "graph", None), fx.Graph
    )


def wraps_program(module: Any) -> bool:
    """Whether this is a partition that a backend has compiled, which keeps its own program."""
    return isinstance(module, torch.nn.Module) and all(
        hasattr(module, name) for name in ("backend_id", "original_module", "compile_specs")
    )


def called_module(node: fx.Node, module: Any) -> list[Body]:
    if not has_graph(module):
        return []
    later = module.graph.find_nodes(op="placeholder")[len(node.args) :]
    operands = [*node.args, *(node.kwargs.get(input.target) for input in later)]
    return [Body(str(node.target), module, operands)]


def passed_modules(node: fx.Node, owner: torch.nn.Module | None) -> list[Body]:
    """The bodies among a call's arguments, at any depth of nesting."""
    flat = leaves(node.args)
    found = []
    for position, argument in enumerate(flat + leaves(node.kwargs)):
        if isinstance(argument, fx.Node) and argument.op == "get_attr":
            module = fetch(owner, argument.target)
            if has_graph(module) or wraps_program(module):
                found.append((position, str(argument.target), module))
    if not found:
        return []
    op = node.target.name() if is_higher_order(node.target) else ""  # type: ignore[union-attr]
    rest = flat[found[-1][0] + 1 :]
    bodies = []
    for index, (_, name, module) in enumerate(found):
        if op.startswith("flex_attention"):
            # These take scores and indexes, then the tensors that they closed over.
            closed = node.args[-1 if index == len(found) - 1 else -2]
            count = len(module.graph.find_nodes(op="placeholder")) - len(leaves(closed))
            bodies.append(Body(name, module, [None] * count + leaves(closed), returns=False))
        else:
            operands = rest[1:] if op == "invoke_subgraph" else rest
            condition = op.startswith("while_loop") and index == 0
            bodies.append(Body(name, module, operands, returns=not condition))
    return bodies
