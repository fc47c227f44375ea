"""Splits text into its classes and their statements, without parsing any Python."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ...schema.parts import Frame

COLOURS = re.compile(r"\x1b\[[\d;]*m")
_HEAD = 8192
_CODE_LENGTH = 300
# A log puts the name of the module's file before `class`.
_CLASS = re.compile(r"(?:^|\s)class ([^(]{0,200})\((?:torch\.)?nn\.Module\):$")
_TITLE = re.compile(r"===== (.{1,200}) =====")
_FILE = re.compile(r"File: (.{1,1000}?):(\d{1,9})(?: in (.{1,300}?))?, code:(.*)")
_STATEMENT = re.compile(r'\w+(: "[^"]*")? = .*= None$|\w+: "[^"]*" = |return [(\[]')


@dataclass
class Listing:
    """One printed module."""

    name: str
    indent: int
    # The heading that a log printed above it.
    title: str = ""
    definition: str = ""
    body_indent: int = 0
    statements: list[tuple[str, list[Frame]]] = field(default_factory=list)
    returned: bool = False
    children: dict[str, Listing] = field(default_factory=dict)
    # The lines after an outermost module, where an ExportedProgram prints its signature.
    trailer: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def looks_like_graph(text: str) -> bool:
    """Whether the text starts as `print_readable()` starts: a class that opens with `forward`."""
    stripped = (line.strip() for line in _lines(text[:_HEAD]))
    lines = [line for line in stripped if line and line[0] != "#" and line != "ExportedProgram:"]
    return len(lines) > 1 and bool(_CLASS.search(lines[0])) and lines[1].startswith("def forward(")


def _lines(text: str) -> list[str]:
    # splitlines() would also split at characters that a quoted line of source may hold.
    return COLOURS.sub("", text).removeprefix("\ufeff").split("\n")


def find_listings(text: str) -> list[Listing]:
    """The outermost modules that have a `forward`, in order."""
    splitter = _Splitter()
    for line in _lines(text):
        if stripped := line.strip():
            splitter.add(stripped, len(line) - len(line.lstrip()))
    splitter.close()
    return [listing for listing in splitter.roots if listing.definition]


class _Splitter:
    def __init__(self) -> None:
        self.roots: list[Listing] = []
        self.stack: list[Listing] = []
        # The module whose `forward` has begun and has not yet returned.
        self.open: Listing | None = None
        self.source: list[Frame] = []
        self.title = ""
        # The lines so far of a `def` or `return` that has one item on each line.
        self.pending: list[str] = []
        self.in_meta = False
        self.interrupted = False

    def add(self, line: str, indent: int) -> None:
        if line[0] == "#":
            self._comment(line)
        elif line.endswith("Module):") and (match := _CLASS.search(line)):
            self._class(match[1], indent)
        elif line.startswith("def forward("):
            self._define(line, indent)
        elif self.open is None or line.startswith(("```", "~~~")):
            self._foreign(line)
        elif self.pending:
            self.pending.append(line)
            if line[0] in ")]":
                self._flush()
        elif self.in_meta or line == '"""':
            # FX_GRAPH_SHOW_META prints each node's meta as a string above it.
            self.in_meta ^= line.endswith('"""')
        elif indent < self.open.body_indent and not _STATEMENT.match(line):
            self.open.skipped.append(line)
            self._heading(line)
        elif line.startswith(("return ", "return(")) or line == "return":
            self.pending = [line]
            if line[-1] not in "([":
                self._flush()
        elif line != "pass":
            self.open.statements.append((line, self.source))

    def close(self) -> None:
        self._flush()
        self.open, self.source, self.in_meta = None, [], False

    def _flush(self) -> None:
        text, self.pending = "\n".join(self.pending), []
        if self.open is None or not text:
            return
        if text.startswith("def"):
            self.open.definition = text
        else:
            self.open.statements.append((text, []))
            self.open.returned = True
            self.open = None

    def _comment(self, line: str) -> None:
        if match := _FILE.search(line):
            file, number, function, code = match.groups("")
            self.source = [Frame(file, int(number), function, code.strip()[:_CODE_LENGTH])]
        elif "No stacktrace found" in line:
            self.source = []

    def _heading(self, line: str) -> None:
        if match := _TITLE.search(line):
            self.title = match[1].strip()

    def _foreign(self, line: str) -> None:
        self.close()
        self._heading(line)
        self.interrupted = True
        if self.roots:
            self.roots[-1].trailer.append(line)

    def _class(self, name: str, indent: int) -> None:
        self.close()
        while self.stack and not self._holds(self.stack[-1], name, indent):
            self.stack.pop()
        listing = Listing(name, indent)
        if self.stack:
            self.stack[-1].children[name] = listing
        else:
            listing.title, self.title = self.title, ""
            self.roots.append(listing)
        self.stack.append(listing)
        self.interrupted = False

    def _holds(self, outer: Listing, name: str, indent: int) -> bool:
        if indent <= outer.indent:
            return False
        # After prose, a deeper class is as likely another paste as a part of this one.
        return not self.interrupted or any(f"self.{name}" in text for text, _ in outer.statements)

    def _define(self, line: str, indent: int) -> None:
        self.close()
        if not self.stack or self.stack[-1].definition or indent < self.stack[-1].indent:
            self.stack.clear()
            self._class("", indent - 1)
        self.open = self.stack[-1]
        self.open.body_indent = indent + 1
        self.interrupted = False
        self.pending = [line]
        if not line.endswith("("):
            self._flush()
