"""Cuts a log into records, and decodes only those that matter.

A record is a line with a glog prefix and JSON, then payload lines that start with a tab. The log
is split at the lines that have no tab, so Python never loops over the lines of a payload.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..model.errors import check_limit
from ..model.privacy import public
from . import records
from .builder import TraceBuilder

HEADER = re.compile(rb'[A-Z]\d{4} \d\d:\d\d:\d\d[.\d]* +\d+ [^\n]{1,1000}?:\d+\] (?=\{ ?")')
_UNTABBED = re.compile(rb"\n(?!\t)")
_KIND = re.compile(rb'\{"(\w+)": \{(?:"name": "([^"\\]+)")?')
# torch's own `[rank0]:`, and what torchrun and srun put before every line.
_PREFIX = re.compile(rb"(?:\[[A-Za-z_]*\d{1,9}\]: ?| *\d{1,9}: )+")
_RANK = re.compile(rb"\[rank(\d{1,9})\]")
_LIKE_A_RECORD = re.compile(rb'"has_payload"|"frame_id"|\] \{"')
_SELDOM_READ = records.VALUES | records.WITH_STACK
# Looking the limit up for each small record would slow the scan.
_NEVER_TOO_LARGE = 2**16


@dataclass
class _OpenRecord:
    line: int
    json: bytes
    kind: str
    rank: int | None
    payload: list[bytes] = field(default_factory=list)
    md5: Any = None
    size: int = 0

    def extend(self, lines: bytes) -> None:
        """Append payload lines, each of which starts with a newline and a tab."""
        data = lines.replace(b"\n\t", b"\n")[0 if self.payload else 1 :]
        self.md5 = self.md5 or hashlib.md5(usedforsecurity=False)
        self.md5.update(data)
        self.payload.append(data)
        self.size += len(data)
        if self.size > _NEVER_TOO_LARGE:
            check_limit("BYTES", self.size, "it has a record of")

    @property
    def whole(self) -> bool:
        """Whether the payload so far matches the record's checksum."""
        if b'"has_payload"' not in self.json:
            return True
        return self.md5 is not None and self.md5.hexdigest().encode() in self.json


