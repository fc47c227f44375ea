"""Keeps compiles in a recorder's journal, and stops holding their models once they have ended.

A compile is put together only when the recording ends. So the journal gets the trace's records as
they come, and the stages of Inductor's passes, which torch does not log. After a crash they are
read as a `TORCH_TRACE` log would be.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ..model.outline import MadeBy
from ..recording.journal import Heard, Journal, Running, packed, unpacked
from . import records
from .builder import TraceBuilder
from .compiles import CompileAttempt, InductorPass, LoggedGraph

_RECORD, _STEP = "trace record", "compile step"
_COMPILING = MadeBy("torch.compile")
# A compile whose graphs hold more weights than this, as frozen ones do, is kept as text.
_MOST_BYTES = 2**20


class TraceJournal:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # The place of each graph among all that were logged, and how many of its steps are written.
        self._numbers: dict[LoggedGraph, int] = {}
        self._written: dict[LoggedGraph, int] = {}
        self._running = Running()
        self._held: list[LoggedGraph] = []

    def add_record(self, metadata: str, payload: str | None) -> None:
        data = None if payload is None else payload.encode(errors="replace")
        self._journal.write(Heard(_RECORD, metadata, data))

    def add_graph(self, compile: CompileAttempt, logged: LoggedGraph) -> None:
        self._numbers[logged] = len(self._numbers)
        self._held.append(logged)
        self.begin(compile)

    def begin(self, compile: CompileAttempt) -> None:
        # Nothing says when the work outside any compile ends.
        self._running = Running(None if compile.id == "-" else _COMPILING, path=compile.path)
        if self._running.made_by:
            self._journal.write(self._running)

    def on_pass(self, logged: LoggedGraph, made_by: MadeBy | None) -> None:
        """A pass is about to run on this graph or, with None, has ended."""
        for step in logged.steps[self._written.get(logged, 0) :]:
            step.graph.made_by, step.graph.seconds = step.made_by, step.seconds
            self._journal.write(Heard(_STEP, str(self._numbers[logged]), packed(step.graph)))
        self._written[logged] = len(logged.steps)
        path = self._running.path
        self._journal.write(Running(made_by, path=path) if made_by else self._running)

    def end_if_last(self, metadata: dict[str, Any]) -> bool:
        """Release what a compile holds, if this is the record that ends one."""
        if records.METRICS.isdisjoint(metadata):
            return False
        if self._running.made_by:
            self._running = Running()
            self._journal.write(self._running)
        has_weights = any(_weight_bytes(logged) > _MOST_BYTES for logged in self._held)
        for logged in self._held:
            if has_weights:
                _keep_as_text(logged)
            elif logged.call:
                logged.call.release()
        self._held.clear()
        return True


def _weight_bytes(logged: LoggedGraph) -> int:
    from ..fx.snapshot import snapshot_of

    held = snapshot_of(logged.live).weights.values() if logged.live and logged.live.snapshot else ()
    tensors = (weight.tensor for each in held for weight in each)
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def _keep_as_text(logged: LoggedGraph) -> None:
    logged.live = logged.call = logged.schedule = None
    for step in logged.steps:
        step.graph, step.moves, step.firings = unpacked(packed(step.graph)), [], []


def replayed(heard: Sequence[Heard]) -> TraceBuilder:
    builder = TraceBuilder()
    graphs: list[LoggedGraph] = []
    builder.on_graph = lambda compile, logged, text: graphs.append(logged)
    for entry in heard:
        if entry.kind == _RECORD:
            builder.add(json.loads(entry.text), None if entry.data is None else entry.data.decode())
        elif entry.kind == _STEP and entry.data:
            graph = unpacked(entry.data)
            assert graph.made_by is not None
            graphs[int(entry.text)].steps.append(InductorPass(graph, graph.made_by, graph.seconds))
    return builder
