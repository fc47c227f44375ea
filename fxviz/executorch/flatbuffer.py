"""Reads ExecuTorch's files in place: ranges of bytes, and a FlatBuffer's tables without `flatc`."""

from __future__ import annotations

import bisect
import mmap
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from typing import Any


@dataclass(frozen=True)
class Blob:
    """A range of bytes in a file or in memory, which is read only on demand."""

    source: Path | bytes | Pieces
    start: int
    size: int
    backend: str = ""

    @classmethod
    def of(cls, path: Path) -> Blob:
        return cls(path.absolute(), 0, path.stat().st_size)

    def part(self, offset: int, size: int) -> Blob:
        if offset + size > self.size:
            raise ValueError(f"it ends at least {offset + size - self.size:,} bytes too soon")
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
        if isinstance(self.source, Pieces):
            return b"".join(self.source.between(start, start + size))
        with self.source.open("rb") as file:
            file.seek(start)
            return file.read(size)

    def mapped(self) -> memoryview:
        """View its bytes. Of a file, only the pages that are then looked at are loaded."""
        if not isinstance(self.source, Path):
            return memoryview(self.read(0, self.size))
        with self.source.open("rb") as file:
            whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return memoryview(whole)[self.start : self.start + self.size]


class Pieces:
    """Blobs that follow each other, as those of a file do before ExecuTorch writes it."""

    def __init__(self, blobs: Sequence[Blob]) -> None:
        self.blobs, self.starts = blobs, [0, *accumulate(map(len, blobs))]

    def between(self, start: int, end: int) -> Iterator[bytes]:
        index = bisect.bisect(self.starts, start) - 1
        while index < len(self.blobs) and (at := self.starts[index]) < end:
            yield self.blobs[index].read(max(start - at, 0), end - max(start, at))
            index += 1


