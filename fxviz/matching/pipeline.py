"""Joins the graphs of successive sources into one pipeline."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..model.bulk import in_bulk
from ..model.change import Change
from ..model.contents import Contents
from ..model.errors import FxvizError, guarded
from ..model.graph import Graph
from ..model.outline import compile_id
from ..model.privacy import public
from .ancestry import ancestors
from .checks import flag_problems
from .linking import match
from .outcome import is_lowered

# Gives a change and its warnings for two graphs that the general matcher cannot link.
SpecialLinker = Callable[[Graph, Graph], tuple[Change, list[str]] | None]


def closest_by_ancestry(graph: Graph, others: Sequence[Graph]) -> Graph | None:
    """Return the first of `others` that shares the most ancestors with `graph`, if any does."""
    own = _ancestry(graph) if others else set()
    shared = [len(own & _ancestry(other)) for other in others] if own else []
    return others[shared.index(max(shared))] if any(shared) else None


def _ancestry(graph: Graph) -> set[tuple[int, str]]:
    """Collect the `from_node` keys of a graph's nodes and of all their ancestors."""
    if not graph.snapshot:
        return set()
    found = {(id(getattr(node.live, "graph", node)), node.name) for node in graph.nodes}
    for call in graph.snapshot.calls.values():
        found.update((source.graph_id, source.name) for source in ancestors(call.from_node))
    return found


class Pipeline(Contents):
    """Each stage's graphs are linked to those of the stage before that have the same path."""

    def __init__(self, special: SpecialLinker) -> None:
        super().__init__([])
        self.special = special
        self.latest: list[Graph] = []
        # The name of the first stage of the last source, if that was a pipeline itself.
        self._start: str | None = None
        # Each name that is taken, with the last number that was put after it.
        self._names: dict[str, int] = {}

    def copy(self) -> Pipeline:
        copy = Pipeline(self.special)
        copy.graphs, copy.changes = self.graphs[:], self.changes[:]
        copy.warnings, copy.latest = self.warnings[:], self.latest
        copy._names = dict(self._names)
        return copy

    def _take(self, graph: Graph, wanted: str) -> None:
        """Append a graph as `wanted`, or as `wanted (2)` and so on if that name is taken."""
        name = wanted
        while name in self._names:
            self._names[wanted] += 1
            name = f"{wanted} ({self._names[wanted]})"
        graph.name, self._names[name] = name, 1
        self.graphs.append(graph)

    @property
    def only_latest(self) -> Graph | None:
        return self.latest[0] if len(self.latest) == 1 else None

    @in_bulk()
    def add(
        self, name: str, stage: Contents, link: Callable[[Graph, Graph], Change] = match
    ) -> None:
        """Add a stage's graphs under `name`, and link each to the stage before.

        They are renamed.
        """
        if self._is_alternative(stage):
            # A graph has one parent, so link the two pipelines' last stages in place of these
            # links.
            stage.changes = [change for change in stage.changes if change.after.outgoing]
            ends = [graph for graph in stage.graphs if not graph.outgoing]
        else:
            ends = None
        self._start = stage.graphs[0].name.partition(":")[0] if stage.changes or ends else None
        continued = {id(change.after) for change in stage.changes}
        firsts = ends or [graph for graph in stage.graphs if id(graph) not in continued]
        for graph in firsts:
            earlier = [old for old in self.latest if old.path == graph.path]
            # Two ranks' logs differ in the first part of each path.
            earlier = earlier or [old for old in self.latest if old.path[-1:] == graph.path[-1:]]
            if not earlier and stage.outline and graph.path:
                # After a graph break, a compile's graphs are those of its second attempt.
                own = compile_id(graph.path)
                earlier = [old for old in self.latest if old.path and compile_id(old.path) == own]
            if not earlier and len(self.latest) == len(firsts) == 1:
                earlier = self.latest
            elif len(self.latest) + len(firsts) > 2 and not closest_by_ancestry(graph, earlier):
                # A single program has no method name yet, so match it by its ancestors.
                related = closest_by_ancestry(graph, self.latest)
                earlier = [related] if related else earlier
            same_kind = [old for old in earlier if old.kind == graph.kind]
            if earlier:
                self._link((same_kind or earlier)[0], graph, link)
        for graph in stage.graphs:
            self._take(graph, name if len(stage.graphs) == 1 else f"{name}: {graph.name}")
        self.changes += stage.changes
        self.warnings += [public(f"{name}: ") + warning for warning in stage.warnings]
        superseded = {id(change.before) for change in stage.changes}
        # One trace is compared with another from the top of each compile.
        leaves = [graph for graph in stage.graphs if id(graph) not in superseded]
        self.latest = firsts if stage.outline or ends else leaves

    def branch(
        self,
        name: str,
        stage: Contents,
        before: Graph | None,
        link: Callable[[Graph, Graph], Change],
    ) -> None:
        """Add a stage of one graph that was made from any earlier stage, or from none."""
        (graph,) = stage.graphs
        self._take(graph, name)
        if before:
            graph.incoming = self._link(before, graph, link)
        self.warnings += [public(f"{graph.name}: ") + warning for warning in stage.warnings]
        self.latest = [graph]

    def _is_alternative(self, stage: Contents) -> bool:
        """Return whether a pipeline is an alternative to the previous one, not its continuation."""
        if not stage.changes or stage.outline or not self.latest:
            return False
        first = stage.graphs[0]
        starts_over = any(map(is_lowered, self.latest)) and not is_lowered(first)
        return starts_over or first.name.partition(":")[0] == self._start

    def _link(
        self, before: Graph, after: Graph, link: Callable[[Graph, Graph], Change]
    ) -> Change | None:
        """Add the change between two graphs. If matching fails, they stay side by side."""
        change = None
        with guarded(self.warnings, "links between stages", FxvizError):
            special = self.special(before, after)
            change, losses = special or (link(before, after), [])
            self.changes.append(change)
            self.warnings += losses
        if change and not special:
            with guarded(self.warnings, "notes on what a pass broke"):
                flag_problems(change)
        return change
