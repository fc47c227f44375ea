"""A manifest with its chunks, and the bytes that hold them in a file or a widget.

The bytes are a signature, the length of the header as four little-endian bytes, the header as
JSON, and then the chunks. A chunk is zlib-compressed JSON, named by a hash of its text.
"""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from ..model.errors import FxvizError, check_limit, limit
from ..model.masking import masked
from ..model.privacy import Sentence, public_part, with_public_forms
from . import SIGNATURE
from .wire import FORMAT, Header, Manifest, Wording

T = TypeVar("T")


class Chunks(dict[str, bytes]):
    """Compressed records by their keys. With `source=False`, private text is left out."""

    def __init__(self, chunks: Mapping[str, bytes] | None = None, source: bool = True) -> None:
        super().__init__(chunks or {})
        self.source, self.expanded = source, 0
        # The public form of each sentence in them, as `Wording` has it.
        self.forms: dict[str, str] = {}

    def shared(self, record: T) -> T:
        return record if self.source else public_part(record)

    def put(self, record: Any) -> str:
        text = to_json(self.shared(record), self.forms)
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
        return with_public_forms(msgspec.json.decode(text, type=kind), self.forms)


class Archive(msgspec.Struct):
    manifest: Manifest
    chunks: Chunks

    def to_bytes(self) -> bytes:
        chunks, forms = Chunks(self.chunks), dict(self.chunks.forms)
        to_json(self.manifest, forms)
        wording = chunks.put(Wording(forms)) if forms else None
        sizes = [(key, len(chunk)) for key, chunk in chunks.items()]
        header = to_json(Header(self.manifest, sizes, wording))
        length = len(header).to_bytes(4, "little")
        return b"".join([SIGNATURE, length, header, *chunks.values()])

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Archive:
        """Split a file into its manifest and chunks. Raise ValueError if it is damaged."""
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
        if header.wording:
            chunks.forms = chunks.take(header.wording, Wording).forms
        return cls(with_public_forms(header.manifest, chunks.forms), chunks)


class _AnyManifest(msgspec.Struct):
    format: int


class _AnyHeader(msgspec.Struct):
    manifest: _AnyManifest


def to_json(record: Any, forms: dict[str, str] | None = None) -> bytes:
    """Write a record as it is stored. `forms` gains the public form of each sentence in it."""

    def plain(text: Any) -> str:
        if not isinstance(text, Sentence):
            raise TypeError(f"A {type(text).__name__} cannot be saved.")
        if forms is not None:
            forms[str(text)] = "" if text.public == text else text.public
        return str(text)

    return masked(raw_json(record, plain))


def raw_json(record: Any, plain: Callable[[Any], str] = str) -> bytes:
    """Write JSON without masking it, for a part of a record that `to_json` masks later."""
    try:
        return msgspec.json.encode(record, enc_hook=plain)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 reaches Python with lone surrogates, which JSON lacks.
        import json

        text = json.dumps(msgspec.to_builtins(record, enc_hook=plain), ensure_ascii=False)
        return text.encode(errors="replace")
