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
from ..matching.pipeline import Pipeline
from ..matching.rewrites import Move
from ..schema.change import Change
from ..schema.contents import Contents
from ..schema.copies import copy_contents
from ..schema.errors import FxvizError, one_line
from ..schema.graph import Graph
from ..schema.request import Request
from .listener import Listener
from .passes import result_of, wrap_passes

T = TypeVar("T", bound="StageKeeper")


class StageKeeper:
    """All of a `Recorder` but its Document. The public face gives it what the systems supply."""

    def __init__(
        self,
        first: tuple[str, Any],
        request: Request,
        read: Callable[[Any, Request], Contents],
        pipeline: Pipeline,
        listeners: Sequence[Listener],
    ) -> None:
        self._first, self._request, self._reader = first, request, read
        self._pipeline, self._listeners = pipeline, listeners
        self._listening = ExitStack()
        self._heard = False
        self._watched: Any = None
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
        for listener in self._listeners:
            with listener.reporting():
                self._listening.enter_context(listener.listening())
        self._heard = True
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._state = "closed"
        self._listening.close()
        try:
            self._pipeline = self._with_unsaved(f"failed with {kind.__name__}" if kind else "after")
        except Exception as ours:
            if error is None:
                raise
            self._pipeline.warnings.append(f"The last graph could not be read: {one_line(ours)}")

    def step(self, name: str, source: Any = None) -> None:
        """Keep the watched graph as a stage.

        Args:
            name: The stage's name.
            source: A new graph, which is kept instead and watched from here on.

        Raises:
            FxvizError: Outside the `with` block, or if nothing is being watched.

        Example:
            ```python
            rec.step("lowered", lower(program))
            ```
        """
        if self._state in ("new", "closed"):
            raise FxvizError("step() works only inside `with fxviz.record(...) as rec:`.")
        if not isinstance(name, str):
            raise FxvizError('A step\'s name comes first, and is a string: rec.step("name", gm).')
        source = self._watched if source is None else source
        if source is None:
            raise FxvizError(f"Nothing is being watched. Pass a graph: rec.step({name!r}, gm).")
        self._add(name, source)

    def wrap(self, passes: Any) -> Any:
        """Make passes take a step after they run.

        Args:
            passes: A pass, a list of passes or a PassManager.

        Returns:
            Stand-ins that behave as the passes do, or a copy of the manager.

        Raises:
            FxvizError: For something that is not a pass.

        Example:
            ```python
            for each in rec.wrap([fuse, tidy]):
                each(gm)
            ```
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
        elif not any(g.snapshot and g.snapshot.is_of(graph) for g in self._pipeline.latest):
            if len(self._pipeline.latest) == 1:
                self._start = self._read(graph).graphs[0]
                self._bridge = match(self._pipeline.latest[0], self._start, self._moves())
            self._watch(graph, [self._start] if self._start else self._pipeline.latest)

    def _read(self, source: Any) -> Contents:
        stage = self._reader(source, replace(self._request, earlier=self._pipeline.only_latest))
        for graph in stage.graphs:
            if graph.snapshot:
                graph.snapshot.take_checksums(self._weights)
        return stage

    def _moves(self, keep: bool = False) -> list[Move]:
        return [move for listener in self._listeners for move in listener.moves(keep)]

    def _add(self, name: str, source: Any, seconds: float | None = None) -> None:
        stage, moves = self._read(source), self._moves()
        for listener in self._listeners if self._heard else ():
            with listener.reporting():
                listener.describe(stage.graphs, self._pipeline.latest)
        self._pipeline.add(name, stage, lambda old, new: self._link(old, new, source, moves))
        self._start = self._bridge = None
        for graph in stage.graphs:
            graph.seconds = seconds
        self._watch(source, stage.graphs)

    def _watch(self, source: Any, graphs: Sequence[Graph]) -> None:
        self._watched = source
        for listener in self._listeners:
            with listener.reporting():
                listener.watch(graphs)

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
        longer, moves = self._pipeline.copy(), self._moves(keep=True)
        stage = self._read(self._watched)
        longer.add(name, stage, lambda old, new: self._link(old, new, self._watched, moves))
        fresh = longer.changes[len(self._pipeline.changes) :]
        changed = bool(moves) or any(
            link.kind != "kept" for change in fresh for link in change.links
        )
        return longer if changed else self._pipeline

    def _contents(self, known: object) -> tuple[object, Contents | None]:
        """A mark of what has been recorded, and new contents unless that mark is `known`."""
        pipeline = self._with_unsaved("after") if self._state == "open" else self._pipeline
        heard = [(listener.heard, len(listener.warnings)) for listener in self._listeners]
        mark = (pipeline, len(pipeline.graphs), len(pipeline.warnings), heard)
        if mark == known:
            return mark, None
        # A Document owns its graphs, so it gets copies while a later step may still use ours.
        contents = pipeline if self._state == "closed" else copy_contents(pipeline)
        for listener in self._listeners:
            with listener.reporting():
                contents = listener.extend(contents)
        warnings = [
            *contents.warnings,
            *(text for each in self._listeners for text in each.warnings),
        ]
        return mark, Contents(contents.graphs, contents.changes, warnings, contents.outline)


def _same_graph(first: Graph, second: Graph) -> bool:
    return bool(
        first.snapshot and second.snapshot and first.snapshot.shares_source(second.snapshot)
    )
