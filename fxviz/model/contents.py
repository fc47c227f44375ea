"""All that a Document holds, and the ways to copy it or to take a part of it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable
from copy import copy as shallow_copy
from typing import Any

from msgspec.structs import replace

from .arguments import map_refs
from .change import Change
from .costs import MemoryUse, ModuleTable
from .errors import FxvizError, NotFoundError, suggest
from .finding import RUN, Finding, ranked
from .graph import Graph, Node
from .outline import Section, compile_id
from .parts import Ref


class Contents:
    """Graphs, the changes between them, and warnings. Readers return one, and a Document is one."""

    def __init__(
        self,
        graphs: Iterable[Graph],
        changes: Iterable[Change] = (),
        warnings: Iterable[str] = (),
        outline: Iterable[Section] = (),
    ) -> None:
        self.graphs = list(graphs)
        self.changes = list(changes)
        self.warnings = list(warnings)
        self.outline = list(outline)
        for place, graph in enumerate(self.graphs):
            graph.place, graph.incoming, graph.outgoing = place, None, []
        for change in self.changes:
            change.after.incoming = change
            change.before.outgoing.append(change)
        # By path: the inputs and tolerance of the last `run`, for a dump that comes later.
        self.examples: dict[tuple[str, ...], tuple[Any, Any, float]] = {}
        # Called after overlays or warnings were added, so that open viewers can follow.
        self.watchers: list[Callable[[], None]] = []

    def notify(self) -> None:
        for watcher in self.watchers[:]:
            watcher()

    @property
    def findings(self) -> list[Finding]:
        """The findings that the graphs keep. A Document adds those that it works out."""
        return ranked(f for graph in self.graphs for kept in graph.findings.values() for f in kept)

    def headlines(self) -> list[str]:
        """Word the few figures that stand under the findings. A Document has them."""
        return []

    def costs(self, graph: Graph) -> tuple[ModuleTable | None, MemoryUse | None]:
        """Count a graph's modules and memory for the page. A Document does it."""
        return None, None

    def difference(self, before: Graph, after: Graph) -> Change | None:
        """Link a compile's graph to its recompile's. That takes matching, so a Document does it."""
        return None

    def find_graph(self, which: Graph | str | int | None) -> Graph:
        """Find the graph that a user's `graph=` argument refers to."""
        names = [graph.name for graph in self.graphs]
        listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
        if which is None:
            if len(names) == 1:
                return self.graphs[0]
            raise FxvizError(f"This document has several graphs. Pass graph= one of {listed}.")
        if isinstance(which, Graph) and any(which is graph for graph in self.graphs):
            return which
        if isinstance(which, str) and which in names:
            return self.graphs[names.index(which)]
        if isinstance(which, int) and -len(names) <= which < len(names):
            return self.graphs[which]
        hint = suggest(which, names) or f" Its graphs are {listed}."
        raise NotFoundError(f"This document has no graph {which!r}.{hint}")


def unique_name(name: str, taken: Iterable[str]) -> str:
    """Give the first of `name`, `name (2)`, `name (3)` and so on that is not taken."""
    used = taken if isinstance(taken, set) else set(taken)
    candidate, count = name, 1
    while candidate in used:
        count += 1
        candidate = f"{name} ({count})"
    return candidate


def copy_contents(contents: Contents) -> Contents:
    copies = {id(graph): copy_graph(graph) for graph in contents.graphs}
    for graph in contents.graphs:  # A stage's verdict holds only beside the other stages.
        copies[id(graph)].ruling = graph.ruling
        _copy_findings(graph, copies[id(graph)], RUN)
    changes = [
        Change(
            copies[id(c.before)],
            copies[id(c.after)],
            c.links if c.linked else None,
            provenance=c.provenance,
            linker=c.linker,
        )
        for c in contents.changes
    ]
    return Contents(copies.values(), changes, contents.warnings, contents.outline)


