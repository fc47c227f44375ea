"""The reader of trace logs, the listener for live compiles, and the check of two ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..model.change import Change
from ..model.contents import Contents
from ..model.request import Request
from ..readers import System
from ..readers.reader import File, Reader
from ..recording.journal import Heard
from ..recording.listener import Listener


class TraceLog(Reader):
    def takes(self, source: Any) -> bool:
        if not isinstance(source, File):
            return False
        from ..readers.printed.folders import debug_folders
        from .logs import is_trace

        path = source.path
        if not path.is_dir():
            return is_trace(path)
        # TORCH_COMPILE_DEBUG may write a log too, which says more than its other files.
        return not debug_folders(path) or any(map(is_trace, path.glob("tlparse/*")))

    def read(self, source: File, request: Request) -> Contents:
        from .logs import read_trace

        return read_trace(source.path)


class CompileSystem(System):
    def listeners(self, request: Request, has_source: bool) -> Sequence[Listener]:
        # While anyone listens, torch prints every graph that it traces, which slows passes down.
        if has_source:
            return ()
        from .listener import TraceListener

        provenance, passes = request.option("provenance"), request.options.get("passes")
        return [TraceListener(bool(provenance), bool(passes), request.options.get("journal"))]

    def replay(self, contents: Contents, heard: Sequence[Heard]) -> Contents:
        from .journaling import replayed
        from .listener import with_compiles

        return with_compiles(contents, replayed(heard))

    def add_profile(self, contents: Contents, profile: Any, graph: Any) -> None:
        from .kernels.times import add_profile

        add_profile(contents, profile, graph)

    def check(self, change: Change) -> list[str]:
        from .collectives import first_difference

        warning = first_difference(change.before, change.after)
        return [warning] if warning else []


SYSTEM = CompileSystem(TraceLog())
