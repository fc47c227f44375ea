"""The readers of text that holds printed graphs, and of a `TORCH_COMPILE_DEBUG` folder."""

from __future__ import annotations

from typing import Any

from ...model.contents import Contents
from ...model.request import Request
from .. import System
from ..reader import File, Reader

_SNIFFED_BYTES = 2**26
# Each form has one of these, even if its first lines are lost.
_MARKS = (
    *("def forward(", "torch.ops.", ");  ", ']" = ', "users="),
    *("placeholder  ", "call_function ", "call_module ", "call_method "),
)


class PrintedFile(Reader):
    def takes(self, source: Any) -> bool:
        if not isinstance(source, File) or source.members:
            return False
        text = source.text(_SNIFFED_BYTES)
        return any(mark in text for mark in _MARKS)

    def read(self, source: File, request: Request) -> Contents:
        from .pasted import read_pasted

        return read_pasted(source.text(), source.name)


class DebugFolder(Reader):
    def takes(self, source: Any) -> bool:
        if not isinstance(source, File) or not source.path.is_dir():
            return False
        from .folders import debug_folders

        return bool(debug_folders(source.path))

    def read(self, source: File, request: Request) -> Contents:
        from .folders import read_debug_folder

        return read_debug_folder(source.path)


SYSTEM = System(PrintedFile(), DebugFolder())
