"""Watches a graph while passes run, and keeps a stage for each step."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import reduce
from types import TracebackType
from typing import Any, TypeVar

from ..matching.linking import compose, match
from ..matching.pipeline import Pipeline, closest_by_ancestry, has_ancestors
from ..matching.rewrites import Move
from ..model.change import Change
from ..model.contents import Contents, copy_contents
from ..model.errors import FxvizError, guarded
from ..model.graph import Graph
from ..model.request import Request
from .lineage import Lineage
from .listener import Listener
from .tracker import Pass, Tracker
from .wrapping import is_unmodified_module, name_of, result_of, wrap_passes

T = TypeVar("T", bound="StageKeeper")
Path = tuple[str, ...]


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
        # The path of the one method that is being watched, where the others are not.
        self._path: Path | None = None
        self._passes_run: set[str] = set()
        journal = request.options.get("journal")
        # This table would hold every weight, which a recorder with a journal must not.
        self._weights: dict[Any, Any] | None = None if journal else {}
        # With `passes=True` it keeps all the stages, those of `step` and `wrap` too.
        self._tracker: Tracker | None = None
        if request.options.get("passes"):
            lineage = Lineage(pipeline, self._read_after, listeners, journal)
            self._tracker = Tracker(lineage, first[0])
            for listener in listeners:
                listener.report_to(self._tracker)

    def __enter__(self: T) -> T:
        if self._state != "new":
            raise FxvizError("This recorder has been used. Call fxviz.record() for a new one.")
        self._state = "open"
        name, source = self._first
        if self._tracker:
            self._tracker.open()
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
        if self._tracker:
            self._tracker.close()
        self._listening.close()
        with self._guard():
            self._pipeline = self._with_unsaved(f"failed with {kind.__name__}" if kind else "after")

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
        if source is None:
            source = self._tracker.watched if self._tracker else self._watched
        if source is None:
            raise FxvizError(f"Nothing is being watched. Pass a graph: rec.step({name!r}, gm).")
        if self._tracker:
            self._tracker.step(name, source)
        else:
            self._add(name, source, self._path if source is self._watched else None)

    def wrap(self, passes: Any) -> Any:
        """Make passes take a step after they run.

        Args:
            passes: A pass or its class, a list of passes, a dict of those by method, a
                PassManager, or Inductor's PatternMatcherPass.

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

    def _watch_pass(
        self, function: Any, method: str | None, graph: Any, call: Callable[[], Any]
    ) -> Any:
        if self._tracker:
            asked = Pass.of(function)._replace(always=True, asked=True)
            return self._tracker.run(asked, call, graph, lambda done: self._kept(done, graph))
        name = name_of(function)
        # A pass may run others, and a manager may be kept and used after recording has ended.
        if self._state != "open":
            return call()
        self._state = "in a pass"
        with self._guard():
            self._prepare_for(name, method, graph)
        self._passes_run.add(name)
        start = time.perf_counter()
        try:
            returned = call()
        except BaseException:
            with self._guard():
                self._add(f"{name} (failed)", graph, self._path)
            raise
        else:
            seconds = time.perf_counter() - start
            with self._guard():
                self._add(name, self._kept(returned, graph), self._path, seconds)
            return returned
        finally:
            self._state = "open"

    def _guard(self) -> AbstractContextManager[None]:
        return guarded(self._pipeline.warnings, "stages")

    def _kept(self, returned: Any, given: Any) -> Any:
        """The graph that the pass's caller goes on with."""
        dropped = is_unmodified_module(returned) and any(
            listener.drops_unmodified() for listener in self._listeners
        )
        return given if dropped else result_of(returned, given)

    def _prepare_for(self, name: str, method: str | None, graph: Any) -> None:
        """A pass may be handed a copy, or a graph that has changed since the last stage."""
        last = self._last_stage_of(name, method, graph)
        if last is None:
            count = self._pipeline.method_count
            self._add(
                self._first[0], graph, (method or (f"method {count + 1}" if count else "forward"),)
            )
            return
        self._path = last.path
        if last.snapshot and last.snapshot.is_of(graph) and not self._moves(keep=True):
            self._watched = graph
            return
        stage, moves = self._read(graph, last), self._moves()
        bridge = match(last, stage.graphs[0], moves)
        if set(bridge.counts()) - {"kept"}:  # That is not this pass's work.
            self._keep(f"before {name}", stage, graph, last.path, lambda *_: bridge)
        else:
            self._start, self._bridge = stage.graphs[0], bridge
            self._watch(graph, stage.graphs)

    def _last_stage_of(self, name: str, method: str | None, graph: Any) -> Graph | None:
        """Managers do not tell a pass which method it runs on. None is for one not seen yet."""
        self._pipeline.recall((method,) if method else (), getattr(graph, "graph", graph))
        stages = self._pipeline.stage_counts
        # One program may serve two methods, which then take their turns.
        latest = sorted(self._pipeline.latest, key=lambda each: stages[each.path])
        named = [each for each in latest if each.path == (method,)]
        known = named or [each for each in latest if each.snapshot and each.snapshot.is_of(graph)]
        if known or not latest:
            return next(iter(known), None)
        if len(latest) == 1 and name not in self._passes_run and method is None:
            return latest[0]
        given = self._reader(graph, self._request).graphs[0]
        self._pipeline.recall_ancestors([given])
        latest = sorted(self._pipeline.latest, key=lambda each: stages[each.path])
        may_be_a_copy = len(latest) == 1 and not has_ancestors(given)
        return closest_by_ancestry(given, latest) or (latest[0] if may_be_a_copy else None)

    def _read(self, source: Any, earlier: Graph | None = None) -> Contents:
        return self._read_after(source, earlier or self._pipeline.only_latest)

    def _read_after(self, source: Any, earlier: Graph | None) -> Contents:
        stage = self._reader(source, replace(self._request, earlier=earlier))
        for graph in stage.graphs:
            if graph.snapshot:
                graph.snapshot.take_checksums(self._weights)
        return stage

    def _moves(self, keep: bool = False) -> list[Move]:
        return [move for listener in self._listeners for move in listener.moves(keep)]

    def _latest_at(self, path: Path | None) -> Graph | None:
        return next((graph for graph in self._pipeline.latest if graph.path == path), None)

    def _add(self, name: str, source: Any, path: Path | None, seconds: float | None = None) -> None:
        """`path` is given for a source that is one method, and leaves the others as they are."""
        stage, moves = self._read(source, self._latest_at(path)), self._moves()
        if path is None:
            self._pipeline.recall_ancestors(stage.graphs)
        if path is None and len(stage.graphs) == 1 < len(self._pipeline.latest):
            kin = closest_by_ancestry(stage.graphs[0], self._pipeline.latest)
            path = kin.path if kin else None
        self._keep(name, stage, source, path, lambda old, new: self._link(old, new, source, moves))
        for graph in stage.graphs:
            graph.seconds = seconds

    def _keep(
        self,
        name: str,
        stage: Contents,
        source: Any,
        path: Path | None,
        link: Callable[[Graph, Graph], Change],
    ) -> None:
        self._path = path if len(stage.graphs) == 1 else None
        if self._path:
            stage.graphs[0].path = self._path
        for listener in self._listeners if self._heard else ():
            with listener.reporting():
                listener.describe(stage.graphs, self._pipeline.latest)
        self._append(self._pipeline, name, stage, link)
        self._start = self._bridge = None
        self._watch(source, self._pipeline.latest if self._path else stage.graphs)

    def _append(
        self, pipeline: Pipeline, name: str, stage: Contents, link: Callable[[Graph, Graph], Change]
    ) -> None:
        if self._path:
            pipeline.advance(name, stage, self._path, link)
        else:
            pipeline.add(name, stage, link)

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
            for edited in self._read(self._watched, self._latest_at(self._path)).graphs:
                if _same_graph(old, edited):
                    changes.append(match(old, edited, moves))
                    old, moves = edited, ()
                    break
        return reduce(compose, [*changes, match(old, new, moves)])

    def _with_unsaved(self, name: str) -> Pipeline:
        """The stages so far, and one more if the watched graph has changed since the last."""
        if self._tracker:
            return self._tracker.with_unsaved(name)
        if self._watched is None or not any(g.snapshot for g in self._pipeline.latest):
            return self._pipeline
        longer, moves = self._pipeline.copy(), self._moves(keep=True)
        stage = self._read(self._watched, self._latest_at(self._path))
        self._append(
            longer, name, stage, lambda old, new: self._link(old, new, self._watched, moves)
        )
        fresh = longer.changes[len(self._pipeline.changes) :]
        changed = bool(moves) or any(
            link.kind != "kept" for change in fresh for link in change.links
        )
        return longer if changed else self._pipeline

    def _contents(self, known: object) -> tuple[object, Contents | None]:
        """A mark of what has been recorded, and new contents unless that mark is `known`."""
        pipeline = self._pipeline
        if self._state == "open":
            with self._guard():
                pipeline = self._with_unsaved("after")
        heard = [(listener.heard, len(listener.warnings)) for listener in self._listeners]
        runs = self._tracker.runs if self._tracker else 0
        mark = (pipeline, len(pipeline.graphs), len(pipeline.warnings), heard, runs)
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
