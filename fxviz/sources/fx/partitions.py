"""Marks what a live graph's partitions hold, and what fell back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...schema.graph import Graph, Node
from ...schema.parts import Look, Table

_BACKEND_NAMES = {"XnnpackBackend": "XNNPACK", "CoreMLBackend": "Core ML", "QnnBackend": "QNN"}
# What CapabilityBasedPartitioner and the FX splitter call the part that a backend takes.
_TAKEN = re.compile(r"fused_\d+|_run_on_acc_\d+")
_SPLIT = re.compile(r"submod_\w+")

BACKEND_KEY = "fxviz_backend"
REASON_KEY = "fxviz_reason"


def backend_name(backend: str) -> str:
    return _BACKEND_NAMES.get(backend, backend.removesuffix("Backend") or backend)


def is_operator(node: Node) -> bool:
    """Whether a node does work that a backend could take."""
    calls = node.op.startswith("call_") and (node.partition != node.id or not node.subgraphs)
    holds = any(body.kind == "module" for body in node.subgraphs)
    return calls and not holds and node.look.form not in ("pick", "scratch")


def mark_delegation(graph: Graph, backends: Mapping[str, str] | None = None) -> None:
    """`backends` names the backend of each tag, for a graph that has only been tagged."""
    lowered = backends is not None
    for node in graph.by_id.values():  # Outer calls come first, so the innermost backend wins.
        body = node.subgraphs[0] if node.subgraphs else None
        if body and body.kind == "partition":
            module = graph.snapshot.attributes[node.refs[0][1].node]
            _mark_call(node, body, str(module.backend_id), True)
            node.look = Look("op", node.look.label, f"{len(module.processed_bytes):,} B blob")
            node.blocks += (delegate_table(module), _border_table(node))
        elif body and body.kind == "module":
            taken = BACKEND_KEY in node.meta or bool(_TAKEN.fullmatch(body.name))
            if taken or _SPLIT.fullmatch(body.name):
                _mark_call(node, body, node.meta.get(BACKEND_KEY), taken)
                node.blocks += (_border_table(node),)
        elif node.partition is None and "delegation_tag" in node.meta and is_operator(node):
            node.partition, node.status = node.meta["delegation_tag"], "delegated"
            node.backend = (backends or {}).get(node.partition)
        lowered = lowered or node.status == "delegated"
    if lowered:
        mark_fallbacks(graph.by_id.values())


def mark_fallbacks(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.status is None and is_operator(node):
            node.status, node.reason = "fallback", node.meta.get(REASON_KEY)


def _mark_call(call: Node, body: Graph, backend: str | None, taken: bool) -> None:
    call.backend, call.partition, call.status = backend, call.id, None
    if backend:
        call.look = Look("op", backend_name(backend))
    for node in body.walk():
        node.backend, node.partition = backend, call.id
        if taken and is_operator(node):
            node.status = "delegated"


def mark_whole(graph: Graph, lowered: Any) -> None:
    """For the contents of one LoweredBackendModule, which no node calls."""
    backend, table = str(lowered.backend_id), delegate_table(lowered)
    for node in filter(is_operator, graph.walk()):
        node.status, node.backend = "delegated", backend
        node.partition, node.blocks = f"{backend_name(backend)} 1", (table,)


def delegate_table(lowered: Any) -> Table:
    rows = [("blob", f"{len(lowered.processed_bytes):,} bytes")]
    for spec in lowered.compile_specs:
        value = bytes(spec.value)
        printable = value.isascii() and value.decode().isprintable()
        rows.append((str(spec.key), value[:200].decode() if printable else value[:32].hex(" ")))
    return Table("Delegate", tuple(rows))


def _border_table(call: Node) -> Table:
    by_id = call.graph.root.by_id
    used = (by_id[id] for id in call.inputs if id in by_id)
    rows = [("in", n.name, ", ".join(map(str, n.outputs))) for n in used if n.look.form != "body"]
    for result, value in zip(call.subgraphs[0].results, call.outputs, strict=False):
        rows.append(("out", by_id[result.node].name if result else "", str(value)))
    return Table("Crosses its border", tuple(rows))