class Scanner:
    """Feeds the records of one log to a builder."""

    def __init__(
        self,
        builder: TraceBuilder,
        warn: Callable[[int, str], None],
        kinds: Counter[str],
        rank: int | None,
    ) -> None:
        self.line = 0
        self._builder, self._warn, self._kinds, self._rank = builder, warn, kinds, rank
        # By prefix, since the lines of several ranks may alternate in one file.
        self._open: dict[bytes, _OpenRecord] = {}
        self._prefix = b""
        self._last_foreign = -1

    def feed(self, block: bytes) -> None:
        carried, *runs = _UNTABBED.split(block)
        self._payload(carried)
        for run in runs:
            self.line += 1
            end = run.find(b"\n")
            head, tabbed = (run, b"") if end < 0 else (run[:end], run[end:])
            self._untabbed(head, bool(tabbed))
            self._payload(tabbed)

    def finish(self) -> None:
        for prefix in list(self._open):
            self._close(prefix, last=True)

    def _payload(self, lines: bytes) -> None:
        self.line += lines.count(b"\n")
        if lines and (record := self._open.get(self._prefix)):
            self._extend(record, lines)

    def _extend(self, record: _OpenRecord, lines: bytes) -> None:
        if record.kind in records.KEYED and len(record.payload) < 2:
            record.payload.append(lines[: records.PROBE])
        if record.kind in records.WITHOUT_PAYLOAD:
            return
        record.extend(lines if record.kind in records.WITH_PAYLOAD else self._probe(record, lines))

    def _probe(self, record: _OpenRecord, lines: bytes) -> bytes:
        """Return the lines, or drop a record of an unknown kind once it proves to be no graph."""
        if record.kind and record.size < records.PROBE <= record.size + len(lines) // 2:
            start = b"".join([*record.payload, lines[: 2 * records.PROBE].replace(b"\n\t", b"\n")])
            if not records.is_graph(record.kind, start.decode(errors="replace").lstrip("\n")):
                del self._open[self._prefix]
                return b""
        return lines

    def _untabbed(self, head: bytes, continues: bool) -> None:
        found = _PREFIX.match(head)
        prefix, rest = (found[0].rstrip(), head[found.end() :]) if found else (b"", head)
        if rest.startswith(b"\t"):
            self._prefix = _owner(prefix)
            if record := self._open.get(self._prefix):
                self._extend(record, b"\n" + rest)
        elif header := HEADER.search(rest):
            self._prefix = _owner(prefix)
            self._close(self._prefix)
            self._start(rest[header.end() :].rstrip(), _RANK.search(prefix))
        elif _LIKE_A_RECORD.search(rest):
            self._prefix = _owner(prefix)
            self._close(self._prefix)
            self._warn(self.line, public("a damaged record was skipped"))
        else:
            record = self._open.get(self._prefix)
            if record and record.whole:
                self._close(self._prefix)
            elif record and not rest and continues:
                # An editor took the tab from an empty line of the payload.
                self._extend(record, b"\n\t")
            if rest.strip():
                if self._last_foreign != self.line - 1:
                    self._warn(self.line, public("text that is no part of the trace was skipped"))
                self._last_foreign = self.line

    def _start(self, data: bytes, rank: re.Match[bytes] | None) -> None:
        kind = ""
        if found := _KIND.match(data):
            kind = found[1].decode()
            if kind in records.NAMED:
                kind = (found[2] or b"").decode(errors="replace")
        if kind:
            self._kinds[kind] += 1
        wanted = not kind or kind in records.WITH_PAYLOAD or kind in records.WITHOUT_PAYLOAD
        if not data.endswith(b"}"):
            self._warn(self.line, public(f"a damaged {kind or 'trace'} record was skipped"))
        elif kind in _SELDOM_READ and not self._awaits(kind, data):
            return
        elif wanted or (kind not in records.NEVER_GRAPHS and b'"has_payload"' in data):
            known = int(rank[1]) if rank else self._rank
            self._open[self._prefix] = _OpenRecord(self.line, data, kind, known)

    def _awaits(self, kind: str, data: bytes) -> bool:
        """Tell whether to decode one of the many records of symbols and guards."""
        is_value = kind in records.VALUES and self._builder.awaits(kind)
        return is_value or records.PLAIN_EXPORT.encode() in data

    def _close(self, prefix: bytes, last: bool = False) -> None:
        record = self._open.pop(prefix, None)
        if record is None:
            return
        kind, payload = record.kind, b"".join(record.payload).decode(errors="replace")
        if kind and kind not in records.WITHOUT_PAYLOAD and not _keeps(kind, payload):
            return
        try:
            metadata = json.loads(record.json.decode(errors="replace"))
        except (ValueError, RecursionError):
            self._warn(record.line, public(f"a damaged {kind or 'trace'} record was skipped"))
            return
        if not kind:
            kind = records.identify(metadata)[0]
            self._kinds[kind] += 1
        # Some logs say rank 0 in every record, and give the rank only in the file's name.
        if not records.number(metadata, "rank") and record.rank is not None:
            metadata["rank"] = record.rank
        # An exported program's graph is whole if its signature follows.
        last = last and "\nGraph signature:" not in payload
        problem = ""
        if kind in records.GRAPHS and not payload:
            problem = f"{kind} has lost its text"
        elif records.text(metadata, "has_payload") and not record.whole and _keeps(kind, payload):
            problem = f"the text of {kind} does not match its checksum"
            problem += ", and the log ends in it, so it may be cut short" if last else ""
        if problem:
            self._warn(record.line, public(problem))
        self._builder.add(metadata, payload or None, cut=last and bool(problem))


def _keeps(kind: str, payload: str) -> bool:
    return kind in records.WITH_PAYLOAD or records.is_graph(kind, payload)


def _owner(prefix: bytes) -> bytes:
    """Return the outermost prefix. A launcher prefixes every line, torch only a record's first."""
    return prefix[: prefix.find(b":") + 1]
