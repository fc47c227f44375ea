"""The op that the user wrote, for a node that may be one piece of its decomposition."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ...matching.side import is_call
from ...schema.graph import Node

_NUMBER = re.compile(r"_\d+$")
_OPERATOR = re.compile(r"(?:<\w+: )?\w+\.(\w+)\.\w+(?:>.*)?", re.DOTALL)


def origin_of(node: Node) -> str:
    """Such as `softplus`, for the `log1p` that it became. An op that a pass fused is its own."""
    while (change := node.graph.root.incoming) and change.linked:
        olds = (change.before.by_id[id] for id in change.by_after[node.id].before)
        calls = [old for old in olds if is_call(old) and old.look.form in ("op", node.look.form)]
        # The other side of a comparison of two lowerings is no earlier form of this one.
        is_rival = not change.before.inherits_status and not change.after.keeps_decisions
        if is_rival and any(old.status for old in calls):
            break
        # An observer is a module, and no op.
        if len(calls) != 1 or calls[0].op == "call_module":
            return node.look.label if len(calls) > 1 else _recorded(node)
        node = calls[0]
    return _recorded(node)


def _recorded(node: Node) -> str:
    """Where no earlier stage is at hand, a decomposed node still knows its ancestors."""
    snapshot = node.graph.root.snapshot
    if snapshot and node.id in snapshot.calls:
        return _first_op(snapshot.calls[node.id].from_node) or node.look.label
    return _saved(node) or node.look.label


def _first_op(sources: Sequence[Any]) -> str:
    """Name the earliest ancestor that is an operator. Its node may be named for a variable."""
    op = ""
    while sources:
        source, sources = sources[0], sources[0].from_node
        # A weight or a submodule has a dotted target too, and is named for it.
        is_path = source.name.startswith(source.target.replace(".", "_"))
        if not is_path and (found := _OPERATOR.fullmatch(source.target)):
            op = found[1]
    return op


def _saved(node: Node) -> str:
    """A file keeps only the ancestors' names, so one counts if the user called that function."""
    chain = node.meta.get("from_node", "").partition(",")[0].split(" ← ")
    called = re.search(r"\.(\w+)\W*$", node.meta.get("torch_fn", ""))
    if called and called[1] in (_NUMBER.sub("", name) for name in chain):
        return called[1]
    root = node.graph.root
    found = None if "origin" in root.user_overlays else root.overlays.get("origin")
    return str(found.values.get(node.id, "")) if found else ""
