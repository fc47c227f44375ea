"""Marks what a lowered ExecuTorch graph delegated, and what fell back to portable kernels."""

from __future__ import annotations

from ..schema.graph import Graph, Node
from ..schema.parts import Look, Table
from .fx.roles import fetch

_BACKEND_NAMES = {"XnnpackBackend": "XNNPACK", "CoreMLBackend": "Core ML", "QnnBackend": "QNN"}


def is_operator(node: Node) -> bool:
    """Whether a node does work that a backend could take."""
    calls = node.op.startswith("call_") and node.partition != node.id
    return calls and node.look.form not in ("pick", "scratch")


def mark_delegation(graph: Graph) -> None:
    partitions = [(n, g) for n in graph.walk() for g in n.subgraphs if g.kind == "partition"]
    for call, partition in partitions:  # Outer ones come first, so the innermost backend wins.
        lowered = fetch(graph.snapshot.levels[call.graph.prefix].owner, partition.name)
        backend = str(lowered.backend_id)
        call.backend, call.partition, call.status = backend, call.id, None
        call.look = Look("op", _BACKEND_NAMES.get(backend, backend.removesuffix("Backend")))
        call.blocks += (_details(lowered),)
        for node in partition.walk():
            node.backend, node.partition = backend, call.id
            if is_operator(node):
                node.status = "delegated"
    if partitions:
        for node in graph.walk():
            if node.partition is None and is_operator(node):
                node.status = "fallback"


def _details(lowered: object) -> Table:
    rows = [("blob", f"{len(getattr(lowered, 'processed_bytes', b'')):,} bytes")]
    for spec in getattr(lowered, "compile_specs", ()):
        value = bytes(spec.value)
        printable = value.isascii() and value.decode().isprintable()
        rows.append((str(spec.key), value[:200].decode() if printable else value[:32].hex(" ")))
    return Table("Delegate", tuple(rows))
