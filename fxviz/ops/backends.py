"""Says which nodes a backend could take, and marks each op as delegated or fallback."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from ..model.graph import Graph, Node
from ..model.parts import CONVERSIONS, Look, Table
from ..model.privacy import public

# The overlay of the ops that a partitioner took without merging them.
PER_OP_MODE = "per_op_mode"

_BACKEND_NAMES = {"XnnpackBackend": "XNNPACK", "CoreMLBackend": "Core ML", "QnnBackend": "QNN"}
# What CapabilityBasedPartitioner and the FX splitter call the part that a backend takes.
_TAKEN = re.compile(r"fused_\d+|_run_on_acc_\d+")
_SPLIT = re.compile(r"submod_\w+")

BACKEND_KEY = "fxviz_backend"
REASON_KEY = "fxviz_reason"


def backend_name(backend: str) -> str:
    """Turn a backend's id into its usual name, such as `XnnpackBackend` into `XNNPACK`."""
    return _BACKEND_NAMES.get(backend, backend.removesuffix("Backend") or backend)


def is_closed_delegate(node: Node) -> bool:
    """Return whether a node calls a delegate whose ops are unknown, such as an opaque blob."""
    return node.partition == node.id and not node.subgraphs


def is_operator(node: Node) -> bool:
    """Return whether a node does work that a backend could take, unlike a guard or an assertion."""
    calls = node.op.startswith("call_") and (node.partition != node.id or not node.subgraphs)
    holds = any(body.kind == "module" for body in node.subgraphs)
    return calls and not holds and node.look.form not in ("pick", "scratch", "check")


def is_conversion(node: Node) -> bool:
    return node.look.form in CONVERSIONS


def mark_delegation(graph: Graph, backends: Mapping[str, str] | None = None) -> None:
    """Mark a graph's partitions and fallbacks.

    For a graph that is only tagged so far, `backends` maps each tag to its backend.
    """
    lowered = backends is not None
    for node in graph.by_id.values():  # Outer calls come first, so the innermost backend wins.
        body = node.subgraphs[0] if node.subgraphs else None
        if body and body.kind == "module":
            taken = BACKEND_KEY in node.meta or bool(_TAKEN.fullmatch(body.name))
            if taken or _SPLIT.fullmatch(body.name):
                mark_call(node, body, node.meta.get(BACKEND_KEY), taken)
                node.blocks += (border_table(node),)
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


def mark_call(call: Node, body: Graph, backend: str | None, taken: bool) -> None:
    """Mark a call as a partition. `taken` says whether a backend runs its ops."""
    call.backend, call.partition, call.status = backend, call.id, None
    if backend:
        call.look = Look("op", backend_name(backend))
    for node in body.walk():
        node.backend, node.partition = backend, call.id
        if taken and is_operator(node):
            node.status = "delegated"


def border_table(call: Node) -> Table:
    by_id = call.graph.root.by_id
    used = (by_id[id] for id in call.inputs if id in by_id)
    rows = [("in", n.name, ", ".join(map(str, n.outputs))) for n in used if n.look.form != "body"]
    for result, value in zip(call.subgraphs[0].results, call.outputs, strict=False):
        rows.append(("out", by_id[result.node].name if result else "", str(value)))
    return public(Table("Crosses its border", tuple(rows)))


def is_lowering_code(file: str) -> bool:
    """Tell whether a file belongs to a library that lowers or quantises, and not to the user."""
    return bool(re.search(r"(executorch|torchao)[/\\]", file))
