"""The reader of trace logs, the listener for live compiles, and the check of two ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...recording.listener import Listener
from ...schema.change import Change
from ...schema.contents import Contents
from ...schema.reading import File, Reader
from ...schema.request import Request
from .. import System


class TraceLog(Reader):
    def takes(self, source: Any) -> bool:
        if not isinstance(source, File):
            return False
        from .logs import is_trace

        return source.path.is_dir() or is_trace(source.path)

    def read(self, source: File, request: Request) -> Contents:
        from .logs import read_trace

        return read_trace(source.path)


class Compile(System):
    def listeners(self, request: Request, has_source: bool) -> Sequence[Listener]:
        # While anyone listens, torch prints every graph that it traces, which slows passes down.
        if has_source:
            return ()
        from .listener import TraceListener

        provenance, passes = request.option("provenance"), request.options.get("passes")
        return [TraceListener(bool(provenance), bool(passes))]

    def check(self, change: Change) -> list[str]:
        from .collectives import first_difference

        warning = first_difference(change.before, change.after)
        return [warning] if warning else []


SYSTEM = Compile(TraceLog())
