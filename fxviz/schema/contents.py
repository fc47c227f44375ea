"""All that a Document holds, without the methods that need the layers above."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .change import Change
from .errors import FxvizError, NotFoundError, suggest
from .graph import Graph
from .outline import Section


class Contents:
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

    def find_graph(self, which: Graph | str | int | None) -> Graph:
        """The graph that a `graph=` argument means."""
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
    """`name`, or `name (2)`, `name (3)` and so on: the first that is free."""
    used = taken if isinstance(taken, set) else set(taken)
    candidate, count = name, 1
    while candidate in used:
        count += 1
        candidate = f"{name} ({count})"
    return candidate
