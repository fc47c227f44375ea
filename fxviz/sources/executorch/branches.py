"""Finds the instructions of the nodes in a live emitted program's branches and loops.

Emitting leaves each node's instruction in its debug handle, but counts from the start of the body
that holds it. A `cond` is a jump, its true branch, another jump and its false branch, so the jumps
say where each body starts. A loop's body is placed only if its kernels fit at just one start.
"""

from __future__ import annotations

from collections import defaultdict

from msgspec.structs import replace

from ...ops.delegation import is_operator
from ...schema.graph import Graph, Node
from ..fx.snapshot import snapshot_of
from .instructions import emitted, op_name


def place_bodies(graph: Graph) -> None:
    """Gives all of an emitted graph's instructions their nodes anew, if it has control flow."""
    if not any(map(_has_bodies, graph.nodes)):
        return
    placer = _Placer(graph)
    placer.place(graph, 0, len(placer.names))
    instructions = emitted(graph).instructions
    for index, own in enumerate(instructions):
        if own.nodes != (nodes := placer.nodes.get(index, ())):
            instructions[index] = replace(own, nodes=nodes, inner={})


class _Placer:
    def __init__(self, graph: Graph) -> None:
        record = emitted(graph)
        plans = record.manager.executorch_program.execution_plan
        steps = next(plan for plan in plans if plan.name == graph.path[0]).chains[0].instructions
        self.calls = snapshot_of(graph).calls
        self.names = [op_name(each.name) for each in record.instructions]
        self.jumps = [getattr(step.instr_args, "destination_instruction", -1) for step in steps]
        self.nodes: dict[int, tuple[str, ...]] = {}

    def place(self, body: Graph, start: int, end: int) -> None:
        """Places the nodes that know their instruction, and then what lies between them."""
        cursor, between = start, list[Node]()
        for node in filter(_is_emitted, body.nodes):
            handle = self._handle(node)
            if handle is not None and cursor <= start + handle < end and self._fits(node, start):
                self._place_between(between, cursor, start + handle)
                self.nodes[start + handle] = (node.id,)
                cursor, between = start + handle + 1, []
            else:
                between.append(node)
        self._place_between(between, cursor, end)

    def _place_between(self, nodes: list[Node], start: int, end: int) -> None:
        plain: list[Node] = []
        for node in nodes:
            if not _has_bodies(node):
                plain.append(node)
                continue
            is_cond = node.look.label == "cond"
            span = self._cond(node, start, end) if is_cond else self._loop(node, start, end)
            if span is None:
                return
            if is_cond:  # A loop has kernels of its own before its body.
                self._place_by_name(plain, start, span[0])
            start, plain = span[1], []
        self._place_by_name(plain, start, end)

    def _cond(self, node: Node, start: int, end: int) -> tuple[int, int] | None:
        first = next((index for index in range(start, end) if self.jumps[index] > index), None)
        if first is None:
            return None
        middle = self.jumps[first]
        last = self.jumps[middle - 1]
        self.place(node.subgraphs[0], first + 1, middle - 1)
        self.place(node.subgraphs[1], middle, last)
        return first, last

    def _loop(self, node: Node, start: int, end: int) -> tuple[int, int] | None:
        backward = [index for index in range(start, end) if 0 <= self.jumps[index] <= index]
        if not backward or len(node.subgraphs) != 1:
            return None
        # Of the loops here, the first goes back furthest. Any others before its end are inside it.
        last = min(backward, key=lambda index: (self.jumps[index], -index))
        body = node.subgraphs[0]
        known = [n for n in filter(_is_emitted, body.nodes) if self._handle(n) is not None]
        starts = [
            at for at in range(self.jumps[last], last) if all(self._fits(n, at) for n in known)
        ]
        if len(starts) == 1:
            handles = [self._handle(each) or 0 for each in known]
            self.place(body, starts[0], min(last, starts[0] + max(handles, default=-1) + 1))
        # One more kernel sets the loop's counter back.
        return self.jumps[last], last + 2

    def _place_by_name(self, nodes: list[Node], start: int, end: int) -> None:
        alike: dict[str, tuple[list[Node], list[int]]] = defaultdict(lambda: ([], []))
        for node in nodes:
            alike[_name(node)][0].append(node)
        for index in range(start, end):
            alike[self.names[index]][1].append(index)
        for found, indexes in alike.values():
            if len(found) == len(indexes):
                self.nodes.update(zip(indexes, ((node.id,) for node in found), strict=True))

    def _handle(self, node: Node) -> int | None:
        """Emitting leaves the handles of views and of control flow as they were."""
        handle = self.calls[node.id].debug_handle
        is_stale = _has_bodies(node) or node.target.startswith("executorch.exir.memory")
        return handle if isinstance(handle, int) and not is_stale else None

    def _fits(self, node: Node, start: int) -> bool:
        index = start + (self._handle(node) or 0)
        return index < len(self.names) and self.names[index] == _name(node)


def _has_bodies(node: Node) -> bool:
    return bool(node.subgraphs) and node.partition != node.id


def _is_emitted(node: Node) -> bool:
    return bool(node.subgraphs) or is_operator(node)


def _name(node: Node) -> str:
    return op_name(node.backend or node.look.label)
