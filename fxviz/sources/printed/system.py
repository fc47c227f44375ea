"""The reader of text that holds printed graphs."""

from __future__ import annotations

from typing import Any

from ...schema.contents import Contents
from ...schema.reading import File, Reader
from ...schema.request import Request
from .. import System

_SNIFFED_BYTES = 2**26


class PrintedFile(Reader):
    def takes(self, source: Any) -> bool:
        is_text = isinstance(source, File) and not source.members
        return is_text and "def forward(" in source.text(_SNIFFED_BYTES)

    def read(self, source: File, request: Request) -> Contents:
        from .pasted import read_pasted

        return read_pasted(source.text(), source.name)


SYSTEM = System(PrintedFile())