def copy_graph(graph: Graph) -> Graph:
    """Copy a graph. A subgraph becomes a graph of its own, and its ids lose their prefix."""
    cut, root = len(graph.prefix), graph.root

    def moved(ref: Ref) -> Ref:
        return Ref(ref.node[cut:], ref.output)

    def copy(source: Graph, caller: Node | None) -> Graph:
        copied = Graph(source.name, source.kind, source.path, caller)
        copied.results = [ref and moved(ref) for ref in source.results] if caller else []
        for node in source.nodes:
            new = replace(node, graph=copied, subgraphs=[])
            if cut:
                new.id, new.users = node.id[cut:], [user[cut:] for user in node.users]
                new.args = map_refs(node.args, moved)
                new.refs = [(arg, moved(ref)) for arg, ref in node.refs]
                new.outer = moved(node.outer) if caller and node.outer else None
            new.subgraphs = [copy(subgraph, new) for subgraph in node.subgraphs]
            copied.nodes.append(new)
        return copied

    result = copy(graph, None)
    result.ranges, result.lines, result.warnings = root.ranges, root.lines, graph.warnings[:]
    result.snapshot, result.seconds = graph.snapshot, graph.seconds
    result.made_by, result.read_from = graph.made_by, root.read_from
    result.keeps_decisions, result.user_overlays = graph.keeps_decisions, set(root.user_overlays)
    if not cut:
        result.extras = {kind: shallow_copy(record) for kind, record in graph.extras.items()}
        result.annotations = dict(graph.annotations)
        for author in graph.findings:
            if author != RUN:
                _copy_findings(graph, result, author)
    result.inherits_status = graph.inherits_status
    result.summary = dict(graph.summary)
    for name, overlay in root.overlays.items():
        inside = {id[cut:]: value for id, value in overlay.values.items() if id in graph.by_id}
        result.overlays[name] = replace(
            overlay, values=inside, shared={} if cut else overlay.shared
        )
    return result


def _copy_findings(graph: Graph, copied: Graph, author: str) -> None:
    copied.findings[author] = [
        dataclasses.replace(
            f, graph=copied, nodes=[copied[n.id] for n in f.nodes if n.id in copied]
        )
        if f.graph and f.graph.root is graph
        else f
        for f in graph.findings.get(author, ())
    ]


def subset(contents: Contents, wanted: Callable[[tuple[str, ...]], bool]) -> Contents:
    """Keep only the graphs whose path is wanted. They are shared with `contents`, not copied."""
    part = copy.copy(contents)
    part.graphs = [graph for graph in contents.graphs if wanted(graph.path)]
    part.changes = [c for c in contents.changes if wanted(c.before.path) and wanted(c.after.path)]
    part.outline = [section for section in contents.outline if wanted(section.path)]
    return part


def picked(contents: Contents, compiles: Any, ranks: Any) -> Contents:
    """Keep only the given compiles and ranks. Each is a list, one item, or None for all."""
    paths = [graph.path for graph in contents.graphs] + [s.path for s in contents.outline]
    ids = _chosen(compiles, "{}", [path[-1] for path in paths if path], "compile")
    names = _chosen(ranks, "rank {}", [path[0] for path in paths if len(path) > 1], "rank")
    part = subset(
        contents,
        lambda p: (
            (ids is None or not ids.isdisjoint({p[-1], compile_id(p)}))
            and (names is None or p[0] in names)
        ),
    )
    if contents.graphs and not part.graphs:
        raise NotFoundError(
            "Those compiles and ranks hold no graph. Pick others, or leave them out."
        )
    return part


def _chosen(given: Any, spelling: str, known: list[str], what: str) -> set[str] | None:
    if given is None:
        return None
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    wanted = {str(item) if str(item) in known else spelling.format(item) for item in items}
    for name in sorted(wanted - set(known)):
        listed = ", ".join(list(dict.fromkeys(known))[:20]) or "none"
        raise NotFoundError(f"This document has no {what} {name!r}. It has: {listed}.")
    return wanted
