"""The recorder's own methods: opening and closing it, `step` and `wrap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Any, TypeVar

from ..matching.pipeline import Pipeline
from ..model.contents import Contents, copy_contents
from ..model.errors import FxvizError, guarded
from ..model.graph import Graph
from ..model.request import Request
from .lineage import Lineage
from .listener import Listener
from .passes import PassListener, wrap_passes
from .tracker import Pass, Tracker, graph_after

T = TypeVar("T", bound="BaseRecorder")


class BaseRecorder:
    """A `Recorder` without its Document, which belongs to a higher layer."""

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
        self._state = "new"
        every_pass, journal = bool(request.options.get("passes")), request.options.get("journal")
        # This table would hold every weight, which a recorder with a journal must not.
        self._weights: dict[Any, Any] | None = None if journal else {}
        self._lineage = Lineage(pipeline, self._read, listeners, journal, every_pass)
        self._tracker = Tracker(self._lineage, first[0])
        for listener in listeners:
            if isinstance(listener, PassListener):
                listener.attach(self._tracker)

    def __enter__(self: T) -> T:
        if self._state != "new":
            raise FxvizError("This recorder has been used. Call fxviz.record() for a new one.")
        self._state = "open"
        self._tracker.open()
        if self._first[1] is not None:
            self.step(*self._first)
        self._lineage.is_listening = True
        for listener in self._listeners:
            with listener.reporting():
                self._listening.enter_context(listener.listening())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._state = "closed"
        self._tracker.close()
        self._listening.close()
        with guarded(self._pipeline.warnings, "stages"):
            name = f"failed with {kind.__name__}" if kind else "after"
            self._pipeline = self._tracker.with_edits(name)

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
        if self._state != "open":
            raise FxvizError("step() works only inside `with fxviz.record(...) as rec:`.")
        if not isinstance(name, str):
            raise FxvizError('A step\'s name comes first, and is a string: rec.step("name", gm).')
        if source is None:
            source = self._tracker.watched
        if source is None:
            raise FxvizError(f"Nothing is being watched. Pass a graph: rec.step({name!r}, gm).")
        self._tracker.step(name, source)

    def wrap(self, passes: Any) -> Any:
        """Make passes take a step after they run.

        Args:
            passes: A pass or its class, a list of passes, a dict of those by method, a
                PassManager, or Inductor's PatternMatcherPass.

        Returns:
            Wrappers that behave as the passes do, or a copy of the manager.

        Raises:
            FxvizError: For something that is not a pass.

        Example:
            ```python
            for each in rec.wrap([fuse, tidy]):
                each(gm)
            ```
        """
        return wrap_passes(passes, self._run_wrapped)

    def _run_wrapped(
        self, function: Any, method: str | None, graph: Any, call: Callable[[], Any]
    ) -> Any:
        def drops() -> bool:
            return any(listener.drops_unmodified() for listener in self._listeners)

        what = Pass.of(function)._replace(always=True, is_wrapped=True, method=method)
        if not self._lineage.every_pass:
            what = what._replace(kind="opaque")
        return self._tracker.run(what, call, graph, lambda done: graph_after(done, graph, drops))

    def _read(self, source: Any, earlier: Graph | None) -> Contents:
        stage = self._reader(source, replace(self._request, earlier=earlier))
        for graph in stage.graphs:
            if graph.snapshot:
                graph.snapshot.take_checksums(self._weights)
        return stage

    def _contents(self, known: object) -> tuple[object, Contents | None]:
        """Return a mark of the progress so far, and new contents unless the mark is `known`."""
        pipeline = self._pipeline
        if self._state == "open":
            with guarded(pipeline.warnings, "stages"):
                pipeline = self._tracker.with_edits("after")
        events = [(each.event_count, len(each.warnings)) for each in self._listeners]
        mark = (pipeline, len(pipeline.graphs), len(pipeline.warnings), events, self._tracker.runs)
        if mark == known:
            return mark, None
        # A Document owns its graphs, so it gets copies while a later step may still use ours.
        contents = pipeline if self._state == "closed" else copy_contents(pipeline)
        for listener in self._listeners:
            with listener.reporting():
                contents = listener.extend(contents)
        warnings = [text for each in self._listeners for text in each.warnings]
        warnings = [*contents.warnings, *self._lineage.hook_warnings, *warnings]
        return mark, Contents(contents.graphs, contents.changes, warnings, contents.outline)
