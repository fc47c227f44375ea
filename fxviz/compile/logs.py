"""Finds `TORCH_TRACE` logs, plain or gzipped, and reads them block by block."""

from __future__ import annotations

import codecs
import gzip
import math
import re
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

import webencodings

from ..model.contents import Contents
from ..model.errors import FxvizError, check_limit, one_line
from ..model.privacy import public
from .builder import TraceBuilder
from .scan import HEADER, Scanner

_BLOCK = 2**18


def blocks(file: BufferedReader, limit: float = math.inf) -> Iterator[bytes]:
    """Yield blocks of whole lines, up to about `limit` bytes. A newline precedes each line.

    The readable part of a damaged gzip file is yielded before its error is raised.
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
    decoded, _ = webencodings.iter_decode(iter(lambda: stream.read1(_BLOCK), b""), "utf-8")
    bare_returns = None
    for text in map(str.encode, decoded):
        # In a log that has newlines, a lone return is a progress bar's, and ends no line.
        if bare_returns is None and (b"\n" in text or b"\r" in text[:-1]):
            bare_returns = b"\n" not in text
        yield text.replace(b"\r", b"\n") if bare_returns else text


_UNREADABLE = (OSError, EOFError, zlib.error)
_SNIFFED_BYTES = 2**22
_MOST_WARNINGS = 20
_QUIET_SECONDS = 1.0


def is_trace(path: Path) -> bool:
    """Return whether a path is a file with a trace record in its first few megabytes."""
    with suppress(*_UNREADABLE, FxvizError):
        if path.is_file():
            with path.open("rb") as file:
                seen = 0
                for block in blocks(file, limit=_SNIFFED_BYTES):
                    # An archive that stores a log is not itself one.
                    if not seen and (block[1:5] == b"PK\3\4" or block[258:263] == b"ustar"):
                        return False
                    if b'] {"' in block and HEADER.search(block):
                        return True
                    seen += len(block)
    return False


def read_trace(path: Path) -> Contents:
    """Read a log, or all the logs in a folder, without parsing their graphs yet."""
    folder = path.is_dir()
    logs = _logs_in(path) if folder else [path]
    builder, warnings = TraceBuilder(), _Warnings()
    kinds: Counter[str] = Counter()
    try:
        with closing(_Progress(path.name, sum(log.stat().st_size for log in logs))) as progress:
            for log in logs:
                name = log.relative_to(path).as_posix() if folder else log.name
                # Records from before `init_process_group` have no rank, but their file has.
                rank = re.search(r"rank_?(\d+)", log.name) if folder else None
                warn = partial(warnings.add, name)
                builder.next_log()
                scanner = Scanner(builder, warn, kinds, int(rank[1]) if rank else None)
                with log.open("rb") as file:
                    start = progress.done
                    try:
                        for block in blocks(file):
                            scanner.feed(block)
                            progress.update(start + file.tell())
                    except _UNREADABLE as error:
                        warn(
                            scanner.line,
                            public("the rest cannot be read (") + one_line(error) + public(")"),
                        )
                scanner.finish()
    except FxvizError as error:
        raise FxvizError(f"{path} is refused: {error}") from None
    except OSError as error:
        raise FxvizError(f"{path} cannot be read: {one_line(error)}") from error
    contents = builder.contents()
    if not contents.graphs:
        contents.warnings = warnings.all()
        raise FxvizError(_no_graphs_error(path, kinds, contents))
    contents.warnings += warnings.all()
    return contents


def _logs_in(folder: Path) -> list[Path]:
    def naturally(path: Path) -> list[Any]:
        parts = re.split(r"([0-9]+)", str(path))
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    # Launchers give each rank or host a folder of its own.
    for pattern in ("*", "*/*"):
        if logs := sorted(filter(is_trace, folder.glob(pattern)), key=naturally):
            return logs
    raise FxvizError(
        f"{folder} holds no TORCH_TRACE log. Run the program with TORCH_TRACE={folder} to get one."
    )


def _no_graphs_error(path: Path, kinds: Counter[str], contents: Contents) -> str:
    held = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(12))
    held += f" and {len(kinds) - 12} more kinds" if len(kinds) > 12 else ""
    lines = [
        f"{path.name} holds no graphs. "
        + (f"Its records: {held}." if held else "It has no records.")
    ]
    verbs = {"failure": "failed", "graph break": "broke", "no graph": "made none"}
    reasons = [
        f"{' '.join(section.path)} {summary.title} {verbs[event.kind]}: {event.text}"
        + (f"\n  at {event.where}: {event.code}".removesuffix(": ") if event.where else "")
        for section in contents.outline
        for summary in section.accounts
        for event in [e for e in summary.events if e.kind in verbs][:1]
    ]
    lines += reasons[:5] or ["A graph is logged when a torch.compile function is first called."]
    return "\n".join([*lines, *contents.warnings[:3]])


class _Warnings:
    """Keeps the first few warnings of each kind, so that a common one cannot hide a rare one."""

    def __init__(self) -> None:
        self._kept: list[str] = []
        self._counts: Counter[str] = Counter()

    def add(self, file: str, line: int, text: str) -> None:
        self._counts[text] += 1
        if self._counts[text] <= 5 and len(self._kept) < _MOST_WARNINGS:
            self._kept.append(file + public(f", line {line}: ") + text + public("."))

    def all(self) -> list[str]:
        more = self._counts.total() - len(self._kept)
        return self._kept + (
            [public(f"{more:,} more problems in the log are not listed.")] if more else []
        )


class _Progress:
    """A progress bar on stderr, which appears only if reading takes more than a second."""

    def __init__(self, name: str, total: int) -> None:
        self.done = 0
        self._name, self._total = name, total
        self._due = time.monotonic() + _QUIET_SECONDS
        self._bar: Any = None

    def update(self, done: int) -> None:
        self.done = done
        if self._bar is None and time.monotonic() >= self._due:
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            console = Console(stderr=True)
            hidden = not (console.is_terminal or console.is_jupyter)
            self._bar = Progress(console=console, transient=True, disable=hidden)
            self._task = self._bar.add_task(f"Reading {escape(self._name)}", total=self._total)
            self._bar.start()
        if self._bar is not None:
            self._bar.update(self._task, completed=done)

    def close(self) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()
