"""Marks the partitions of a live lowered graph with their backend, blob and compile specs."""

from __future__ import annotations

from typing import Any

from ...ops.delegation import backend_name, is_operator
from ...schema.graph import Graph
from ...schema.parts import Look, Table
from ...schema.privacy import public
from ..fx.partitions import border_table, mark_call, mark_fallbacks


def mark_delegates(graph: Graph) -> None:
    """Does nothing to a graph that calls no delegate, or whose calls are marked already."""
    from ..fx.snapshot import snapshot_of

    calls = [n for n in graph.by_id.values() if n.subgraphs and n.subgraphs[0].kind == "partition"]
    if all(call.partition == call.id for call in calls):
        return
    for call in calls:  # Outer calls come first, so the innermost backend wins.
        module = snapshot_of(graph).attributes[call.refs[0][1].node]
        mark_call(call, call.subgraphs[0], str(module.backend_id), True)
        call.look = Look("op", call.look.label, public(f"{len(module.processed_bytes):,} B blob"))
        call.blocks += (delegate_table(module), border_table(call))
    mark_fallbacks(graph.by_id.values())


def mark_whole(graph: Graph, lowered: Any) -> None:
    """For the contents of one LoweredBackendModule, which no node calls."""
    backend, table = str(lowered.backend_id), delegate_table(lowered)
    for node in filter(is_operator, graph.walk()):
        node.status, node.backend = "delegated", backend
        node.partition, node.blocks = f"{backend_name(backend)} 1", (table,)


def delegate_table(lowered: Any) -> Table:
    rows = [public(("blob", f"{len(lowered.processed_bytes):,} bytes"))]
    for spec in lowered.compile_specs:
        value = bytes(spec.value)
        printable = value.isascii() and value.decode().isprintable()
        rows.append((str(spec.key), value[:200].decode() if printable else value[:32].hex(" ")))
    return Table("Delegate", tuple(rows))
