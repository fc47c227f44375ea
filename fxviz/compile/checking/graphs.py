"""Runs live FX graphs for the values of their nodes, and copies parts of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import getitem
from typing import Any

import torch
from torch import fx

from ...fx.compat import tree_map_only
from ...fx.isolation import same_modes, same_random_state
from ...fx.nesting import copy_of
from ...verify.distance import Sample, copied

# Gives a node's value. It may call its second argument to have it computed.
Override = Callable[[fx.Node, Callable[[], Any]], Any]


def snapshot(value: Any) -> Any:
    return tree_map_only(torch.Tensor, copy_of, value)


def gap(actual: Any, expected: Any) -> float:
    """Give the largest difference as a share of the value's size, or 0 if rounding explains it."""
    mine, theirs = Sample(actual), Sample(expected)
    if mine.form != theirs.form:
        return math.inf
    error = mine.error(theirs)
    return error / theirs.scale if error > theirs.noise else 0.0


def largest_gap(actual: Iterable[Any], expected: Iterable[Any]) -> float:
    return max(map(gap, actual, expected), default=0.0)


class Overriding(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, override: Override) -> None:
        super().__init__(module)
        self._override, self.extra_traceback = override, False

    def run_node(self, node: fx.Node) -> Any:
        compute = super().run_node
        return self._override(node, lambda: compute(node))


def interpret(module: fx.GraphModule, inputs: Sequence[Any], override: Override) -> list[Any]:
    """Run a graph on copies of its inputs. Give its results, and the inputs as it left them."""
    inputs = copied(list(inputs))
    with same_random_state(), same_modes():
        results = Overriding(module, override).run(*inputs, enable_io_processing=False)
    return [*results, *inputs]


def is_op(node: fx.Node) -> bool:
    return node.op.startswith("call_") and node.target is not getitem


def made_by(node: fx.Node) -> fx.Node:
    """Give the op that makes a node's value, which for a `getitem` is the one before it."""
    return made_by(node.all_input_nodes[0]) if node.target is getitem else node


def ancestors(starts: Iterable[fx.Node], is_open: Callable[[fx.Node], bool]) -> list[fx.Node]:
    """List some nodes, and the open ones that lead to them through open ones, in graph order."""
    found = list(starts)
    seen = set(found)
    for node in found:
        fresh = [each for each in node.all_input_nodes if each not in seen and is_open(each)]
        found += fresh
        seen.update(fresh)
    return sorted(found)


def side_by_side(
    module: fx.GraphModule, parts: Sequence[Sequence[fx.Node]], values: Mapping[fx.Node, Any]
) -> tuple[fx.GraphModule, list[torch.Tensor], list[slice]]:
    """Copy parts of a graph into one graph, in which they share nothing.

    Return it, its inputs, and for each part the place among its results of the part's last value.
    """
    graph = fx.Graph()
    inputs: list[torch.Tensor] = []
    results: list[fx.Node] = []

    def given(value: torch.Tensor) -> fx.Node:
        inputs.append(copied(value))
        return graph.placeholder(f"input{len(inputs)}")

    copies = [
        {
            each: tree_map_only(torch.Tensor, given, values[each])
            for each in dict.fromkeys(each for node in part for each in node.all_input_nodes)
            if each not in part
        }
        for part in parts
    ]
    places = []
    for part, new in zip(parts, copies, strict=True):
        for node in part:
            new[node] = graph.node_copy(node, new.__getitem__)
            new[node].meta = {}
        picked = [new[part[-1]]]
        if isinstance(value := values[part[-1]], list | tuple):
            numbers = (n for n, each in enumerate(value) if isinstance(each, torch.Tensor))
            picked = [graph.call_function(getitem, (picked[0], number)) for number in numbers]
        places.append(slice(len(results), len(results) + len(picked)))
        # A view that is returned would be made by eager mode, and not by the compiler.
        results += [graph.call_function(torch.ops.aten.clone.default, (n,)) for n in picked]
    graph.output(tuple(results))
    return fx.GraphModule(module, graph), inputs, places


def beginning(module: fx.GraphModule, kept: Collection[fx.Node]) -> fx.GraphModule:
    """Copy a graph's first nodes, and return the tensors among them that the rest would read."""
    graph, new = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in module.graph.nodes:
        if node in kept or node.op == "placeholder":
            new[node] = graph.node_copy(node, new.__getitem__)
    read = (node for node in new if node in kept and any(u not in kept for u in node.users))
    is_tensor = (n for n in read if isinstance(n.meta.get("example_value"), torch.Tensor))
    graph.output(tuple(new[node] for node in is_tensor))
    return fx.GraphModule(module, graph)
