"""Listens to the records that `TORCH_TRACE` would have written to a file."""

from __future__ import annotations

import contextlib
import json
import logging
from collections.abc import Iterator

from ...recording.listener import Listener
from ...recording.logs import tap
from ...schema.contents import Contents
from ...schema.outline import Section
from ...schema.subsets import subset
from .builder import TraceBuilder
from .compat import TRACE_LOGGER, interned_strings, with_provenance

NOTHING_COMPILED = (
    "Nothing was compiled or recorded. A function that is already compiled logs nothing: call "
    "torch.compiler.reset() first. To watch passes, give record() or rec.step() a graph."
)
_CACHED = (
    "A cache hid some stages of compile {}. To get them, set "
    "torch.compiler.config.force_disable_caches = True and call torch.compiler.reset()."
)


class TraceListener(Listener):
    gives = "graphs of torch.compile"

    def __init__(self, provenance: bool) -> None:
        super().__init__()
        self._provenance = provenance
        self._builder = TraceBuilder()

    def _hear(self, record: logging.LogRecord) -> None:
        # Through JSON, so that a live record is just what a file would hold.
        with self.reporting():
            metadata = json.loads(json.dumps(vars(record)["metadata"]))
            self._builder.add(metadata, vars(record)["payload"])
            self.heard += 1

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        for text, index in interned_strings().items():
            self._builder.add({"str": [text, index]}, None)
        provenance = with_provenance() if self._provenance else contextlib.nullcontext()
        with provenance, tap(TRACE_LOGGER, self._hear, as_it_is=True):
            yield

    def extend(self, contents: Contents) -> Contents:
        trace = self._builder.contents()
        hits = [s.path for s in trace.outline if any(e.kind == "cache hit" for e in s.events)]
        if hits:
            trace.warnings.append(_CACHED.format(", ".join(map(" ".join, hits))))
        if contents.graphs:  # Exporting and lowering log graphs too, outside any compile.
            trace = subset(trace, lambda path: path[-1] != "-")
            if not trace.graphs:
                return contents
        warnings = contents.warnings + trace.warnings
        if not trace.graphs:
            events = (event for section in trace.outline for event in section.events)
            warnings += [f"{event.kind}: {event.text}" for event in events] or [NOTHING_COMPILED]
        outline = [Section(path, "Passes") for path in {g.path: 0 for g in contents.graphs}]
        changes = contents.changes + trace.changes
        return Contents(contents.graphs + trace.graphs, changes, warnings, outline + trace.outline)
