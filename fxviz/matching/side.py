"""Indexes one graph of a comparison for matching. Nodes are numbered in `walk()` order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..model.graph import Graph, Node
from ..model.parts import Ref


class Input(NamedTuple):
    arg: str
    node: int
    output: int | None


def runs_in_place(graph: Graph) -> bool:
    """Return whether a subgraph is just a piece of its caller's graph, as a partition is."""
    return graph.caller is not None and graph.kind in ("partition", "module")


class Side:
    def __init__(self, graph: Graph, as_printed: bool = False) -> None:
        """With `as_printed`, ignore whatever the graph's printed text would not show."""
        self.graph, self.as_printed = graph, as_printed
        self.nodes = list(graph.by_id.values())
        calls = graph.snapshot.calls if graph.snapshot else {}
        self.calls: list[Any] = [calls.get(node.id) for node in self.nodes]
        self._literals: dict[int, str] = {}
        # Nodes that only carry a value into or out of a partition.
        self.carried: dict[str, Ref] = {}
        for node in self.nodes:
            if node.outer and runs_in_place(node.graph):
                self.carried[node.id] = node.outer
            elif node.look.form == "pick" and (inner := self._result(node.refs[0][1])):
                self.carried[node.id] = inner

    def _result(self, ref: Ref) -> Ref | None:
        caller = self.graph.by_id.get(ref.node)
        if caller and caller.subgraphs and runs_in_place(caller.subgraphs[0]):
            results = caller.subgraphs[0].results
            if ref.output is not None and ref.output < len(results):
                return results[ref.output]
        return None

    def resolve(self, ref: Ref) -> Ref:
        """Follow a reference through partition borders, to the node that computes its value."""
        for _ in self.nodes:  # Bounded, since a broken pass can leave a cycle.
            inner = self.carried.get(ref.node) or self._result(ref)
            if inner is None:
                break
            ref = inner
        return ref

    def maker(self, id: str) -> str:
        """Return the id of the node that computes a value, looking through partition borders."""
        ref = self.carried.get(id)
        return self.resolve(ref).node if ref else id

    def is_border(self, index: int) -> bool:
        """Return whether a node exists only because a partition does."""
        node = self.nodes[index]
        if node.subgraphs:
            return runs_in_place(node.subgraphs[0])
        return node.id in self.carried or (node.op == "output" and runs_in_place(node.graph))

    def inputs_of(self, index: int) -> list[Input]:
        """List what a node reads, looking through partition borders."""
        positions, refs = self.graph.positions, self.nodes[index].refs
        if len(self.nodes) > len(self.graph.nodes) and not self.is_border(index):
            refs = [(arg, self.resolve(ref)) for arg, ref in refs]
        return [Input(arg, positions[r.node], r.output) for arg, r in refs if r.node in positions]

    @cached_property
    def inputs(self) -> list[list[Input]]:
        return list(map(self.inputs_of, range(len(self.nodes))))

    def users_of(self, index: int) -> list[int]:
        """List a node's users. Only a graph with partitions or bodies needs an index of all."""
        if len(self.nodes) > len(self.graph.nodes):
            return self.users[index]
        return [self.graph.positions[user] for user in self.nodes[index].users]

    @cached_property
    def users(self) -> list[list[int]]:
        if len(self.nodes) == len(self.graph.nodes):
            return list(map(self.users_of, range(len(self.nodes))))
        result: list[list[int]] = [[] for _ in self.nodes]
        for index, inputs in enumerate(self.inputs):
            if not self.is_border(index):
                for input in inputs:
                    result[input.node].append(index)
        return result

    def exits(self, ids: Sequence[str]) -> list[Node]:
        """List the ops among `ids` whose results are used outside them, in order."""
        inside = sorted(self.graph.positions[id] for id in ids)
        members, nodes = set(inside), self.nodes

        def leaves(index: int) -> bool:
            return any(
                u not in members and nodes[u].look.form != "check" for u in self.users_of(index)
            )

        return [nodes[index] for index in inside if is_call(nodes[index]) and leaves(index)]

    def literals(self, index: int) -> str:
        """Format a node's arguments for comparison, without references or default values."""
        if self.as_printed:
            return repr(_plain(list(self.nodes[index].args.values())))
        if index not in self._literals:
            call, node = self.calls[index], self.nodes[index]
            defaults = call.defaults() if call else {}
            plain = ((name, _plain(value)) for name, value in node.args.items())
            given = {k: v for k, v in plain if k not in defaults or v != defaults[k]}
            self._literals[index] = repr(sorted(given.items()))
        return self._literals[index]

    def module(self, node: Node) -> str:
        return "" if self.as_printed else node.module

    def source(self, node: Node) -> tuple[Any, ...]:
        if self.as_printed:
            return tuple((frame.line, frame.function) for frame in node.source[-1:])
        return tuple(node.source)

    def checksums(self, index: int) -> list[int]:
        """Return the checksums of a node's own weights, which only a recording has."""
        snapshot = self.graph.snapshot
        return snapshot.checksums(self.nodes[index].id) if snapshot else []

    def scalar(self, node: Node) -> Any:
        """Read the one number in a lifted constant. It is None for other nodes, and in a file."""
        snapshot = self.graph.snapshot
        return snapshot.scalar(node.id) if snapshot and is_lifted(node) else None

    def live_graph(self, index: int) -> Any:
        return getattr(self.nodes[index].live, "graph", None)


def sides_of(before: Graph, after: Graph) -> tuple[Side, Side]:
    """Index two graphs. If just one was read from text, both are compared as printed."""
    mixed = not (before.snapshot and after.snapshot) and _naming_differs(before, after)
    return Side(before, mixed), Side(after, mixed)


def _naming_differs(*graphs: Graph) -> bool:
    """Return whether one graph numbers arguments that the other names, as printed text does."""
    old, new = ({(n.target, "arg0" in n.args) for n in g.walk() if n.args} for g in graphs)
    only_new = new - old
    return any((target, not numbered) in only_new for target, numbered in old - new)


def is_call(node: Node) -> bool:
    return node.op not in ("placeholder", "get_attr", "output")


def is_lifted(node: Node) -> bool:
    """Return whether a node is a tensor that a tracer or a lowering made of a literal."""
    names = ("_lifted_tensor_constant", "lifted_tensor", "_tensor_constant")
    return node.look.form == "weight" and node.look.label.startswith(names)


def _plain(value: Any) -> Any:
    if isinstance(value, Ref):
        return ...
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*_plain((value.start, value.stop, value.step)))
    return value
