"""Decides which nodes a reproducer has, on one side of a rewrite or on both."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..matching.side import Side, is_call
from ..model.errors import FxvizError
from ..model.graph import Graph, Node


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
        """Find the node that makes a value, across a partition's border if need be."""
        node = self.graph[id]
        # A recorded run marks a value that was written to through a view. It is the same tensor.
        if node.look.label == "after_write" and any(ref.node in self.own for _, ref in node.refs):
            return self.maker(node.refs[0][1].node)
        is_pick_of_own = node.look.form == "pick" and node.refs[0][1].node in self.own
        return id if id in self.own or is_pick_of_own else self.side.maker(id)


def _callers(node: Node) -> list[Node]:
    caller = node.graph.caller
    return [caller, *_callers(caller)] if caller else []


def pieces_of(graph: Graph, which: Any) -> tuple[Piece | None, Piece]:
    """Give the nodes before and after the rewrite that made the chosen ones, if one did."""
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
    """Map each input of `before` that `after` reads too to the id that it has there."""
    change = after.graph.incoming
    assert change is not None
    found: dict[str, str] = {}
    for old in before.inputs:
        successors = set(change.by_before[old.id].after)
        alike = (n for n in after.inputs if n.id in successors and _form(n) == _form(old))
        if new := next((n for n in alike if n.id not in found.values()), None):
            found[old.id] = new.id
    return found


def _form(node: Node) -> list[Any]:
    return [(value.dtype, len(value.shape or ())) for value in node.outputs]
