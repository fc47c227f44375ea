"""Follows nodes along the changes of a Document."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .change import Change, Evidence, Link, LinkKind
from .graph import Graph, Node
from .outline import PARTITION
from .parts import Frame
from .privacy import printable


class Step(NamedTuple):
    """A node's counterparts in one stage, and how they came from the stage before.

    Attributes:
        graph: The stage.
        nodes: What the node was there, or became there.
        kind: The kind of the link that leads to them. It is None in a Document's first stage.
        evidence: How that link is known, or None likewise.
    """

    graph: Graph
    nodes: list[Node]
    kind: LinkKind | None
    evidence: Evidence | None

    @property
    def source(self) -> list[Frame]:
        """The frames of the first of these nodes that has any."""
        return next((node.source for node in self.nodes if node.source), [])

    def __repr__(self) -> str:
        return printable(self._text())

    def _text(self) -> str:
        names = ", ".join(node.id for node in self.nodes) or "nothing"
        if self.kind:
            return f"<{self.graph.name}: {names} ({self.kind}, by {self.evidence})>"
        where = "".join(f" at {frame.file}:{frame.line}" for frame in self.source[-1:])
        return f"<{self.graph.name}: {names}{where}>"


def history(node: Node) -> list[Step]:
    steps: list[Step] = []
    graph, ids = node.graph.root, [node.id]
    while ids:
        change = graph.incoming
        links = _links(change.by_after, ids) if change else []
        steps.insert(0, _step(graph, ids, links))
        graph, ids = change.before if change else graph, [id for k in links for id in k.before]
    pending = [(change, [node.id]) for change in node.graph.root.outgoing]
    for change, ids in pending:
        links = _links(change.by_before, ids)
        later = [id for link in links for id in link.after]
        if not later and change.before.kind != change.after.kind == PARTITION:
            continue  # It is in some other partition, or in none.
        steps.append(_step(change.after, later, links))
        pending += [(following, later) for following in change.after.outgoing if later]
    return sorted(steps, key=lambda step: step.graph.place)


def follow(ids: Iterable[str], start: Graph, end: Graph) -> list[str]:
    """The counterparts in `end` of nodes of `start`. There are none if no changes join them."""
    ups, downs = _ancestry(start), _ancestry(end)
    while ups and downs and ups[-1] is downs[-1]:
        ups.pop()
        downs.pop()
    if (ups[-1].before if ups else start) is not (downs[-1].before if downs else end):
        return []
    current = list(ids)
    for change in ups:
        current = [id for link in _links(change.by_after, current) for id in link.before]
    for change in reversed(downs):
        current = [id for link in _links(change.by_before, current) for id in link.after]
    return current


def _ancestry(graph: Graph) -> list[Change]:
    changes = []
    while graph.incoming:
        changes.append(graph.incoming)
        graph = graph.incoming.before
    return changes


def _links(index: dict[str, Link], ids: Iterable[str]) -> list[Link]:
    return list({id(index[name]): index[name] for name in ids if name in index}.values())


def _step(graph: Graph, ids: list[str], links: list[Link]) -> Step:
    telling = next((link for link in links if link.kind != "kept"), links[0] if links else None)
    kind, evidence = (telling.kind, telling.evidence) if telling else (None, None)
    return Step(graph, [graph[id] for id in ids], kind, evidence)
