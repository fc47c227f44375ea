"""Records `torch.compile` from the records that `TORCH_TRACE` would write, and their live graphs.

A compile is put together only when the recording ends. So a journal gets the trace's records as
they come, and the stages of Inductor's passes, which torch does not log. After a crash, `replay`
reads them as it would a `TORCH_TRACE` log.
"""

from __future__ import annotations

import contextlib
import json
import logging
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from ..model.contents import Contents, subset
from ..model.errors import unless_moved
from ..model.outline import MadeBy, Section
from ..model.parts import Frame, Scope
from ..model.released import Releaser
from ..recording import patched
from ..recording.journal import Journal, ListenerEntry, Running, packed, unpacked
from ..recording.listener import Listener
from ..recording.patching import after_call, around_call, on_log
from . import compat, records
from .builder import TraceBuilder
from .compiles import CompileAttempt, InductorPass, LiveContext, LoggedGraph
from .kernels.scheduling import SchedulerWatcher
from .live.caches import compiling_again, with_provenance
from .live.capture import Capture, read_module
from .live.inductor import PassWatcher

_RECORD, _STEP = "trace record", "compile step"
_COMPILING = MadeBy("torch.compile")
# A compile whose graphs hold more weights than this, as frozen ones do, is kept as text.
_MOST_BYTES = 2**20


class RunningCompile(LiveContext):
    """Answers questions about the compile that is running in this thread."""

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


def _is_from_a_pass(metadata: dict[str, Any]) -> bool:
    """Return whether a record comes from an export or a pass, which the tracker records."""
    if "dynamo_output_graph" in metadata:
        return bool(sys.modules["torch"].compiler.is_exporting())
    # A pass may try a graph in an interpreter, and go on from its error.
    is_error = metadata.get("artifact", {}).get("name") == "fx_interpreter_error"
    return is_error and "frame_id" not in metadata


def _is_more_than_export(compile: CompileAttempt) -> bool:
    """Return whether a compile holds more than the graphs that any export logs."""
    is_lowered = any("_grad" in graph.kind for graph in compile.graphs)
    return compile.id != "-" or compile.diagnostics.failed or is_lowered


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
        self._journal.write(ListenerEntry(_RECORD, metadata, data))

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
        """Write the new stages, and the pass that is about to run. None says that one has ended."""
        for step in logged.steps[self._written.get(logged, 0) :]:
            step.graph.made_by, step.graph.seconds = step.made_by, step.seconds
            self._journal.write(
                ListenerEntry(_STEP, str(self._numbers[logged]), packed(step.graph))
            )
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
            if logged.schedule:
                logged.schedule.code = None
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


class TraceListener(Listener):
    provides = "graphs of torch.compile"

    def __init__(
        self, provenance: bool, passes: bool, journal: Journal | None, recompiles: bool = True
    ) -> None:
        """Without `recompiles`, it is left to the caller to get past torch's caches."""
        super().__init__()
        self._provenance, self._recompiles = provenance, recompiles and (provenance or passes)
        # The graph that Dynamo has logged, and is about to give to a backend.
        self._captured: LoggedGraph | None = None
        self._builder = TraceBuilder()
        self._knows_files = False
        # A recorder of passes has its own stages of an export.
        self._capture = Capture(exports=not passes)
        self._passes = PassWatcher(self) if passes else None
        self._scheduler = SchedulerWatcher(self)
        self._builder.event_reader.context = RunningCompile()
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
        if logged.call and not self._journal:  # A journal's stages are never run.
            self._captured = logged
        if "post_grad" in logged.kind:
            logged.schedule = self._scheduler.begin()
        if self._passes:
            self._passes.follow(logged, module)

    def _backend(self, call: Callable[[], Any], output: Any, module: Any, inputs: Any) -> None:
        logged, self._captured = self._captured, None
        if logged and logged.call:
            from .live.backends import BackendCall

            logged.backend_call = BackendCall.watch(call, module, logged.call)

    def _on_record(self, record: logging.LogRecord) -> None:
        metadata = vars(record)["metadata"]
        if "chromium_event" in metadata:  # Most records are, and none is used.
            return
        if "frame_id" in metadata and compat.is_in_plain_export():
            metadata = compat.without_compile_id(metadata)
        if self._passes and _is_from_a_pass(metadata):
            return
        with self.reporting():
            self.event_count += 1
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
        mark = self._builder.export_began()
        try:
            call()
        except Exception:
            self.event_count += 1
            self._builder.export_failed(mark)
        else:
            self._builder.export_ended(mark)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        self._knows_files = False
        with contextlib.ExitStack() as stack:
            if self._provenance:
                with unless_moved("turn on Inductor's maps of nodes"):
                    stack.enter_context(with_provenance(self))
            if self._recompiles:
                stack.enter_context(compiling_again(self))
            if self._passes:
                stack.enter_context(self._passes.listening())
            stack.enter_context(self._scheduler.listening())
            stack.callback(self._capture.forget)
            stack.enter_context(after_call(patched.PRINT_GRAPH, self, self._capture.printed))
            stack.enter_context(around_call(patched.EXPORT, self, self._export))
            stack.enter_context(around_call(patched.BACKEND, self, self._backend))
            stack.enter_context(on_log(compat.TRACE_LOGGER, self._on_record))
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


def replay(contents: Contents, entries: Sequence[ListenerEntry]) -> Contents:
    """Add the compiles that a journal holds to the stages that it holds."""
    builder = TraceBuilder()
    graphs: list[LoggedGraph] = []
    builder.on_graph = lambda compile, logged, text: graphs.append(logged)
    for entry in entries:
        if entry.kind == _RECORD:
            builder.add(json.loads(entry.text), None if entry.data is None else entry.data.decode())
        elif entry.kind == _STEP and entry.data:
            graph = unpacked(entry.data)
            assert graph.made_by is not None
            graphs[int(entry.text)].steps.append(InductorPass(graph, graph.made_by, graph.seconds))
    return with_compiles(contents, builder)


def with_compiles(contents: Contents, builder: TraceBuilder) -> Contents:
    """Put the compiles that were recorded after a recorder's own stages."""
    trace = builder.contents(lambda compile: not contents.graphs or _is_more_than_export(compile))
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
