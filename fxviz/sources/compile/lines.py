"""A log's bytes in blocks of whole lines, whatever its compression, encoding and line ends."""

from __future__ import annotations

import codecs
import gzip
import math
from collections.abc import Iterator
from io import BufferedReader

from ...schema.errors import FxvizError
from ...schema.limits import check_limit
from ...schema.text import as_utf8

_BLOCK = 2**18


def blocks(file: BufferedReader, limit: float = math.inf) -> Iterator[bytes]:
    """Blocks in which a newline stands before each line, up to about `limit` bytes.

    What could be read of a damaged gzip is given before its error is raised.
    """
    pending, size = [b"\n"], 0
    try:
        for data in _utf8(file):
            whole, newline, rest = data.rpartition(b"\n")
            if newline:
                yield _unix(b"".join([*pending, whole]))
                pending, size = [newline], 0
            pending.append(rest)
            check_limit("BYTES", size := size + len(rest), "it has a line of")
            limit -= len(data)
            if limit <= 0:
                break
    except FxvizError:
        raise
    except Exception:
        yield from _last(pending)
        raise
    yield from _last(pending)


def _last(pending: list[bytes]) -> Iterator[bytes]:
    if any(pending[1:]):
        yield _unix(b"".join(pending))


def _unix(block: bytes) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").removesuffix(b"\r")
    # Logs that were joined with `cat` have a BOM at the start of each.
    return block.replace(b"\n" + codecs.BOM_UTF8, b"\n") if b"\xef" in block else block


def _utf8(file: BufferedReader) -> Iterator[bytes]:
    stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    # `read` would drop what it had unpacked when it met the end of a truncated gzip.
    bare_returns = None
    for text in as_utf8(iter(lambda: stream.read1(_BLOCK), b""), stream.peek(4)[:4]):
        # In a log that has newlines, a lone return is a progress bar's, and ends no line.
        if bare_returns is None and (b"\n" in text or b"\r" in text[:-1]):
            bare_returns = b"\n" not in text
        yield text.replace(b"\r", b"\n") if bare_returns else text
