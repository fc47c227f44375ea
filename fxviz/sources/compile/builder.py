"""Sorts decoded records into compiles."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ...schema.contents import Contents
from ...schema.outline import Event
from . import events, records
from .assemble import assemble
from .compiles import Compile, Logged, Payloads
from .records import items, number, place, text
from .stages import input_names

_MAPS_NODES = re.compile(r'"(?:preToPost|postToPre)":\s*\{\s*"')
_KEY = re.compile(r'"key": "(\w+)"')
_INFERENCE = "aot_inference_graph"
_OPENERS = ("dynamo_start", "recompile_reasons")


class TraceBuilder:
    """Collects trace records, from a log or from a handler on the logger `torch.__trace`."""

    def __init__(self) -> None:
        self._compiles: list[Compile] = []
        self._latest: dict[tuple[int | None, str], Compile] = {}
        self._strings: dict[tuple[int | None, int | None], str] = {}
        self._payloads = Payloads()
        # A listener sets these, to add what only the running process knows.
        self.on_start: Callable[[Compile], None] = lambda compile: None
        self.on_graph: Callable[[Compile, Logged, str], None] = lambda compile, graph, text: None

    def next_log(self) -> None:
        """What follows is from another process, which counts compiles and strings from 0."""
        self._latest.clear()
        self._strings.clear()

    def add(self, metadata: dict[str, Any], payload: str | None, *, cut: bool = False) -> None:
        """Takes one record. `cut` says that the end of its payload may be missing."""
        kind, body = records.identify(metadata)
        if kind in records.KEYED and payload:
            self._keyed(metadata, payload)
        if kind == "str":
            match body:
                case [str(string), int(index)]:
                    self._strings[number(metadata, "rank"), index] = records.printable(string)
        elif kind == "dynamo_start":
            self._start(compile := self._compile(metadata, kind), items(body, "stack"))
            self.on_start(compile)
        elif kind in records.METRICS:
            if number(metadata, "frame_id") is not None or text(body, "fail_type"):
                events.add_metrics(self._compile(metadata, kind), body)
        elif kind in records.HITS:
            self._compile(metadata, kind).hits.add(kind)
        elif not payload:
            return
        elif kind in records.CODE or kind == records.MAPS:
            self._lowered(self._compile(metadata, kind), kind, payload)
        elif records.is_graph(kind, payload):
            compile = self._compile(metadata, kind)
            graph = Logged(kind, self._payloads.pack(payload), input_names(kind, payload), cut)
            compile.graphs.append(graph)
            # An old log's cache hit has code, but no post-grad graph for it.
            compile.lowering = graph if "post_grad" in kind or kind == _INFERENCE else None
            self.on_graph(compile, graph, payload)
        elif kind in records.WITH_PAYLOAD:
            self._compile(metadata, kind).events.append(events.read(kind, payload))

    def contents(self) -> Contents:
        """All that was added so far, as new graphs. Text is parsed when it is first used."""
        return assemble(self._compiles)

    def _compile(self, metadata: dict[str, Any], kind: str) -> Compile:
        rank, id = number(metadata, "rank"), _compile_id(metadata)
        attempt = number(metadata, "attempt") or 0
        compile = self._latest.get((rank, id))
        if compile is None or (kind in _OPENERS and (compile.started or compile.graphs)):
            compile = Compile(rank, id, attempt)
        elif attempt > compile.attempt:
            earlier = compile
            compile = Compile(
                rank, id, attempt, True, earlier.title, earlier.where, earlier=earlier
            )
            reason = f"Dynamo gave up this attempt, and started again as {compile.path[-1]}."
            earlier.events.append(Event("abandoned", reason))
        else:
            # Backward is compiled as attempt 0, whichever attempt made its forward.
            return compile
        self._latest[rank, id] = compile
        self._compiles.append(compile)
        return compile

    def _start(self, compile: Compile, stack: list[Any]) -> None:
        compile.started = True
        if stack:
            frame, index = stack[-1], number(stack[-1], "filename")
            file = self._strings.get((compile.rank, index)) or self._strings.get((None, index))
            compile.title = text(frame, "name")
            compile.where = place(file or text(frame, "filename"), number(frame, "line"))

    def _keyed(self, metadata: dict[str, Any], payload: str) -> None:
        """The cache's record follows the code of the graph that it is about."""
        compile = self._latest.get((number(metadata, "rank"), _compile_id(metadata)))
        graph, key = compile and compile.lowering, _KEY.search(payload, 0, records.PROBE)
        if graph and key and not graph.cache_key:
            graph.cache_key = key[1]

    def _lowered(self, compile: Compile, kind: str, payload: str) -> None:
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
