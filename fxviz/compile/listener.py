"""Listens to the records that `TORCH_TRACE` would have written, and reads their graphs live."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from ..model.contents import Contents, subset
from ..model.outline import Section
from ..model.parts import Frame, Scope
from ..model.released import Releaser
from ..recording.journal import Journal
from ..recording.listener import Listener
from ..recording.logs import tap
from ..recording.patching import overhear, surround
from . import compat
from .builder import TraceBuilder
from .compiles import CompileAttempt, LiveContext, LoggedGraph
from .journaling import TraceJournal
from .kernels.scheduling import SchedulerWatcher
from .live.caches import compiling_again, with_provenance
from .live.capture import Capture
from .live.inductor import PassWatcher


class LiveWitness(LiveContext):
    def caller(self) -> list[Frame]:
        stack = [(frame.f_code, line) for frame, line in traceback.walk_stack(None)]
        return [Frame(code.co_filename, line, code.co_name, "") for code, line in stack[::-1]]

    def running(self) -> str:
        return str(getattr(compat.node_being_faked(), "name", ""))

    def error(self) -> tuple[str, list[Frame]]:
        error = sys.exc_info()[1]
        if error is None:
            return "", []
        stack = traceback.extract_tb(error.__traceback__)
        frames = [Frame(f.filename, f.lineno or 0, f.name, f.line or "") for f in stack]
        return f"{type(error).__name__}: {error}", frames

    def partial_graph(self) -> LoggedGraph | None:
        error = sys.exc_info()[1]
        traced = compat.graph_being_traced(error) if error else None
        if traced is None or not any(node.op.startswith("call_") for node in traced.nodes):
            return None
        from .live.capture import read_module

        graph = read_module(traced, None)
        graph.snapshot = None  # It has no end, and so cannot be run.
        for node in graph.walk():
            node.scope = _unwrapped(node.scope)
        return LoggedGraph("partial_graph", zlib.compress(b""), "", False, live=graph)


def _unwrapped(scope: Scope | None) -> Scope | None:
    if scope is None or scope.path == compat.EXPORT_ROOT:
        return None
    path = scope.path.removeprefix(f"{compat.EXPORT_ROOT}.")
    return replace(scope, parent=_unwrapped(scope.parent), path=path)


NOTHING_COMPILED = (
    "Nothing was compiled or recorded. A function that is already compiled logs nothing: call "
    "torch.compiler.reset() first. To watch passes, give record() or rec.step() a graph."
)
_CACHED = "A cache hid some stages of compile {}. To get them, use record(provenance=True)."


def _is_a_passes_own(metadata: dict[str, Any]) -> bool:
    """Whether a record tells of an export or a pass, which has its own stage if it mattered."""
    if "dynamo_output_graph" in metadata:
        return bool(sys.modules["torch"].compiler.is_exporting())
    # A pass may try a graph in an interpreter, and go on from its error.
    is_error = metadata.get("artifact", {}).get("name") == "fx_interpreter_error"
    return is_error and "frame_id" not in metadata


def _adds(compile: CompileAttempt) -> bool:
    """Whether it holds what a recorder's own stages do not. Exports log graphs too."""
    is_lowered = any("_grad" in graph.kind for graph in compile.graphs)
    return compile.id != "-" or compile.diagnostics.failed or is_lowered


