"""Watches a graph while passes run, and keeps a stage for each step."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from types import TracebackType
from typing import Any, TypeVar

from ..matching.linking import compose, match
from ..matching.outcome import is_lowered
from ..matching.pipeline import Pipeline
from ..matching.rewrites import Move
from ..registry import read
from ..schema.change import Change
from ..schema.contents import Contents
from ..schema.errors import FxvizError, one_line
from ..schema.graph import Graph
from ..schema.outline import Section
from ..schema.request import Request
from ..schema.subsets import subset
from ..sources.compile.listener import NOTHING_COMPILED, TraceListener
from ..sources.executorch.reasons import ReasonListener
from ..sources.fx.hooks import HookListener
from .passes import result_of, wrap_passes

T = TypeVar("T", bound="Recording")


class Recording:
    def __init__(self, source: Any, name: str, request: Request, provenance: bool) -> None:
        self._trace, self._provenance = TraceListener(), provenance
        self._pipeline = Pipeline()
        self._hooks = HookListener()
        self._reasons = ReasonListener()
        self._listening = ExitStack()
        self._heard = False
        self._request = request
        self._watched: Any = None
        self._first = (name, source)
        self._state = "new"
        # What a pass was really given, where that is not the last stage, and the way there.
        self._start: Graph | None = None
        self._bridge: Change | None = None
        self._weights: dict[Any, Any] = {}

    def __enter__(self: T) -> T:
        if self._state != "new":
            raise FxvizError("This recorder has been used. Call fxviz.record() for a new one.")
        self._state = "open"
        name, source = self._first
        if source is not None:
            self.step(name, source)
        self._listening.enter_context(self._reasons.listening())
        # While anyone listens, torch prints every graph that it traces, which slows passes down.
        if source is None:
            self._listening.enter_context(self._trace.listening(self._provenance))
        self._heard = True
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._state = "closed"
        self._hooks.detach()
        self._listening.close()
        try:
            self._pipeline = self._with_unsaved(f"failed with {kind.__name__}" if kind else "after")
        except Exception as ours:
            if error is None:
                raise
            self._pipeline.warnings.append(f"The last graph could not be read: {one_line(ours)}")

    def step(self, name: str, source: Any = None) -> None:
        """Keep the watched graph as a stage. A new `source` is watched from here on."""
        if self._state in ("new", "closed"):
            raise FxvizError("step() works only inside `with fxviz.record(...) as rec:`.")
        if not isinstance(name, str):
            raise FxvizError('A step\'s name comes first, and is a string: rec.step("name", gm).')
        source = self._watched if source is None else source
        if source is None:
            raise FxvizError(f"Nothing is being watched. Pass a graph: rec.step({name!r}, gm).")
        self._add(name, source)

    def wrap(self, passes: Any) -> Any:
        """The same passes, or a copy of a PassManager, that take a step after each pass.

        with fxviz.record(gm) as rec:
            for each in rec.wrap([fuse, tidy]):
                each(gm)
        """
        return wrap_passes(passes, self._watch_pass)

    def _watch_pass(self, name: str, graph: Any, call: Callable[[], Any]) -> Any:
        # A pass may run others, and a manager may be kept and used after recording has ended.
        if self._state != "open":
            return call()
        self._state = "in a pass"
        self._guarded(lambda: self._prepare_for(name, graph))
        start = time.perf_counter()
        try:
            returned = call()
        except BaseException:
            self._guarded(lambda: self._add(f"{name} (failed)", graph))
            raise
        else:
            seconds = time.perf_counter() - start
            self._guarded(lambda: self._add(name, result_of(returned, graph), seconds))
            return returned
        finally:
            self._state = "open"

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._pipeline.warnings.append(f"A stage could not be kept: {one_line(error)}")

    def _prepare_for(self, name: str, graph: Any) -> None:
        """A manager may hand its first pass a copy, and tidy up between passes."""
        if self._watched is None:
            self._add(self._first[0], graph)
        elif getattr(graph, "graph", None) not in [level.source for level in self._levels()]:
            if len(self._pipeline.latest) == 1:
                self._start = self._read(graph).graphs[0]
                self._bridge = match(self._pipeline.latest[0], self._start, self._hooks.take())
            self._watch(graph, [self._start] if self._start else [])

    def _read(self, source: Any) -> Contents:
        stage = read(source, replace(self._request, earlier=self._pipeline.only_latest))
        for graph in stage.graphs:
            for weights in graph.snapshot.weights.values() if graph.snapshot else ():
                for weight in weights:
                    weight.take_checksum(self._weights)
        return stage

    def _levels(self, graphs: Sequence[Graph] = ()) -> list[Any]:
        live = (graph.snapshot for graph in graphs or self._pipeline.latest if graph.snapshot)
        return [level for snapshot in live for level in snapshot.levels.values()]

    def _add(self, name: str, source: Any, seconds: float | None = None) -> None:
        stage, moves = self._read(source), self._hooks.take()
        was_lowered = any(map(is_lowered, self._pipeline.latest))
        for graph in stage.graphs:
            # A later stage of the same lowering takes its reasons through the links.
            if self._heard and graph.snapshot and (self._reasons.heard_any or not was_lowered):
                self._reasons.explain(graph)
        self._reasons.forget()
        self._pipeline.add(name, stage, lambda old, new: self._link(old, new, source, moves))
        self._start = self._bridge = None
        for graph in stage.graphs:
            graph.seconds = seconds
        self._watch(source, stage.graphs)

    def _watch(self, source: Any, graphs: Sequence[Graph]) -> None:
        self._watched = source
        self._hooks.detach()
        for level in self._levels(graphs):
            if level.owner is not None:
                self._hooks.attach(level.owner)

    def _link(self, old: Graph, new: Graph, source: Any, moves: Sequence[Move]) -> Change:
        changes = [self._bridge] if self._bridge else []
        old = self._start or old
        # A pass may edit the watched graph and then return a copy, whose chains name the edits.
        if source is not self._watched and moves and not _same_graph(old, new):
            for edited in self._read(self._watched).graphs:
                if _same_graph(old, edited):
                    changes.append(match(old, edited, moves))
                    old, moves = edited, ()
                    break
        return reduce(compose, [*changes, match(old, new, moves)])

    def _with_unsaved(self, name: str) -> Pipeline:
        """The stages so far, and one more if the watched graph has changed since the last."""
        if self._watched is None or not any(g.snapshot for g in self._pipeline.latest):
            return self._pipeline
        longer, moves = self._pipeline.copy(), self._hooks.peek()
        stage = self._read(self._watched)
        longer.add(name, stage, lambda old, new: self._link(old, new, self._watched, moves))
        fresh = longer.changes[len(self._pipeline.changes) :]
        changed = any(link.kind != "kept" for change in fresh for link in change.links)
        return longer if changed else self._pipeline

    def _stages(self) -> Pipeline:
        return self._with_unsaved("after") if self._state == "open" else self._pipeline

    def _with_compiles(self, stages: Pipeline) -> Contents:
        trace = self._trace.contents()
        if stages.graphs:  # Exporting and lowering log graphs too, outside any compile.
            trace = subset(trace, lambda path: path[-1] != "-")
            if not trace.graphs:
                return stages
        warnings = stages.warnings + trace.warnings
        if not trace.graphs:
            events = (event for section in trace.outline for event in section.events)
            warnings += [f"{event.kind}: {event.text}" for event in events] or [NOTHING_COMPILED]
        outline = [Section(path, "Passes") for path in {g.path: 0 for g in stages.graphs}]
        changes = stages.changes + trace.changes
        return Contents(stages.graphs + trace.graphs, changes, warnings, outline + trace.outline)


def _same_graph(first: Graph, second: Graph) -> bool:
    if not first.snapshot or not second.snapshot:
        return False
    return first.snapshot.levels[""].source is second.snapshot.levels[""].source
