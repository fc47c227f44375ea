"""The reader of the logs that `TORCH_TRACE` writes."""

from __future__ import annotations

from typing import Any

from ..model.contents import Contents
from ..model.request import Request
from ..readers.reader import File, Reader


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
