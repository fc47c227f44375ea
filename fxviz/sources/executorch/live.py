"""ExecuTorch's live objects. Support wakes only once the user has imported it."""

from __future__ import annotations

import sys
from typing import Any

from ...ops.delegation import is_operator
from ...schema.graph import Graph, Node
from ...schema.request import Request
from ..fx.bodies import wraps_program
from ..fx.partitions import mark_delegation, mark_fallbacks
from ..fx.snapshot import snapshot_of
from ..fx.sources import read_fx
from ..fx.targets import schema_of
from .delegates import mark_delegates, mark_whole
from .instructions import Instruction, mark_emitted
from .memory_plan import add_memory_plan


def is_executorchs(source: Any) -> bool:
    exir = sys.modules["executorch.exir"]
    managed = isinstance(source, exir.EdgeProgramManager | exir.ExecutorchProgramManager)
    return managed or wraps_program(source) or hasattr(source, "tagged_exported_program")


def read_executorch(source: Any, request: Request) -> list[Graph]:
    """A graph for each method, `forward` first."""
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
    for method in sorted(source.methods, key=lambda method: (method != "forward", method)):
        graphs.append(graph := read_fx(source.exported_program(method), request, method))
        if isinstance(source, exir.ExecutorchProgramManager):
            plan = next(p for p in source.executorch_program.execution_plan if p.name == method)
            mark_delegates(graph)
            mark_fallbacks(graph.by_id.values())  # With no delegate, every op runs as a kernel.
            mark_emitted(graph, _instructions(graph, plan), source)
            snapshot_of(graph).is_planned = True
            add_memory_plan(graph)
    return graphs


def mark_planned(graph: Graph) -> None:
    """Ops write into allocated memory from ToOutVarPass on, some passes before it is emitted."""
    if any(node.target == "executorch.exir.memory.alloc" for node in graph.by_id.values()):
        snapshot_of(graph).is_planned = True


def _instructions(graph: Graph, plan: Any) -> list[Instruction]:
    """Emitting leaves each node's instruction in its debug handle, if the node had one."""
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
    """A backend's map may name handles outside its partition. Only its own nodes count."""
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
