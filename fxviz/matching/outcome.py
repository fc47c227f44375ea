"""Copies each op's delegation status along the links, to the stages before and after lowering."""

from __future__ import annotations

from collections.abc import Sequence

from ..model.change import Change
from ..model.graph import Graph, Node
from ..model.parts import Overlay, Status
from ..model.privacy import public
from ..ops.backends import backend_name, is_conversion, is_operator


def is_lowered(graph: Graph) -> bool:
    return not graph.inherits_status and any(node.status for node in graph.by_id.values())


def spread_outcome(changes: Sequence[Change]) -> None:
    for change in changes:
        if is_lowered(change.before) and is_lowered(change.after):
            _compare_lowerings(change)
    for change in reversed(changes):
        if any(n.status for n in change.after.by_id.values()) and not is_lowered(change.before):
            _inherit(change)


def partition_names(graph: Graph) -> dict[str, str]:
    """Name each partition by its backend and number, as the viewer does. Keys are call ids."""
    calls = [node for node in graph.by_id.values() if node.partition == node.id]
    return {
        call.id: f"{backend_name(call.backend)} {number}" if call.backend else call.look.label
        for number, call in enumerate(calls, 1)
    }


def _status(successors: list[Node]) -> Status | None:
    found = {node.status for node in successors}
    if len(found) <= 1:
        return next(iter(found), None)
    certain = "partial" in found or {"delegated", "fallback"} <= found
    return "partial" if certain else "unknown"


def _inherit(change: Change) -> None:
    change.before.inherits_status = True
    names = partition_names(change.after)
    for link in change.links:
        successors = [node for id in link.after if (node := change.after.by_id[id]).status]
        olds = [node for id in link.before if is_operator(node := change.before.by_id[id])]
        # The conversions that a quantiser put round an op do not say where that op runs.
        if not any(map(is_conversion, olds)):
            successors = [node for node in successors if not is_conversion(node)] or successors
        backends = dict.fromkeys(node.backend for node in successors if node.backend)
        places = dict.fromkeys(
            names.get(n.partition, n.partition) for n in successors if n.partition
        )
        reason = _inherited_reason(olds, successors)
        for node in olds:
            node.status = _status(successors)
            node.backend = ", ".join(backends) or None
            node.partition = ", ".join(places) or None
            node.reason = reason


def _inherited_reason(olds: list[Node], successors: list[Node]) -> str | None:
    """Derive a fallback reason for earlier ops from the later ops that were refused."""
    refused = [node for node in successors if node.reason]
    if not refused:
        return None
    if len({node.target for node in olds}) > 1:
        labels = ", ".join(dict.fromkeys(node.look.label for node in refused))
        return f"It was rewritten, with other ops, into {labels}, which fell back."
    if len(successors) == 1 and all(_name(node) == _name(successors[0]) for node in olds):
        return successors[0].reason
    return "\n".join(dict.fromkeys(f"{node.look.label}: {node.reason}" for node in refused))


def _name(node: Node) -> str:
    return node.look.label.strip("_")


def _compare_lowerings(change: Change) -> None:
    """Mark the ops that gained or lost delegation, and keep the reasons of lasting fallbacks."""
    moved: dict[str, int | float | str] = {}
    for link in change.links:
        olds = [node for id in link.before if (node := change.before.by_id[id]).status]
        was = _status(olds)
        for node in (change.after.by_id[id] for id in link.after):
            # A stage that ran a partitioner again may have another reason for the same op.
            if was == node.status == "fallback" and len(olds) == 1 and change.after.keeps_decisions:
                node.reason = node.reason or olds[0].reason
            elif was in ("fallback", "partial") and node.status == "delegated":
                moved[node.id] = "gained"
            elif was == "delegated" and node.status == "fallback":
                moved[node.id] = "lost"
    if moved:
        name = "delegation_change"
        change.after.overlays[name] = public(Overlay(name, moved, combine="count"))
