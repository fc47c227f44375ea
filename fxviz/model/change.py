"""What became of each node between two graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property

from .graph import Evidence, Graph, Link, LinkKind, Node, StageLinks, links_of
from .order import flow_positions, in_flow
from .parts import OPS
from .privacy import printable
from .sentences import sentence_of

__all__ = ["CHANGED", "UNCHECKED", "Change", "Evidence", "Link", "LinkKind", "follow", "ops_among"]

# The kinds of link that count as a change to the later graph.
CHANGED: tuple[LinkKind, ...] = ("modified", "replaced", "added", "removed")

# The title of the note on a node that could not be compared with its counterpart.
UNCHECKED = "Unchecked"
_MOST_LINES = 30


class Change:
    """Two graphs, and links that hold every node of either exactly once.

    `fxviz.compare` and `fxviz.record` make these. A change prints as a short report. Its first
    line counts nodes, as the legend and a search for `is:replaced` do, and the lines below count
    how often each rewrite happened.

    Attributes:
        before: The earlier Graph.
        after: The later Graph.

    Example:
        ```python
        change = fxviz.compare(program, program.run_decompositions()).changes[0]
        print(change)
        ```
    """

    def __init__(
        self,
        before: Graph,
        after: Graph,
        links: Iterable[Link] | None = None,
        *,
        provenance: Callable[[], Iterable[tuple[str, str]]] = tuple,
        linker: Callable[[Change], Iterable[Link]] | None = None,
    ) -> None:
        """Join two graphs.

        Args:
            before: The earlier graph.
            after: The later graph.
            links: The links, in any order, if they are known already.
            provenance: Gives the (before id, after id) pairs that the source itself records.
            linker: Works the links out when they are first wanted, if `links` is not given.
        """
        self.before = before
        self.after = after
        self.provenance = provenance
        self.linker = linker
        if links is not None:
            vars(self)["links"] = self._sorted(links)

    @property
    def linked(self) -> bool:
        """Whether the links are known already, so that asking for them costs nothing."""
        return "links" in vars(self)

    @cached_property
    def links(self) -> list[Link]:
        """Every link, in the order of the later graph. Those with no node in it come last.

        Raises:
            FxvizError: If a graph that is read only when first used cannot be read.

        Example:
            ```python
            inferred = [link for link in change.links if link.evidence == "structure"]
            ```
        """
        assert self.linker is not None
        return self._sorted(self.linker(self))

    def _sorted(self, links: Iterable[Link]) -> list[Link]:
        old, new = flow_positions(self.before), flow_positions(self.after)
        return sorted(
            links, key=lambda k: new[k.after[0]] if k.after else len(new) + old[k.before[0]]
        )

    @cached_property
    def by_before(self) -> dict[str, Link]:
        """The link of each node of the earlier graph, by its id."""
        return {id: link for link in self.links for id in link.before}

    @cached_property
    def by_after(self) -> dict[str, Link]:
        """The link of each node of the later graph, by its id."""
        return {id: link for link in self.links for id in link.after}

    def counts(self) -> dict[str, int]:
        """Count links. A rewrite is one link, however many nodes it took away or made.

        Returns:
            The number of links of each kind that occurs.

        Example:
            ```python
            change.counts()  # {"kept": 12, "replaced": 1}
            ```
        """
        return dict(Counter(link.kind for link in self.links))

    def node_counts(self) -> dict[str, int]:
        """Count nodes, as the legend, a search and the first line of `print(change)` do.

        Returns:
            For each kind of link that occurs, the number of its nodes in the later graph. Nodes
            that were removed or went elsewhere are counted in the earlier graph.

        Example:
            ```python
            change.node_counts()  # {"kept": 12, "replaced": 3}, if one op gave way to three
            ```
        """
        counts: Counter[str] = Counter()
        for link in self.links:
            counts[link.kind] += len(link.after or link.before)
        return dict(counts)

    def rewrites(self) -> dict[str, int]:
        """Count how often each kind of rewrite happened.

        Returns:
            The number of links with each text, the commonest first. Kept nodes and wiring are
            left out.

        Example:
            ```python
            assert change.rewrites() == {"mul, add -> addcmul": 2, "removed dropout": 1}
            ```
        """
        return dict(Counter(filter(None, map(self.describe, self.links))).most_common())

    def describe(self, link: Link) -> str:
        """Put one link into words. The page has the same rule.

        Args:
            link: One of `links`.

        Returns:
            Its key in `rewrites()`, such as `"mul, add -> addcmul"`. Kept nodes and wiring have
            no text.

        Example:
            ```python
            change.describe(change.by_after["addcmul"])
            ```
        """
        if link.kind in ("kept", "wiring"):
            return ""
        # Files of early releases count borders and `.out` forms as changes.
        if link.kind in ("added", "removed"):
            graph, ids = (self.after, link.after) if link.after else (self.before, link.before)
            if _is_border(graph.by_id[ids[0]]):
                return f"{link.kind} at a subgraph's border"
        sides = ops_among(self.before, link.before), ops_among(self.after, link.after)
        before, after = (", ".join(node.look.label for node in side) for side in sides)
        if _is_out_form(*sides):
            return ".out forms and their allocs"
        # Two overloads of an op have one label.
        if link.kind == "replaced" and before == after:
            before, after = (", ".join(node.target for node in side) for side in sides)
        if link.kind == "replaced" or (before and after and before != after):
            return f"{before} -> {after}"
        return f"{link.kind} {before or after}"

    def sentence(self, link: Link) -> str:
        """Say what a rewrite made of what, with both sides whole. The page has the same rule.

        Args:
            link: One of `links`.

        Returns:
            A sentence such as `"a - b became a + (-b)"`, or the ops of each side of a long rewrite.
            It is empty for a link that is kept, has no op on one side, or reads the same on both.

        Example:
            ```python
            change.sentence(change.by_after["neg"])
            ```
        """
        return sentence_of(self, link)

    def problems(self) -> dict[str, list[str]]:
        """List what is wrong with nodes of the later graph. `is:problem` finds the same nodes.

        Returns:
            The titles of each node's warnings and errors, by its id.

        Example:
            ```python
            change.problems()  # {"relu": ["Dead"]}
            ```
        """
        nodes = in_flow(self.after)
        found = (
            (n.id, [k.title for k in n.notes if k.severity != "info"]) for n in nodes if n.notes
        )
        return {id: titles for id, titles in found if titles}

    def __repr__(self) -> str:
        nodes, links = self.node_counts(), self.counts()
        changed = []
        for kind in (*CHANGED, "elsewhere"):
            if kind in nodes:
                rewrites = f"{links[kind]} rewrite{'s' * (links[kind] > 1)}"
                aside = f" nodes (from {rewrites})" if nodes[kind] != links[kind] else ""
                changed.append(f"{nodes[kind]} {kind}{aside}")
        nothing = "no change to any op" if "wiring" in links else "no change"
        head = f"{self.before.name} -> {self.after.name}: {', '.join(changed) or nothing}"
        lines = [f"{text} (x{count})" for text, count in self.rewrites().items()]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more kinds"]
        problems = Counter(title for titles in self.problems().values() for title in titles)
        lines += [f"! {title} (x{count})" for title, count in problems.items()]
        if ids := [n.id for n in in_flow(self.after) if any(k.title == UNCHECKED for k in n.notes)]:
            more = f" and {len(ids) - _MOST_LINES} more" if len(ids) > _MOST_LINES else ""
            lines.append(f"? unchecked: {', '.join(ids[:_MOST_LINES])}{more}")
        return "\n  ".join(map(printable, [head, *lines]))


def follow(ids: Iterable[str], start: Graph, end: Graph) -> list[str]:
    """Find what nodes of `start` are in `end`. There are none if no changes join the graphs."""
    ups, downs = _changes_to(start), _changes_to(end)
    while ups and downs and ups[-1] is downs[-1]:
        ups.pop()
        downs.pop()
    if (ups[-1].before if ups else start) is not (downs[-1].before if downs else end):
        return []
    current = list(ids)
    for change in ups:
        current = [id for link in links_of(change.by_after, current) for id in link.before]
    for change in reversed(downs):
        current = [id for link in links_of(change.by_before, current) for id in link.after]
    return current


def _changes_to(graph: Graph) -> list[StageLinks]:
    """List the changes that lead to a graph, the latest first."""
    changes = []
    while graph.incoming:
        changes.append(graph.incoming)
        graph = graph.incoming.before
    return changes


def ops_among(graph: Graph, ids: Iterable[str]) -> list[Node]:
    """Pick the ops among some nodes. If none is an op, return all the nodes."""
    nodes = [graph.by_id[id] for id in ids]
    return [node for node in nodes if node.look.form in OPS] or nodes


def _is_out_form(olds: list[Node], news: list[Node]) -> bool:
    """Whether a link only turns an op into its `.out` form, or adds that form's allocation."""
    if len(news) != 1 or len(olds) > 1:
        return False
    (new,) = news
    if not olds:
        return new.look.form == "scratch"
    # Not every such overload has `out` in its name: `topk.values` is one.
    used = (new.graph.by_id.get(ref.node) for _, ref in new.refs)
    writes = new.target.endswith("out") or any(n and n.look.form == "scratch" for n in used)
    return writes and olds[0].look.label == new.look.label and olds[0].target != new.target


def _is_border(node: Node) -> bool:
    """Whether a node only names a subgraph, or hands a value into or out of one."""
    if node.look.form == "pick":
        source = node.graph.by_id.get(node.refs[0][1].node) if node.refs else None
        return bool(source and source.subgraphs)
    inner = node.graph.caller is not None
    return node.look.form == "body" or (inner and node.look.form in ("input", "output"))
