"""A manifest with its chunks, and the bytes that hold them in a file or a widget.

The bytes are a signature, the length of the header as four little-endian bytes, the header as
JSON, and then the chunks. A chunk is zlib-compressed JSON, named by a hash of its text.
"""

from __future__ import annotations

import hashlib
import zlib
from typing import Any, TypeVar

import msgspec

from ..errors import FxvizError
from ..limits import check_limit, limit
from ..privacy import without_home
from . import SIGNATURE
from .wire import FORMAT, Header, Manifest

T = TypeVar("T")


class Chunks(dict[str, bytes]):
    expanded = 0

    def put(self, record: Any) -> str:
        text = without_home(to_json(record))
        key = hashlib.sha256(text).hexdigest()[:16]
        if key not in self:
            self[key] = zlib.compress(text, 4)
        return key

    def take(self, key: str, kind: type[T]) -> T:
        stream = zlib.decompressobj()
        text = stream.decompress(self[key], max(limit("BYTES") - self.expanded, 0) + 1)
        self.expanded += len(text)
        check_limit("BYTES", self.expanded, "it expands to")
        if not stream.eof:
            raise ValueError("a chunk is cut short")
        return msgspec.json.decode(text, type=kind)


class Archive(msgspec.Struct):
    manifest: Manifest
    chunks: Chunks

    def to_bytes(self) -> bytes:
        sizes = [(key, len(chunk)) for key, chunk in self.chunks.items()]
        header = without_home(to_json(Header(self.manifest, sizes)))
        length = len(header).to_bytes(4, "little")
        return b"".join([SIGNATURE, length, header, *self.chunks.values()])

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Archive:
        """Raises ValueError for damage, which the caller reports along with its own findings."""
        start = len(SIGNATURE) + 4
        end = start + int.from_bytes(data[start - 4 : start], "little")
        version = msgspec.json.decode(data[start:end], type=_AnyHeader).manifest.format
        if version > FORMAT:
            raise FxvizError(
                f"{name} has format version {version}, and this fxviz reads up to {FORMAT}. "
                "Upgrade fxviz to open it."
            )
        header = msgspec.json.decode(data[start:end], type=Header)
        chunks = Chunks()
        for key, size in header.chunks:
            chunks[key] = data[end : end + size]
            end += size
        if end > len(data):
            raise ValueError(f"its last {end - len(data):,} bytes are missing")
        return cls(header.manifest, chunks)


class _AnyManifest(msgspec.Struct):
    format: int


class _AnyHeader(msgspec.Struct):
    manifest: _AnyManifest


def to_json(record: Any) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 reaches Python with lone surrogates, which JSON lacks.
        import json

        text = json.dumps(msgspec.to_builtins(record), ensure_ascii=False)
        return text.encode(errors="replace")