class TraceListener(Listener):
    gives = "graphs of torch.compile"

    def __init__(self, provenance: bool, passes: bool, journal: Journal | None) -> None:
        super().__init__()
        self._provenance = provenance
        self._builder = TraceBuilder()
        self._knows_files = False
        # A recorder of passes has its own stages of an export.
        self._capture = Capture(exports=not passes)
        self._passes = PassWatcher(self) if passes else None
        self._scheduler = SchedulerWatcher(self)
        self._builder.event_reader.context = LiveWitness()
        self._builder.on_start, self._builder.on_graph = self._start, self._read
        self._journal = journal and TraceJournal(journal)
        if self._journal and self._passes:
            self._passes.on_pass = self._journal.on_pass

    def _start(self, compile: CompileAttempt) -> None:
        if self._journal:
            self._journal.begin(compile)
        self._capture.name(compile)

    def _read(self, compile: CompileAttempt, logged: LoggedGraph, text: str) -> None:
        if self._journal:
            self._journal.add_graph(compile, logged)
        module = self._capture.read(compile, logged, text)
        if "post_grad" in logged.kind:
            logged.schedule = self._scheduler.begin()
        if self._passes:
            self._passes.follow(logged, module)

    def _hear(self, record: logging.LogRecord) -> None:
        metadata = vars(record)["metadata"]
        if "chromium_event" in metadata:  # Most records are, and none is used.
            return
        if "frame_id" in metadata and compat.is_in_plain_export():
            metadata = compat.without_compile_id(metadata)
        if self._passes and _is_a_passes_own(metadata):
            return
        with self.reporting():
            self.heard += 1
            # Not before now: torch's idle handler takes itself off the logger as it gets a
            # process's first record, and the next handler then misses that record.
            if not self._knows_files:
                self._knows_files = True
                for text, index in compat.interned_strings().items():
                    self._add({"str": [text, index]}, None)
            self._add(metadata, vars(record)["payload"])

    def _add(self, metadata: dict[str, Any], payload: str | None) -> None:
        # Through JSON, so that a live record is just what a file would hold.
        text = json.dumps(metadata)
        if self._journal:
            self._journal.add_record(text, payload)
        self._builder.add(json.loads(text), payload)
        if self._journal and self._journal.end_if_last(metadata):
            self._capture.forget()
            self._scheduler.begin()

    def release(self, release: Releaser) -> None:
        self._capture.forget()

    def _export(self, call: Callable[[], Any], /, *args: Any, **kwargs: Any) -> None:
        heard = self._builder.export_began()
        try:
            call()
        except Exception:
            self.heard += 1
            self._builder.export_failed(heard)
        else:
            self._builder.export_ended(heard)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        self._knows_files = False
        with contextlib.ExitStack() as stack:
            if self._provenance:
                stack.enter_context(with_provenance(self))
            if self._provenance or self._passes:
                stack.enter_context(compiling_again(self))
            if self._passes:
                stack.enter_context(self._passes.listening())
            stack.enter_context(self._scheduler.listening())
            stack.callback(self._capture.forget)
            stack.enter_context(overhear(compat.PRINT, self, self._capture.printed))
            stack.enter_context(surround(compat.EXPORT, self, self._export))
            stack.enter_context(tap(compat.TRACE_LOGGER, self._hear, as_it_is=True))
            yield

    def extend(self, contents: Contents) -> Contents:
        return with_compiles(contents, self._builder)


def _paths_with(kind: str, trace: Contents) -> list[tuple[str, ...]]:
    """List the paths of the compiles that have an event of some kind."""
    return [
        section.path
        for section in trace.outline
        if any(event.kind == kind for each in section.accounts for event in each.events)
    ]


def with_compiles(contents: Contents, builder: TraceBuilder) -> Contents:
    """Put the compiles that were heard after a recorder's own stages."""
    trace = builder.contents(lambda compile: not contents.graphs or _adds(compile))
    hits = _paths_with("cache hit", trace)
    if hits:
        trace.warnings.append(_CACHED.format(", ".join(map(" ".join, hits))))
    if contents.graphs:  # Exporting and lowering log graphs too, outside any compile.
        compiled = {graph.path for graph in trace.graphs if graph.made_by}
        compiled |= set(_paths_with("failure", trace))
        trace = subset(trace, lambda path: path[-1] != "-" or path in compiled)
        if not trace.graphs:
            return contents
    warnings = contents.warnings + trace.warnings
    if not trace.graphs:
        accounts = (each for section in trace.outline for each in section.accounts)
        events = (event for each in accounts for event in each.events if event.kind != "failure")
        warnings += [f"{event.kind}: {event.text}" for event in events] or [NOTHING_COMPILED]
    outline = [Section(path, "Passes") for path in {g.path: 0 for g in contents.graphs}]
    changes = contents.changes + trace.changes
    return Contents(contents.graphs + trace.graphs, changes, warnings, outline + trace.outline)
