"""Finds the nodes that one op became, which the viewer draws as one box.

A node takes its origin from the stage before, along their link. With no such stage, or with a link
that says too little, torch's metadata names the origin. Only stored text is read, so a file and a
live graph agree.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ..model.errors import FxvizError
from ..model.graph import Graph, Link, Node

_NUMBER = re.compile(r"_\d+$")
# A `torch_fn` ends with the kind of function and its name.
_FUNCTION = re.compile(r"[\w-]+\.(\w+)[\w.]*\W*$")
# A `source_fn_stack` ends with the name of the traced node and what that calls.
_TRACED_CALL = re.compile(r"\('(\w+)', [^()]*\)\]$")


class Origin(NamedTuple):
    """One call that nodes came from, or several calls that were fused."""

    key: Hashable
    labels: tuple[str, ...]


class Origins:
    """The origins of a Document's nodes. Each stage must be asked for after the one before it."""

    def __init__(self) -> None:
        self._known: dict[Graph, dict[str, Origin]] = {}

    def of(self, graph: Graph) -> Iterator[tuple[tuple[str, ...], list[str]]]:
        """Yield the labels of each origin with the ids of its nodes, unless one op became one."""
        found = self._known[graph] = {}
        unexplained = list(graph.by_id.values())
        if (change := graph.incoming) and change.before in self._known:
            # The encoder warns of stages that cannot be linked.
            with suppress(FxvizError):
                unexplained = self._inherit(change.before, graph, change.links)
        found.update(_from_metadata(unexplained))
        parts: dict[Origin, list[str]] = defaultdict(list)
        for id, origin in found.items():
            parts[origin].append(id)
        for origin, ids in parts.items():
            if len(ids) > 1 or len(origin.labels) > 1:
                yield origin.labels, sorted(ids, key=graph.positions.__getitem__)

    def _inherit(self, before: Graph, after: Graph, links: list[Link]) -> list[Node]:
        """Hand origins on along the links, and return the nodes that are left to their metadata."""
        earlier, found = self._known[before], self._known[after]
        unexplained: list[Node] = []
        for link in links:
            if link.kind in ("kept", "modified") and len(link.before) == len(link.after) == 1:
                if origin := earlier.get(link.before[0]):
                    found[link.after[0]] = origin
                elif link.evidence == "structure":
                    unexplained.append(after.by_id[link.after[0]])
                continue
            news = [node for id in link.after if _is_op(node := after.by_id[id])]
            if link.kind == "added":
                # A pass often copies a neighbour's metadata to the op that it adds.
                unexplained += filter(_is_gradient, news)
            elif link.kind == "replaced":
                olds = (old for id in link.before if _is_op(old := before.by_id[id]))
                origins = {earlier.get(o.id) or Origin(o, (o.look.label,)): None for o in olds}
                # An inferred link may be to another model, whose ops the user wrote as they are.
                is_guess = link.evidence == "structure" and any(
                    id not in earlier for id in link.before
                )
                if is_guess or not origins or min(len(origins), len(news)) > 1:
                    unexplained += news
                    continue
                labels = tuple(label for each in origins for label in each.labels)
                origin = Origin(link, labels) if len(origins) > 1 else next(iter(origins))
                found.update((node.id, origin) for node in news)
        return unexplained


def _is_op(node: Node) -> bool:
    return node.look.form == "op" and not node.subgraphs


def _is_gradient(node: Node) -> bool:
    meta = node.meta
    return "seq_nr" in meta and "original_aten" in meta and "source_fn_stack" not in meta


def _from_metadata(nodes: list[Node]) -> Iterator[tuple[str, Origin]]:
    calls: dict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        history, called = node.meta.get("from_node", ""), node.meta.get("torch_fn", "")
        is_fused = ", " in history and "source_fn_stack" not in node.meta
        if is_fused and _is_op(node) and len(firsts := _first_names(history)) > 1:
            yield node.id, Origin(history, tuple(_NUMBER.sub("", name) for name in firsts))
        elif "'builtin_function" in called and (_is_op(node) or "quantize" in node.look.form):
            # Such a function is one op, even where a quantised weight's class made it several.
            calls[called, node.scope].append(node)
        elif not _is_op(node):
            continue
        elif history:
            calls[_first_names(history)[0], called, node.scope].append(node)
        elif not called and _is_gradient(node):
            calls[node.meta["seq_nr"], node.meta["original_aten"]].append(node)
    # For each `torch_fn`, the number of calls that it made.
    made = Counter(parts[0].meta.get("torch_fn") for parts in calls.values())
    for key, parts in calls.items():
        if len(parts) == 1:
            continue
        label = _label(parts[0].meta, is_whole_call=made[parts[0].meta.get("torch_fn")] == 1)
        labels = {node.look.label for node in parts}
        # Where the op itself is still there, the others only have a copy of its metadata. And one
        # gradient may call one op twice.
        if label not in labels and (len(labels) > 1 or not _is_gradient(parts[0])):
            yield from ((node.id, Origin(key, (label,))) for node in parts)


def _first_names(history: str) -> list[str]:
    """Name the earliest node of each chain in a `from_node`."""
    return list(dict.fromkeys(chain.rpartition(" ← ")[2] for chain in history.split(", ")))


def _label(meta: dict[str, str], is_whole_call: bool) -> str:
    """Name the op that a node came from, which may be one of many that a Python function called.

    The earliest ancestor comes last, since a tracer names its nodes for the user's variables.
    """
    called = _FUNCTION.search(meta.get("torch_fn", ""))
    if called and (is_whole_call or "from_node" not in meta):
        return called[1]
    traced = _TRACED_CALL.search(meta.get("source_fn_stack", ""))
    name = traced[1] if traced else _first_names(meta.get("from_node", ""))[0]
    return (
        _NUMBER.sub("", name) or meta.get("original_aten", "").partition(".")[2].partition(".")[0]
    )
