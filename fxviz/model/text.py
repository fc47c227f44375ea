"""The one place where the bytes of a user's text file become text."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterable, Iterator


def decode_text(data: bytes) -> str:
    """UTF-8, or the UTF-16 that PowerShell's `>` writes. A byte order mark is dropped."""
    return data.decode(json.detect_encoding(data), errors="replace")


def as_utf8(blocks: Iterable[bytes], head: bytes) -> Iterator[bytes]:
    """A stream that starts with `head`, for a reader that scans bytes. UTF-8 is passed through."""
    encoding = json.detect_encoding(head)
    if encoding.startswith("utf-8"):
        return iter(blocks)
    return (text.encode() for text in codecs.iterdecode(blocks, encoding, errors="replace"))