class FlatTable:
    """One table, whose fields go by their place in the schema.

    `field` gives where a field is stored, and `target` where it points. An absent one gives 0.
    """

    def __init__(self, data: bytes | memoryview, at: int) -> None:
        self.data, self.at = data, at
        start = at - self._read("i", at)
        count = max(self._read("H", start) // 2, 2)
        _, self.size, *self.offsets = struct.unpack_from(f"<{count}H", data, start)

    def _read(self, kind: str, at: int) -> Any:
        if at < 0:
            raise ValueError("an offset points outside it")
        return struct.unpack_from(f"<{kind}", self.data, at)[0]

    def field(self, index: int) -> int:
        offset: int = self.offsets[index] if index < len(self.offsets) else 0
        return offset and self.at + offset

    def target(self, index: int) -> int:
        at = self.field(index)
        return at and at + self._read("I", at)

    def vector(self, index: int, size: int) -> tuple[int, int]:
        """Give the start and the length of a vector whose items have `size` bytes."""
        at = self.target(index)
        count = at and self._read("I", at)
        if at + 4 + count * size > len(self.data):
            raise ValueError("a list ends past its end")
        return at + 4, count

    def number(self, index: int, kind: str, default: Any) -> Any:
        return self._read(kind, at) if (at := self.field(index)) else default

    def table(self, index: int) -> FlatTable | None:
        return FlatTable(self.data, at) if (at := self.target(index)) else None

    def targets(self, index: int) -> list[int]:
        """Give where each item of a vector of tables or of strings is."""
        start = self.target(index) + 4
        return [start + 4 * i + offset for i, offset in enumerate(self.numbers(index, "I"))]

    def tables(self, index: int) -> Iterator[FlatTable]:
        return (FlatTable(self.data, at) for at in self.targets(index))

    def text(self, index: int) -> str:
        return self.text_at(at) if (at := self.target(index)) else ""

    def text_at(self, at: int) -> str:
        return str(self._read(f"{self._read('I', at)}s", at + 4), errors="replace")

    def numbers(self, index: int, kind: str) -> tuple[Any, ...]:
        start, count = self.vector(index, struct.calcsize(kind))
        return struct.unpack_from(f"<{count}{kind}", self.data, start)


class Schema:
    """The tables and unions of one format, by name. The first is the root.

    A table lists its fields in order, as `name:type`, or as `_` for one that is not read. A type is
    a letter of `struct`, which a default may follow after `=`, or `str`, a table, a union, a list
    of these in brackets, or `blob` for bytes that stay where they are. `#` before a type gives
    the bytes that the value takes, in place of the value. A union starts with `|` and lists its
    tables, as `Name=Table` where several have one layout.
    """

    def __init__(self, mark: bytes, **types: str) -> None:
        self.mark, self.root = mark, next(iter(types))
        self.unions = {name: text.split()[1:] for name, text in types.items() if "|" in text}
        self.tables: dict[str, list[tuple[str, str]]] = {}
        for table in types.keys() - self.unions.keys():
            fields = self.tables[table] = []
            for name, _, kind in (each.partition(":") for each in types[table].split()):
                # A union takes two fields, of which the first says which member it holds.
                fields += [("_", "")] * (kind in self.unions) + [(name, kind)]

    def decode(self, blob: Blob, unknown: set[str]) -> Any:
        """Decode a FlatBuffer into objects, each of a class that is named for its table.

        Add to `unknown` whatever it has that this schema lacks.
        """
        decoder = _Decoder(self, blob, unknown)
        root = decoder.record(struct.unpack_from("<I", decoder.data)[0], self.root)
        if decoder.data[4:8] != self.mark or vars(root).get("version"):
            unknown.add(f"what changed after version {self.mark.decode()}")
        return root


@cache
def _record_class(name: str) -> type[SimpleNamespace]:
    return type(name, (SimpleNamespace,), {})


class _Decoder:
    def __init__(self, schema: Schema, blob: Blob, unknown: set[str]) -> None:
        self.schema, self.blob, self.data, self.unknown = schema, blob, blob.mapped(), unknown
        self.bytes_read = 0

    def _count(self, size: int) -> None:
        self.bytes_read += size + -size % 4
        # Lists that point at the same tables can make a small file seem endless.
        if self.bytes_read > 4 * len(self.data):
            raise ValueError("its tables overlap")

    def record(self, at: int, kind: str) -> Any:
        name, _, layout = kind.partition("=")
        table, fields = FlatTable(self.data, at), self.schema.tables[layout or name]
        self._count(max(table.size, len(table.offsets), 4))
        if any(table.offsets[len(fields) :]):
            self.unknown.add(f"a field of {name}")
        values = {key: self._value(table, i, of) for i, (key, of) in enumerate(fields) if of}
        return _record_class(name)(**values)

    def _value(self, table: FlatTable, index: int, kind: str) -> Any:
        if len(kind) == 1 or kind[1] == "=":
            return table.number(index, kind[0], False if kind == "?" else int(kind[2:] or 0))
        if kind[0] == "[":
            return self._list(table, index, kind[1:-1])
        if kind[0] == "#":
            before = self.bytes_read
            return self.bytes_read - before if self._value(table, index, kind[1:]) else 0
        if kind == "blob":
            return self.blob.part(*table.vector(index, 1))
        if not (at := table.target(index)):
            return "" if kind == "str" else None
        if members := self.schema.unions.get(kind):
            if not 0 < (number := table.number(index - 1, "B", 0)) <= len(members):
                self.unknown.add(f"member {number} of {kind}")
                return _record_class("Unknown")()
            kind = members[number - 1]
        return self._item(table, at, kind)

    def _list(self, table: FlatTable, index: int, kind: str) -> list[Any]:
        if not table.field(index):
            return []
        size = struct.calcsize(kind) if len(kind) == 1 else 4
        self._count(4 + size * table.vector(index, size)[1])
        if len(kind) == 1:
            return list(table.numbers(index, kind))
        return [self._item(table, at, kind) for at in table.targets(index)]

    def _item(self, table: FlatTable, at: int, kind: str) -> Any:
        if kind != "str":
            return self.record(at, kind)
        text = table.text_at(at)
        self._count(len(text) + 5)
        return text
