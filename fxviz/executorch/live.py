"""Reads ExecuTorch's live objects: program managers, lowered modules and partition results.

It also works out which instruction runs each node. The emitter stores the instruction's index in
the node's debug handle, but counts from the start of the enclosing subgraph. A `cond` is a jump,
the true branch, another jump and the false branch, so the jumps show where each branch starts. A
loop's body gets instructions only if its kernels match at exactly one offset.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from ..fx.bodies import wraps_program
from ..fx.snapshot import snapshot_of
from ..fx.sources import read_fx
from ..fx.targets import schema_of
from ..model.graph import Graph, Node
from ..model.request import Request
from ..ops.backends import is_operator, mark_delegation, mark_fallbacks
from ..readers.pt2.archive import method_order
from .instructions import (
    Edge,
    Instruction,
    emitted,
    mark_delegates,
    mark_emitted,
    mark_whole,
    op_name,
)
from .memory_plan import add_memory_plan
from .needs import keep_needs


def is_executorchs(source: Any) -> bool:
    exir = sys.modules["executorch.exir"]
    managed = isinstance(source, exir.EdgeProgramManager | exir.ExecutorchProgramManager)
    return managed or wraps_program(source) or hasattr(source, "tagged_exported_program")


def read_executorch(source: Any, request: Request) -> list[Graph]:
    """Return one graph for each method, with `forward` first."""
    exir = sys.modules["executorch.exir"]
    if wraps_program(source):
        graph = read_fx(source.original_module, request)
        mark_whole(graph, source)
        return [graph]
    if hasattr(source, "tagged_exported_program"):
        graph = read_fx(source.tagged_exported_program, request)
        for node in graph.walk():
            node.status = node.partition = None
        mark_delegation(
            graph, {tag: spec.backend_id for tag, spec in source.partition_tags.items()}
        )
        return [graph]
    graphs = []
    for method in sorted(source.methods, key=method_order):
        graphs.append(graph := read_fx(source.exported_program(method), request, method))
        if isinstance(source, exir.ExecutorchProgramManager):
            plan = next(p for p in source.executorch_program.execution_plan if p.name == method)
            mark_delegates(graph)
            mark_fallbacks(graph.by_id.values())  # With no delegate, every op runs as a kernel.
            mark_emitted(graph, _instructions(graph, plan), source)
            snapshot_of(graph).is_planned = True
            add_memory_plan(graph)
            kernels = (".".join(filter(None, (op.name, op.overload))) for op in plan.operators)
            keep_needs(graph, kernels, (each.id for each in plan.delegates))
        else:
            graph.extras[Edge] = Edge(source)
    return graphs


def mark_planned(graph: Graph) -> None:
    """Mark a graph whose ops write into allocated memory, as they do from ToOutVarPass on."""
    if any(node.target == "executorch.exir.memory.alloc" for node in graph.by_id.values()):
        snapshot_of(graph).is_planned = True


def _instructions(graph: Graph, plan: Any) -> list[Instruction]:
    """List a plan's instructions, and match each to a node by debug handle or else by name."""
    result = [_describe(each.instr_args, plan) for each in plan.chains[0].instructions]
    nodes = [n for n in graph.walk() if n.partition == n.id or (is_operator(n) and not n.partition)]
    handles = [snapshot_of(graph).calls[node.id].debug_handle for node in nodes]
    last = -1
    for position, (node, handle) in enumerate(zip(nodes, handles, strict=True)):
        name = node.backend if node.partition else _kernel_name(graph, node)
        if handle is None:
            limit = next((h for h in handles[position:] if h is not None and h > last), len(result))
            free = (i for i in range(last + 1, limit) if result[i].name == name)
            handle = next(free, None)
        if isinstance(handle, int) and 0 <= handle < len(result) and not result[handle].nodes:
            found = result[handle]
            if found.name == name:
                inner = _delegate_ids(graph, node) if node.partition else {}
                result[handle] = Instruction(found.kind, found.name, (node.id,), inner)
                last = handle
    return result


def _describe(call: Any, plan: Any) -> Instruction:
    if hasattr(call, "delegate_index"):
        return Instruction("delegate", plan.delegates[call.delegate_index].id, ())
    if not hasattr(call, "op_index"):
        return Instruction("other", "", ())
    operator = plan.operators[call.op_index]
    return Instruction("kernel", _short(operator.name, operator.overload), ())


def _short(name: str, overload: str) -> str:
    return name.rpartition("::")[2] + (f".{overload}" if overload else "")


def _kernel_name(graph: Graph, node: Node) -> str:
    schema = schema_of(snapshot_of(graph).calls[node.id].target)
    if schema:
        return _short(schema.name, schema.overload_name)
    return "et_view.default" if node.target == "executorch.exir.memory.view" else node.look.label


def _delegate_ids(graph: Graph, call: Node) -> dict[int | str, tuple[str, ...]]:
    """Map each of a delegate's debug ids to its nodes, ignoring handles outside its partition."""
    by_handle: dict[Any, list[str]] = {}
    for node in filter(is_operator, call.subgraphs[0].walk()):
        by_handle.setdefault(snapshot_of(graph).calls[node.id].debug_handle, []).append(node.id)
    lowered = snapshot_of(graph).attributes[call.refs[0][1].node]
    result = {}
    for key, handles in (lowered.meta.get("debug_handle_map") or {}).items():
        listed = handles if isinstance(handles, list | tuple) else [handles]
        ids = [id for handle in listed if handle is not None for id in by_handle.get(handle, ())]
        result[key] = tuple(sorted(ids, key=graph.positions.__getitem__))
    return result


def place_bodies(graph: Graph) -> None:
    """Match instructions to nodes again for a graph with control flow, following its jumps."""
    if not any(map(_has_bodies, graph.nodes)):
        return
    matcher = _InstructionMatcher(graph)
    matcher.place(graph, 0, len(matcher.names))
    instructions = emitted(graph).instructions
    for index, own in enumerate(instructions):
        if own.nodes != (nodes := matcher.nodes.get(index, ())):
            instructions[index] = replace(own, nodes=nodes, inner={})


class _InstructionMatcher:
    def __init__(self, graph: Graph) -> None:
        record = emitted(graph)
        plans = record.manager.executorch_program.execution_plan
        steps = next(plan for plan in plans if plan.name == graph.path[0]).chains[0].instructions
        self.calls = snapshot_of(graph).calls
        self.names = [op_name(each.name) for each in record.instructions]
        self.jumps = [getattr(step.instr_args, "destination_instruction", -1) for step in steps]
        self.nodes: dict[int, tuple[str, ...]] = {}

    def place(self, body: Graph, start: int, end: int) -> None:
        """Match the nodes whose debug handle gives their instruction, and then those in between."""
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
        # The first loop jumps back furthest. Any other loop before its end is nested in it.
        last = min(backward, key=lambda index: (self.jumps[index], -index))
        body = node.subgraphs[0]
        known = [n for n in filter(_is_emitted, body.nodes) if self._handle(n) is not None]
        starts = [
            at for at in range(self.jumps[last], last) if all(self._fits(n, at) for n in known)
        ]
        if len(starts) == 1:
            handles = [self._handle(each) or 0 for each in known]
            self.place(body, starts[0], min(last, starts[0] + max(handles, default=-1) + 1))
        # One more kernel after the jump resets the loop's counter.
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
        """Return a node's instruction offset. Views and control flow have none that is current."""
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
