"""Defines the options that a viewer opens with. `js/state/view.ts` reads the same fields."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec

from ..model.annotations import COLOURINGS
from ..model.contents import Contents
from ..model.errors import FxvizError, NotFoundError, suggest
from ..model.graph import Graph
from ..model.privacy import Kept, Public

_KEYWORDS = ("stage", "group", "depth", "ops", "color", "baseline", "height")


def _without_search(fragment: str, _: ViewOptions) -> str:
    """Drop the search from a URL fragment, since it is the user's text and may name a file."""
    return "&".join(part for part in fragment.split("&") if not part.startswith("search"))


class ViewOptions(msgspec.Struct, omit_defaults=True):
    stage: Public[Any] = None
    group: Public[Literal["module", "partition", "kernel", "none"] | None] = None
    depth: Public[Annotated[int, msgspec.Meta(ge=0)] | Literal["all"] | None] = None
    ops: Public[Literal["all"] | None] = None
    color: Public[str | None] = None
    baseline: Public[Any] = None
    height: Public[Annotated[int, msgspec.Meta(ge=200)] | None] = None
    selected: Public[list[str]] = []
    # What the user did in a live viewer, as the URL fragment of a page would hold it.
    fragment: Annotated[str, Kept(_without_search)] = ""

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> ViewOptions:
        for name in keywords.keys() - _KEYWORDS:
            hint = suggest(name, _KEYWORDS) or f" Its options are {', '.join(_KEYWORDS)}."
            inputs = f" If it is an input of the model, pass example_kwargs={{{name!r}: ...}}."
            raise FxvizError(f"show() has no option {name!r}.{hint}{inputs}")
        try:
            return msgspec.convert(keywords, cls)
        except msgspec.ValidationError as error:
            raise FxvizError(
                f"An option of show() is wrong: {error}. `group` is 'module', 'partition', "
                "'kernel' or 'none', `depth` is a number or 'all', `ops` is 'all' or None, and "
                "`height` is 200 or more pixels."
            ) from None

    def opening(self, contents: Contents) -> ViewOptions:
        """Return a copy whose `stage` is the default one, if none was chosen."""
        return msgspec.structs.replace(self, stage=self.stage or opening_graph(contents).name)

    def resolved(self, contents: Contents) -> ViewOptions:
        """Check the options against the Document, and return a copy that gives graphs by name."""
        stage, baseline = (
            None if which is None else contents.find_graph(which).name
            for which in (self.stage, self.baseline)
        )
        if stage is None and self.group == "kernel":
            stage = _first_with_kernels(contents).name
        read = [graph for graph in contents.graphs if graph.loaded or graph.name == stage]
        colours = [*COLOURINGS, *(name for graph in read for name in graph.overlays)]
        # An unread graph of a trace may have overlays that nobody has seen yet.
        if self.color not in (None, *colours) and len(read) == len(contents.graphs):
            listed = ", ".join(dict.fromkeys(colours))
            raise NotFoundError(f"There is no colouring {self.color!r}. Use one of: {listed}.")
        return msgspec.structs.replace(self, stage=stage, baseline=baseline)


def _first_with_kernels(contents: Contents) -> Graph:
    # Only the last stages of a compile have kernels, so the others need not be read.
    for graph in contents.graphs:
        if not graph.outgoing and any(node.kernel for node in graph.walk()):
            return graph
    raise FxvizError(
        "No graph here has kernels to group by. Compile a model inside "
        "fxviz.record(provenance=True), or load a TORCH_TRACE log of such a compile."
    )


def _leading_graph(contents: Contents) -> Graph | None:
    """Find the graph of the finding that a viewer opens on, as `js/state/findings.ts` does."""
    findings = contents.findings
    if findings and findings[0].severity == "error":
        return findings[0].graph
    timed = (each.graph for each in findings if each.kind == "time")
    return next((g for g in timed if g and g.loaded and "kernel" in g.overlays), None)


def opening_graph(contents: Contents) -> Graph:
    """Choose the graph that a viewer opens with.

    A pipeline opens at the last stage of its first method. A trace opens at the first graph that
    was not abandoned, which is the nearest to the user's code. A failed pass or compile comes
    before either, and the graph of an error or of the slowest kernel comes before all.
    """
    if not contents.graphs:
        raise FxvizError(f"This document holds no graph. {' '.join(contents.warnings[:1])}")
    if found := _leading_graph(contents):
        return found
    ends = {graph.path: graph for graph in contents.graphs}
    last = list(ends.values()) if contents.outline else contents.graphs[-1:]
    if failed := [graph for graph in last if graph.made_by and graph.made_by.error]:
        return failed[-1]
    accounts = (each for section in contents.outline for each in section.accounts)
    broken = {e.graph for each in accounts for e in each.events if e.kind == "failure"}
    if failed := [graph for graph in contents.graphs if graph.name in broken]:
        return failed[-1]
    abandoned = {s.path for s in contents.outline if s.abandoned}
    graph = min(contents.graphs, key=lambda graph: graph.path in abandoned)
    while graph.outgoing and not contents.outline:
        graph = graph.outgoing[-1 if graph.outgoing[-1].after.made_by else 0].after
    return graph
