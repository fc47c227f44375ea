"""The nodes that a reproducer holds, what they read, and what they give."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...matching.side import Side, is_call
from ...schema.errors import FxvizError
from ...schema.graph import Graph, Node


class Piece:
    """Some calls of one stage, in its order."""

    def __init__(self, graph: Graph, ids: Iterable[str]) -> None:
        self.graph, self.side = graph, Side(graph)
        chosen = {id for id in ids if is_call(graph[id]) and graph[id].look.form != "scratch"}
        # A call brings its bodies along, so their nodes are not calls of the piece too.
        self.calls = [
            node
            for node in sorted(map(graph.__getitem__, chosen), key=lambda n: graph.positions[n.id])
            if not any(caller.id in chosen for caller in _callers(node))
        ]
        self.own = {node.id for node in self.calls}
        read = (self.maker(ref.node) for node in self.calls for _, ref in node.refs)
        outside = (graph[id] for id in dict.fromkeys(read) if id not in self.own)
        self.inputs = [node for node in outside if node.look.form != "body"]
        exits = self.side.exits([node.id for node in self.calls])
        last = [
            n for n in self.calls if not self.own.intersection(n.users) and n.look.form != "check"
        ]
        self.results = exits or last

    def maker(self, id: str) -> str:
        """The node behind a value. It looks through a partition's border to a call that it has."""
        node = self.graph[id]
        is_pick_of_own = node.look.form == "pick" and node.refs[0][1].node in self.own
        return id if id in self.own or is_pick_of_own else self.side.maker(id)


def _callers(node: Node) -> list[Node]:
    caller = node.graph.caller
    return [caller, *_callers(caller)] if caller else []


def pieces_of(graph: Graph, which: Any) -> tuple[Piece | None, Piece]:
    """The chosen nodes and, where they replaced others, the whole of that rewrite and those."""
    several = isinstance(which, Iterable) and not isinstance(which, str)
    ids = [graph.find(each).id for each in (which if several else [which])]
    root, change = graph.root, graph.root.incoming
    links = [change.by_after[id] for id in ids] if change else []
    before = None
    if change and any(link.before and link.kind != "kept" for link in links):
        ids = [id for link in links for id in link.after]
        before = Piece(change.before, (id for link in links for id in link.before))
    after = Piece(root, ids)
    if not after.calls:
        raise FxvizError(
            "extract() needs the id of at least one op. Inputs and weights come along."
        )
    return before if before and before.calls else None, after


def shared_inputs(before: Piece, after: Piece) -> dict[str, str]:
    """For each input of `before` that `after` reads too, the id that it has there."""
    change = after.graph.incoming
    assert change is not None
    found: dict[str, str] = {}
    for old in before.inputs:
        heirs = set(change.by_before[old.id].after)
        alike = (n for n in after.inputs if n.id in heirs and _form(n) == _form(old))
        if new := next((n for n in alike if n.id not in found.values()), None):
            found[old.id] = new.id
    return found


def _form(node: Node) -> list[Any]:
    return [(value.dtype, len(value.shape or ())) for value in node.outputs]
