"""Watches a graph while passes run, and keeps a stage for each step."""

from __future__ import annotations

from collections.abc import Sequence
from types import TracebackType
from typing import Any, TypeVar

from ..readers import read
from ..readers.request import Request
from ..schema.change import Change
from ..schema.contents import Contents
from ..schema.errors import FxvizError, one_line
from ..schema.graph import Graph
from .hooks import HookListener
from .match import compose, match
from .rewrites import Move
from .stages import Pipeline

T = TypeVar("T", bound="Recording")


class Recording:
    def __init__(self, source: Any, name: str, request: Request) -> None:
        self._pipeline = Pipeline()
        self._hooks = HookListener()
        self._request = request
        self._watched: Any = None
        self._first = (name, source)
        self._state = "new"

    def __enter__(self: T) -> T:
        if self._state != "new":
            raise FxvizError("This recorder has been used. Call fxviz.record() for a new one.")
        self._state = "open"
        name, source = self._first
        if source is not None:
            self.step(name, source)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._state = "closed"
        self._hooks.detach()
        try:
            self._pipeline = self._with_unsaved(f"failed with {kind.__name__}" if kind else "after")
        except Exception as ours:
            if error is None:
                raise
            self._pipeline.warnings.append(f"The last graph could not be read: {one_line(ours)}")

    def step(self, name: str, source: Any = None) -> None:
        """Keep the watched graph as a stage. A new `source` is watched from here on."""
        if self._state != "open":
            raise FxvizError("step() works only inside `with fxviz.record(...) as rec:`.")
        if not isinstance(name, str):
            raise FxvizError('A step\'s name comes first, and is a string: rec.step("name", gm).')
        source = self._watched if source is None else source
        if source is None:
            raise FxvizError(f"Nothing is being watched. Pass a graph: rec.step({name!r}, gm).")
        stage = read(source, self._request)
        moves = self._hooks.take()
        self._pipeline.add(name, stage, lambda old, new: self._link(old, new, source, moves))
        self._watched = source
        self._hooks.detach()
        for graph in stage.graphs:
            for level in graph.snapshot.levels.values() if graph.snapshot else ():
                if level.owner is not None:
                    self._hooks.attach(level.owner)

    def _link(self, old: Graph, new: Graph, source: Any, moves: Sequence[Move]) -> Change:
        # A pass may edit the watched graph and then return a copy, whose chains name the edits.
        if source is not self._watched and moves and not _same_graph(old, new):
            edited = [g for g in read(self._watched, self._request).graphs if _same_graph(old, g)]
            if edited:
                return compose(match(old, edited[0], moves), match(edited[0], new))
        return match(old, new, moves)

    def _with_unsaved(self, name: str) -> Pipeline:
        """The stages so far, and one more if the watched graph has changed since the last."""
        if self._watched is None or not any(g.snapshot for g in self._pipeline.latest):
            return self._pipeline
        longer, moves = self._pipeline.copy(), self._hooks.peek()
        longer.add(name, read(self._watched, self._request), lambda a, b: match(a, b, moves))
        fresh = longer.changes[len(self._pipeline.changes) :]
        changed = any(link.kind != "kept" for change in fresh for link in change.links)
        return longer if changed else self._pipeline

    def _contents(self) -> Contents:
        pipeline = self._with_unsaved("after") if self._state == "open" else self._pipeline
        if not pipeline.graphs:
            raise FxvizError(
                "Nothing was recorded. Use `with fxviz.record(gm) as rec:`, or pass a graph to "
                "rec.step(name, gm)."
            )
        return pipeline


def _same_graph(first: Graph, second: Graph) -> bool:
    if not first.snapshot or not second.snapshot:
        return False
    return first.snapshot.levels[""].source is second.snapshot.levels[""].source
