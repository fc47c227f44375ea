"""Which nodes a backend could take, and what backends are called."""

from __future__ import annotations

from ..model.graph import Node

# The overlay of the ops that a partitioner took without merging them.
PER_OP_MODE = "per_op_mode"

_BACKEND_NAMES = {"XnnpackBackend": "XNNPACK", "CoreMLBackend": "Core ML", "QnnBackend": "QNN"}


def backend_name(backend: str) -> str:
    """A backend's id as people write it."""
    return _BACKEND_NAMES.get(backend, backend.removesuffix("Backend") or backend)


def is_closed_delegate(node: Node) -> bool:
    """Whether a node calls a delegate whose ops are unknown, as in a blob that cannot be opened."""
    return node.partition == node.id and not node.subgraphs


def is_operator(node: Node) -> bool:
    """Whether a node does work that a backend could take. A guard or an assertion does none."""
    calls = node.op.startswith("call_") and (node.partition != node.id or not node.subgraphs)
    holds = any(body.kind == "module" for body in node.subgraphs)
    return calls and not holds and node.look.form not in ("pick", "scratch", "check")
