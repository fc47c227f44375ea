"""`explain`, and what it returns. The search itself is in `patterns/`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .api import load
from .document import Document
from .findings import Findings
from .graph import Graph, for_users
from .model.bulk import in_bulk
from .model.errors import FxvizError
from .model.graph import Node
from .model.privacy import printable
from .patterns.report import Cause, PatternResults, report, side_by_side
from .views.options import ViewOptions


@dataclass(frozen=True, repr=False)
class Miss:
    """A place where a pattern nearly matches.

    Attributes:
        nodes: The nodes that did match, in the graph's order.
        node: The first that does not, going back from the pattern's result.
        cause: `"op"`, `"argument"`, `"operand_order"`, `"extra_user"`, `"overlap"` or `"check"`.
        text: The difference, as a sentence.
    """

    nodes: tuple[Node, ...]
    node: Node
    cause: Cause
    text: str

    def __repr__(self) -> str:
        return printable(f"<Miss ({self.cause}): {self.text}>")


class Explanation:
    """Where a pattern matches and nearly matches. It prints as a report, and displays as a picture.

    It describes the graph as it was when `explain` was called, whatever a pass does to it later.
    """

    def __init__(self, results: PatternResults) -> None:
        self._results = results

    @cached_property
    def _graph(self) -> Graph:
        return for_users(self._results.read())

    def _nodes(self, places: Iterable[int]) -> tuple[Node, ...]:
        return tuple(self._graph.nodes[place] for place in places)

    @cached_property
    def matches(self) -> list[tuple[Node, ...]]:
        """The Nodes of each match, without its inputs, in the graph's order."""
        return [self._nodes(hit.nodes) for hit in self._results.hits]

    @cached_property
    def misses(self) -> list[Miss]:
        """The near misses, nearest first."""
        return [
            Miss(self._nodes(near.nodes), self._graph.nodes[near.node], near.cause, near.text)
            for near in self._results.misses
        ]

    @cached_property
    def _picture(self) -> tuple[Document, ViewOptions]:
        contents, stage, selected, fragment = side_by_side(self._results, self._graph)
        return Document(contents), ViewOptions(stage, selected=selected, fragment=fragment)

    @property
    def findings(self) -> Findings:
        """A Finding for each kind of near miss, nearest first, as the picture lists them."""
        return self._picture[0].findings

    def save(self, path: str | os.PathLike[str], *, source: bool = True) -> None:
        """Write the pattern beside the graph, open at the nearest miss.

        Args:
            path: Ends in `.html`, `.svg`, `.fxviz` or `.dot`.
            source: Whether to keep source lines, paths, strings and messages, or only structure.

        Raises:
            FxvizError: For another suffix, or a place that cannot be written.
        """
        from .views.files import save

        document, options = self._picture
        save(document, path, options, source)

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        from .views.widget import Viewer

        data, metadata = Viewer(*self._picture)._repr_mimebundle_(**kwargs)
        return {**data, "text/plain": repr(self)}, metadata

    def _ipython_display_(self) -> None:
        from .views.widget import Viewer

        print(self)
        Viewer(*self._picture)._display()

    def __repr__(self) -> str:
        return report(self._results)


def _only_graph(source: Any) -> Graph:
    if callable(source) and not hasattr(source, "graph"):
        raise FxvizError(
            "explain(pattern, source) searches a graph, and this source is a module or a function. "
            "Export or trace it as your pipeline does, and pass the result."
        )
    graphs = load(source).graphs
    if len(graphs) != 1:
        example = f", as in doc[{graphs[-1].name!r}]" if graphs else ""
        raise FxvizError(
            f"explain() searches one graph, and this source has {len(graphs)}. Pass one graph of "
            f"its Document{example}."
        )
    return graphs[0]


def explain(
    pattern: Any,
    source: Any,
    *,
    match_filters: Sequence[Callable[..., Any]] | None = None,
    ignore_literals: bool = False,
) -> Explanation:
    """Say where a pattern matches a graph, and why it does not where it nearly does.

    The matches are those of the pattern's own matcher. Nothing is replaced, and no handler runs.

    Args:
        pattern: A function, module, GraphModule or fx.Graph, as `replace_pattern` takes; an
            ExportedProgram; or an Inductor pattern or `PatternMatcherPass`.
        source: A GraphModule, fx.Graph or ExportedProgram, or a live Graph or its Document.
        match_filters: As for `replace_pattern_with_filters`.
        ignore_literals: As for `replace_pattern_with_filters`.

    Returns:
        An Explanation with `matches`, `misses`, `findings` and `save`.

    Raises:
        FxvizError: If the pattern cannot be traced or is at another level than the graph, or if
            the source is not one live FX graph.

    Example:
        ```python
        why = fxviz.explain(lambda x, y: torch.relu(x + y), gm)
        print(why)
        why.misses[0].node
        ```
    """
    filters = match_filters or ()
    if not isinstance(filters, Sequence) or not all(map(callable, filters)):
        raise FxvizError(
            "match_filters must be a list of functions, each taking (match, graph, pattern_graph)."
        )
    from .patterns.search import search
    from .patterns.subject import subject_of

    with in_bulk():
        subject = subject_of(source, _only_graph)
        return Explanation(search(pattern, subject, filters, ignore_literals))
