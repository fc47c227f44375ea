"""What became of each node between two graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from msgspec import Struct

from .graph import Graph

LinkKind = Literal["kept", "modified", "replaced", "added", "removed", "elsewhere"]
Evidence = Literal["hook", "identity", "from_node", "debug_handle", "provenance", "structure"]


class Link(Struct, frozen=True):
    """Nodes of one graph, and the nodes of the next that they became."""

    kind: LinkKind
    before: tuple[str, ...]
    after: tuple[str, ...]
    evidence: Evidence


class Change:
    """Two graphs, and links that hold every node of either exactly once."""

    def __init__(self, before: Graph, after: Graph, links: Iterable[Link]) -> None:
        self.before = before
        self.after = after
        old, new = before.positions, after.positions
        self.links = sorted(
            links, key=lambda k: new[k.after[0]] if k.after else len(new) + old[k.before[0]]
        )

    @cached_property
    def by_before(self) -> dict[str, Link]:
        return {id: link for link in self.links for id in link.before}

    @cached_property
    def by_after(self) -> dict[str, Link]:
        return {id: link for link in self.links for id in link.after}

    def counts(self) -> dict[str, int]:
        """The number of links of each kind."""
        return dict(Counter(link.kind for link in self.links))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {kind}" for kind, count in self.counts().items())
        return f"<Change {self.before.name!r} -> {self.after.name!r}: {counts}>"
