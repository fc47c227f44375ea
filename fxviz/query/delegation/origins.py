"""The op that the user wrote, for a node that may be one piece of its decomposition."""

from __future__ import annotations

import re

from ...matching.side import is_call
from ...schema.graph import Node

_NUMBER = re.compile(r"_\d+$")


def origin_of(node: Node) -> str:
    """Such as `softplus`, for the `log1p` that it became. An op that a pass fused is its own."""
    while (change := node.graph.root.incoming) and change.linked:
        olds = (change.before.by_id[id] for id in change.by_after[node.id].before)
        calls = [old for old in olds if is_call(old) and old.look.form in ("op", node.look.form)]
        # The other side of a comparison of two lowerings is no earlier form of this one.
        is_rival = not change.before.inherits_status and not change.after.keeps_decisions
        if is_rival and any(old.status for old in calls):
            break
        if len(calls) != 1:
            return node.look.label if calls else _recorded(node)
        node = calls[0]
    return _recorded(node)


def _recorded(node: Node) -> str:
    """Where no earlier stage is at hand, a decomposed node still names its first ancestor."""
    first = node.meta.get("from_node", "").partition(",")[0].rpartition(" ← ")[2]
    name = _NUMBER.sub("", first)
    is_an_ops_name = name.isidentifier() and not name.startswith(("getitem", "aten_", "wrap_with"))
    return name if is_an_ops_name and name != node.look.label.strip("_") else node.look.label
