"""Gives a module to the ops that torch leaves without one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ....matching.linking import match
from ....matching.rewrites import Move
from ....schema.graph import Graph, Node
from ....schema.parts import Scope
from ...fx.snapshot import snapshot_of
from .gradients import OVERLAY
from .sharing import common_scope


def place_roots_own(graph: Graph, root_class: str) -> None:
    """Dynamo names only the modules that the compiled frame calls, and not the frame's own."""
    root = Scope(None, "", root_class)
    for node in graph.nodes:
        if node.scope is None and node.source and node.op.startswith("call"):
            node.scope = root


def adopt_orphans(graph: Graph, parent: Graph, moves: Sequence[Move]) -> None:
    """An op that a pass made with no metadata takes the place of those that it replaced."""
    fresh = set()
    for node in graph.walk():
        if node.op.startswith("call") and not node.source and not node.scope:
            old = parent.by_id.get(node.id)
            if old and old.op == node.op:
                _adopt(node, [old])
            else:
                fresh.add(node.id)
    if fresh and snapshot_of(parent).shares_source(snapshot_of(graph)):
        for link in match(parent, graph, moves).links:
            olds = [old for id in link.before if (old := parent.by_id[id]).op.startswith("call")]
            for id in fresh.intersection(link.after) if olds else ():
                _adopt(graph.by_id[id], olds)


def _adopt(node: Node, olds: Sequence[Node]) -> None:
    node.scope = reduce(common_scope, (old.scope for old in olds))
    mine, theirs = (each.graph.root.overlays.get(OVERLAY) for each in (node, olds[0]))
    ops = {theirs.values.get(old.id) for old in olds} if theirs else set()
    if mine and len(ops) == 1 and (op := ops.pop()) is not None:
        mine.values[node.id] = op
