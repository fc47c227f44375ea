"""Reads ExecuTorch's files in place: ranges of bytes, and a FlatBuffer's tables without `flatc`."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Blob:
    """A range of bytes in a file or in memory, which is read only on demand."""

    source: Path | bytes
    start: int
    size: int
    backend: str = ""

    @classmethod
    def of(cls, path: Path) -> Blob:
        return cls(path, 0, path.stat().st_size)

    def part(self, offset: int, size: int) -> Blob:
        if offset + size > self.size:
            raise ValueError("a segment ends past the end of the file")
        return Blob(self.source, self.start + offset, size)

    def is_program(self) -> bool:
        return bool(re.fullmatch(rb"ET\d\d", self.read(4, 4)))

    def written_ns(self) -> int:
        """Tell when its file was last written. It is 0 for a file that is gone, and for memory."""
        source = self.source
        return source.stat().st_mtime_ns if isinstance(source, Path) and source.exists() else 0

    def __len__(self) -> int:
        return self.size

    def read(self, offset: int, size: int) -> bytes:
        start, size = self.start + offset, max(min(size, self.size - offset), 0)
        if isinstance(self.source, bytes):
            return self.source[start : start + size]
        with self.source.open("rb") as file:
            file.seek(start)
            return file.read(size)


class FlatTable:
    """One table, whose fields go by their place in the schema.

    `field` gives where a field is stored, and `target` where it points. An absent one gives 0.
    """

    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at = data, at
        self.fields = at - self._read("i", at)

    def _read(self, kind: str, at: int) -> Any:
        if at < 0:
            raise ValueError
        return struct.unpack_from(f"<{kind}", self.data, at)[0]

    def field(self, index: int) -> int:
        slot = 4 + 2 * index
        offset = self._read("H", self.fields + slot) if slot < self._read("H", self.fields) else 0
        return offset and self.at + offset

    def target(self, index: int) -> int:
        at = self.field(index)
        return at and at + self._read("I", at)

    def _vector(self, index: int, size: int) -> tuple[int, int]:
        at = self.target(index)
        count = at and self._read("I", at)
        if at + 4 + count * size > len(self.data):
            raise ValueError
        return at + 4, count

    def number(self, index: int, kind: str, default: Any) -> Any:
        return self._read(kind, at) if (at := self.field(index)) else default

    def table(self, index: int) -> FlatTable | None:
        return FlatTable(self.data, at) if (at := self.target(index)) else None

    def tables(self, index: int) -> Iterator[FlatTable]:
        start, count = self._vector(index, 4)
        for at in range(start, start + 4 * count, 4):
            yield FlatTable(self.data, at + self._read("I", at))

    def text(self, index: int) -> str:
        start, count = self._vector(index, 1)
        return self.data[start : start + count].decode(errors="replace")

    def longs(self, index: int) -> tuple[int, ...]:
        start, count = self._vector(index, 8)
        return struct.unpack_from(f"<{count}q", self.data, start)
