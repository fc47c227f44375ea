"""What became of each node between two graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Literal, get_args

from msgspec import Struct

from .graph import Graph, Node
from .privacy import printable

LinkKind = Literal["kept", "modified", "replaced", "added", "removed", "elsewhere"]
Evidence = Literal["hook", "identity", "from_node", "debug_handle", "provenance", "structure"]

_OPS = ("op", "quantize", "dequantize")
_MOST_LINES = 30


class Link(Struct, frozen=True):
    """Nodes of one graph, and the nodes of the next that they became."""

    kind: LinkKind
    before: tuple[str, ...]
    after: tuple[str, ...]
    evidence: Evidence


class Change:
    """Two graphs, and links that hold every node of either exactly once."""

    def __init__(
        self,
        before: Graph,
        after: Graph,
        links: Iterable[Link] | None = None,
        *,
        provenance: Callable[[], Iterable[tuple[str, str]]] = tuple,
        linker: Callable[[Change], Iterable[Link]] | None = None,
    ) -> None:
        """Without `links`, they are worked out when first wanted, by `linker`.

        `provenance` then gives the (before id, after id) pairs that the source itself records.
        """
        self.before = before
        self.after = after
        self.provenance = provenance
        self.linker = linker
        if links is not None:
            vars(self)["links"] = self._sorted(links)

    @property
    def linked(self) -> bool:
        return "links" in vars(self)

    @cached_property
    def links(self) -> list[Link]:
        assert self.linker is not None
        return self._sorted(self.linker(self))

    def _sorted(self, links: Iterable[Link]) -> list[Link]:
        old, new = self.before.positions, self.after.positions
        return sorted(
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

    def rewrites(self) -> dict[str, int]:
        """How often each kind of rewrite happened, such as `{"mul, add -> addcmul": 2}`."""
        return dict(Counter(filter(None, map(self._describe, self.links))).most_common())

    def _describe(self, link: Link) -> str:
        if link.kind == "kept":
            return ""
        if not link.before and _is_border(self.after.by_id[link.after[0]]):
            return "added at a subgraph's border"
        sides = []
        for graph, ids in ((self.before, link.before), (self.after, link.after)):
            nodes = [graph.by_id[id] for id in ids]
            sides.append([node for node in nodes if node.look.form in _OPS] or nodes)
        before, after = (", ".join(node.look.label for node in side) for side in sides)
        # Two overloads of an op have one label.
        if link.kind == "replaced" and before == after:
            before, after = (", ".join(node.target for node in side) for side in sides)
        if link.kind == "replaced" or (before and after and before != after):
            return f"{before} -> {after}"
        return f"{link.kind} {before or after}"

    def problems(self) -> dict[str, list[str]]:
        """What is wrong with nodes of the later graph, by id, such as `{"relu": ["Dead"]}`."""
        nodes = self.after.by_id.values()
        found = (
            (n.id, [k.title for k in n.notes if k.severity != "info"]) for n in nodes if n.notes
        )
        return {id: titles for id, titles in found if titles}

    def __repr__(self) -> str:
        counts = self.counts()
        changed = [f"{counts[kind]} {kind}" for kind in get_args(LinkKind)[1:] if kind in counts]
        head = f"{self.before.name} -> {self.after.name}: {', '.join(changed) or 'no change'}"
        lines = [f"{text} (x{count})" for text, count in self.rewrites().items()]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more kinds"]
        problems = Counter(title for titles in self.problems().values() for title in titles)
        lines += [f"! {title} (x{count})" for title, count in problems.items()]
        return "\n  ".join(map(printable, [head, *lines]))


def _is_border(node: Node) -> bool:
    """Whether a node only names a subgraph, or hands a value into or out of one."""
    if node.look.form == "pick":
        source = node.graph.by_id.get(node.refs[0][1].node)
        return bool(source and source.subgraphs)
    inner = node.graph.caller is not None
    return node.look.form == "body" or (inner and node.look.form in ("input", "output"))
