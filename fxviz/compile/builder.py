"""Groups decoded trace records by the compile that they belong to."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ..model.contents import Contents
from ..model.frames import innermost_frame, place_of
from ..model.parts import Frame
from ..model.privacy import public
from . import locations, records
from .assemble import assemble
from .compiles import CompileAttempt, LoggedGraph, NodeEvent, Payloads, Record
from .locations import entry_of
from .reasons.reading import EventReader
from .records import items, number, text
from .stages import input_names

_EVENT_KINDS = records.UNSOUND | records.PARTIAL | records.METRICS | {records.SPECIALISATION}
_DRAFT_KINDS = records.UNSOUND | {"exported_program"}


def is_another_call(compile: CompileAttempt, kind: str, entry: list[Frame]) -> bool:
    """Return whether a record with no compile id starts a new export or trace after `compile`.

    `entry` is the stack of the call that logged the record.
    """
    diagnostics = compile.diagnostics
    if not diagnostics.events and kind not in _EVENT_KINDS:
        return False
    if any(graph.kind == "exported_program" for graph in compile.graphs):
        return True
    if diagnostics.failed:
        # A tracer inside another logs its partial graph, and then the outer one does.
        return kind not in records.PARTIAL or entry != diagnostics.entry or not diagnostics.nested
    if entry and diagnostics.entry:
        return entry != diagnostics.entry
    # The records of `draft_export` do not hold the whole stack.
    return (
        kind in _DRAFT_KINDS
        and bool(diagnostics.entry)
        and "draft" not in diagnostics.entry[-1].function
    )


def is_library_attempt(stack: list[Frame]) -> bool:
    """Return whether a library started this tracer or interpreter.

    Passes try one and catch its error, so that error is no failure of the user's call.
    """
    entry = [frame.file.replace("\\", "/") for frame in entry_of(stack)[-2:]]
    return len(entry) == 2 and "-packages/" in entry[0] and "torch/fx/" in entry[1]


_MAPS_NODES = re.compile(r'"(?:preToPost|postToPre)":\s*\{\s*"')
_KEY = re.compile(r'"key": "(\w+)"')
_EXPORT_KINDS = _DRAFT_KINDS | records.PARTIAL
_GUARDS = "dynamo_cpp_guards_str"
_EXPORT_ID = "export_id"
_INFERENCE = "aot_inference_graph"
_OPENERS = ("dynamo_start", "recompile_reasons")


class TraceBuilder:
    """Collects trace records, from a log or from a handler on the logger `torch.__trace`."""

    def __init__(self) -> None:
        self._compiles: list[CompileAttempt] = []
        self._latest: dict[tuple[int | None, str], CompileAttempt] = {}
        self._strings: dict[tuple[int | None, int | None], str] = {}
        # The compile id of each rank's latest plain export, and its stack if a record had that.
        self._exports: dict[int | None, tuple[str, list[Any]]] = {}
        self._payloads = Payloads()
        self.event_reader = EventReader(
            self._payloads.pack,
            lambda rank, id: self._latest.get((rank, id)),
            self._strings.values(),
        )
        # A listener sets these, to add what only the running process knows.
        self.on_start: Callable[[CompileAttempt], None] = lambda compile: None
        self.on_graph: Callable[[CompileAttempt, LoggedGraph, str], None] = lambda *_: None

    def next_log(self) -> None:
        """Start reading another process's log, which numbers its compiles and strings from 0."""
        self._latest.clear()
        self._strings.clear()
        self._exports.clear()

    def add(self, metadata: dict[str, Any], payload: str | None, *, cut: bool = False) -> None:
        """Add one record. `cut` says that the end of its payload may be missing."""
        kind, body = records.identify(metadata)
        if kind in _EXPORT_KINDS or kind in records.WITH_STACK or kind == records.SPECIALISATION:
            metadata = self._without_export_id(metadata, kind, items(body, "stack"))
        if kind in records.KEYED and payload:
            self._keyed(metadata, payload)
        if kind == "str":
            match body:
                case [str(string), int(index)]:
                    self._strings[number(metadata, "rank"), index] = records.printable(string)
        elif kind == "dynamo_start":
            self._start(compile := self._compile(metadata, kind), items(body, "stack"))
            self.on_start(compile)
        elif kind in records.REASONS:
            self._explain(metadata, kind, body, payload or "")
        elif not payload:
            return
        elif kind in records.CODE or kind == records.MAPS:
            self._lowered(self._compile(metadata, kind), kind, payload)
        elif records.is_graph(kind, payload) and not self._repeats(kind, payload):
            compile = self._compile(metadata, kind)
            graph = LoggedGraph(kind, self._payloads.pack(payload), input_names(kind, payload), cut)
            graph.piece = text(body, "name") if kind == records.PIECE else ""
            compile.graphs.append(graph)
            self.event_reader.read_graph(compile, kind, payload)
            # An old log's cache hit has code, but no post-grad graph for it.
            compile.lowering = graph if "post_grad" in kind or kind == _INFERENCE else None
            self.on_graph(compile, graph, payload)

    def _without_export_id(
        self, metadata: dict[str, Any], kind: str, stack: list[Any]
    ) -> dict[str, Any]:
        """Give a plain export's record the form that it had before torch 2.16 gave it an id."""
        rank, id = number(metadata, "rank"), _compile_id(metadata)
        known = self._latest.get((rank, id))
        # Ids start again after a reset. A finished compile may still have its backward to compile.
        if id == "-" or (known and not (known.diagnostics.finished and not known.has_backward)):
            return metadata
        is_placed = any(text(frame, "name") == records.PLAIN_EXPORT for frame in stack)
        if not is_placed and kind not in _EXPORT_KINDS:
            return metadata
        last, whole = self._exports.get(rank, ("", []))
        own = {key: value for key, value in metadata.items() if key not in records.IDS}
        if last != id:
            if kind == "exported_program":  # It ends an export, whose start a listener has marked.
                return own
            self._latest.pop((rank, "-"), None)
            whole = []
        self._exports[rank] = id, stack if is_placed else whole
        return own | {_EXPORT_ID: id, "stack": self._exports[rank][1]}

    def export_failed(self, start: int) -> None:
        """Record the exception being handled as the export's failure, since torch logs only some.

        `start` is the result of `export_began`.
        """
        logged = [each for each in self._compiles[start:] if each.id == "-"]
        if not logged:
            logged.append(CompileAttempt(None, "-"))
            self._compiles += logged
        if not any(each.diagnostics.failed for each in self._compiles[start:]):
            self.event_reader.fail_with_error(logged[-1])

    def awaits(self, kind: str) -> bool:
        """Return whether a kind of record that is usually skipped is needed now."""
        return kind == _GUARDS or self.event_reader.awaits_values

    def export_began(self) -> int:
        """Separate the next records from earlier exports, and return the number of compiles."""
        self._latest = {key: each for key, each in self._latest.items() if each.id != "-"}
        return len(self._compiles)

    def export_ended(self, start: int) -> None:
        """Drop the failures logged during an export that succeeded, since torch caught them."""
        self._compiles[start:] = [
            each for each in self._compiles[start:] if not each.diagnostics.failed
        ]
        for compile in self._compiles[start:]:
            compile.title = compile.title or "torch.export"

    def contents(self, wanted: Callable[[CompileAttempt], bool] = lambda compile: True) -> Contents:
        """Build new graphs from the records so far. Their text is parsed when it is first used."""
        return assemble(filter(wanted, self._compiles))

    def _repeats(self, kind: str, payload: str) -> bool:
        """Return whether this is the second copy of the program that `draft_export` logs twice."""
        last = self._compiles[-1].graphs[-1:] if self._compiles else []
        return kind == "exported_program" and any(
            graph.text is self._payloads.pack(payload) for graph in last
        )

    def _explain(self, metadata: dict[str, Any], kind: str, body: Any, payload: str) -> None:
        rank, id = number(metadata, "rank"), _compile_id(metadata)
        is_known = (rank, id) in self._latest
        if kind == _GUARDS and is_known:
            compile = self._latest[rank, id]
            compile.title = locations.with_class(compile.title, payload)
        if kind in records.VALUES and not (is_known and self.awaits(kind)):
            return
        if kind in records.METRICS and number(metadata, "frame_id") is None:
            lowered = is_known and self._latest[rank, id].lowering
            if not lowered and not text(body, "fail_type"):
                return
        if kind in records.PARTIAL and is_library_attempt(
            self._frames(rank, items(metadata, "stack"))
        ):
            return
        record = Record(kind, body, payload, partial(self._frames, rank), items(metadata, "stack"))
        self.event_reader.read(self._compile(metadata, kind, body), record)

    def _frames(self, rank: int | None, stack: list[Any]) -> list[Frame]:
        def file(frame: Any) -> str:
            index = number(frame, "filename")
            interned = self._strings.get((rank, index)) or self._strings.get((None, index))
            return interned or text(frame, "filename")

        return [
            Frame(file(frame), number(frame, "line") or 0, text(frame, "name"), text(frame, "loc"))
            for frame in stack
        ]

    def _compile(self, metadata: dict[str, Any], kind: str, body: Any = None) -> CompileAttempt:
        rank, id = number(metadata, "rank"), _compile_id(metadata)
        attempt = number(metadata, "attempt") or 0
        compile = self._latest.get((rank, id))
        entry: list[Frame] = []
        is_export = _EXPORT_ID in metadata
        if id == "-":
            whole = items(body, "stack") if kind == records.SPECIALISATION else []
            entry = entry_of(self._frames(rank, items(metadata, "stack") or whole))
        if (
            compile is None
            or (
                kind in _OPENERS
                and (compile.started or compile.graphs or compile.diagnostics.finished)
            )
            # A strict export has a compile's id, and no record that opens it.
            or (kind == "dynamo_output_graph" and compile.diagnostics.finished)
            or (id == "-" and not is_export and is_another_call(compile, kind, entry))
        ):
            compile = CompileAttempt(rank, id, attempt)
            compile.title = "torch.export" if is_export and not entry else ""
            compile.diagnostics.entry = entry
        elif attempt > compile.attempt:
            earlier = compile
            compile = CompileAttempt(
                rank, id, attempt, True, earlier.title, earlier.where, earlier=earlier
            )
            reason = f"Dynamo gave up this attempt, and started again as {compile.path[-1]}."
            earlier.diagnostics.events.append(NodeEvent("abandoned", public(reason)))
            earlier.later = compile
        else:
            # Backward is compiled as attempt 0, whichever attempt made its forward.
            return compile
        self._latest[rank, id] = compile
        self._compiles.append(compile)
        return compile

    def _start(self, compile: CompileAttempt, stack: list[Any]) -> None:
        compile.started = True
        frames = self._frames(compile.rank, stack[-3:])
        if locations.wraps_forward([frame.function for frame in frames]):
            # The log does not say where that is defined, only where it was called.
            caller = innermost_frame(self._frames(compile.rank, stack[:-1]))
            compile.title, compile.where = "forward", place_of(caller or frames[-1])
        elif frames:
            compile.title = "".join(locations.split_resumed(frames[-1].function))
            compile.where = place_of(frames[-1])

    def _keyed(self, metadata: dict[str, Any], payload: str) -> None:
        """Store a cache record's key on the graph whose code was logged just before it."""
        compile = self._latest.get((number(metadata, "rank"), _compile_id(metadata)))
        graph, key = compile and compile.lowering, _KEY.search(payload, 0, records.PROBE)
        if graph and key and not graph.cache_key:
            graph.cache_key = key[1]

    def _lowered(self, compile: CompileAttempt, kind: str, payload: str) -> None:
        graph = compile.lowering
        if graph is None:
            return
        if kind in graph.code or (kind == records.MAPS and graph.maps):
            # This is for a later graph, which a cache hit left out of the log.
            compile.lowering = None
        elif kind == records.MAPS:
            graph.maps = self._payloads.pack(payload)
            graph.maps_nodes = bool(_MAPS_NODES.search(payload))
        else:
            graph.code[kind] = self._payloads.pack(payload)


def _compile_id(metadata: dict[str, Any]) -> str:
    autograd, frame = number(metadata, "compiled_autograd_id"), number(metadata, "frame_id")
    parts = [] if autograd is None else [f"!{autograd}"]
    if frame is not None:
        count = number(metadata, "frame_compile_id")
        parts += [str(frame), "-" if count is None else str(count)]
    return "/".join(parts) or "-"
