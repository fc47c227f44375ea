"""Says which nodes a backend could take, and what backends are called."""

from __future__ import annotations

from ..model.graph import Node

# The overlay of the ops that a partitioner took without merging them.
PER_OP_MODE = "per_op_mode"

_BACKEND_NAMES = {"XnnpackBackend": "XNNPACK", "CoreMLBackend": "Core ML", "QnnBackend": "QNN"}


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
