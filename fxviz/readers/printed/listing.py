"""Splits printed code into its classes and their statements, without parsing any Python.

Statements that a formatter wrapped or split are joined again. Lines that are not code, such as
prose or another logger's output, are set aside.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ...model.parts import Frame
from .statements import depth_of, without_comments

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
FENCES = ("```", "~~~")
TITLE = re.compile(r"===== (.{1,200}) =====")
_HEAD = 8192
_CODE_LENGTH = 300
# A log puts the name of the module's file before `class`.
_CLASS = re.compile(r"\bclass ([^(]{0,200})\((?:torch\.)?nn\.Module\):$")
_FILE = re.compile(r"File: (.{1,1000}?):(\d{1,9})(?: in (.{1,300}?))?, code:(.*)")
# Only FX writes a line of this form, so it is a node wherever it appears.
_NODE = re.compile(r'\w+: "(?:\w+[\[(])[^"]*" = |\w+ = .*; +(?:\w+ = )+None$')
_STATEMENT = re.compile(r'\w+(: "[^"]*")? = .*= None$|\w+: "[^"]*" = |return [(\[]')
_START = re.compile(r"""\w+ ?(?:: [^=]*)? = |\w+: ["']|\w+,[\w, ]* = |return\b""")
_IN_PLACE = re.compile(r"\w+(?: [-+*/%&|^@<>]{1,2}= |\[.*\] = )", re.DOTALL)
_ALIAS = re.compile(r"\w+(?: ?: [^;]*?)? = [(\s]*\w+[)\s]*(?:;.*)?")
_FREES = re.compile(r"(?:\(?\s*\w+\s*\)? = )+\(?\s*None\s*\)?")
_PROFILING = re.compile(r"_rf(?:_\w+)?(?: = torch\._C\._profiler\.|\.__e\w+__\()")
_ELISION = re.compile(r"[(\[<]?(?:\.{3,}|…)[^=]*")


class Row(NamedTuple):
    """One node in a form such as `print(graph)`. `annotation`, `args` and `kwargs` are raw text."""

    name: str
    op: str
    target: str
    annotation: str
    args: str
    kwargs: str


@dataclass
class Listing:
    """One printed module. It has a `definition` and `statements` if it is code, or else `rows`."""

    name: str
    indent: int
    # The number of its first line.
    start: int = 0
    # The function that printed it.
    kind: str = "print_readable"
    # The heading that a log printed above it.
    title: str = ""
    definition: str = ""
    body_indent: int = 0
    statements: list[tuple[str, list[Frame]]] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    returned: bool = False
    # Whether the text starts below its inputs, and whether it stops inside its last statement.
    headless: bool = False
    cut: bool = False
    # Whether a dropped part of a statement, such as `x = None`, shows that FX wrote the code.
    generated: bool = False
    # The backend, if this is the contents of a delegate.
    backend: str = ""
    children: dict[str, Listing] = field(default_factory=dict)
    # The lines after an outermost module, such as an ExportedProgram's signature, or `load_args`.
    trailer: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def looks_like_graph(text: str) -> bool:
    """Whether the text starts as `print_readable()` starts: a class that opens with `forward`."""
    stripped = (line.strip() for line in _lines(text[:_HEAD]))
    lines = [line for line in stripped if line and line[0] != "#" and line != "ExportedProgram:"]
    return len(lines) > 1 and bool(_CLASS.search(lines[0])) and lines[1].startswith("def forward(")


def _lines(text: str) -> list[str]:
    # splitlines() would also split at characters that a quoted line of source may hold.
    plain = _COLOURS.sub("", text) if "\x1b" in text else text
    return plain.removeprefix("\ufeff").split("\n")


def find_listings(text: str, fragments: bool = False) -> list[Listing]:
    """Find the outermost modules with a `forward`. With `fragments`, also find loose statements."""
    splitter, lines = _CodeSplitter(fragments), _lines(text)
    for splitter.number, line in enumerate(lines):
        if stripped := line.strip():
            splitter.add(stripped, line.find(stripped[0]))
    last = splitter.open
    if last and last.statements and lines[-1].strip() == last.statements[-1][0]:
        last.cut = ";" not in lines[-1] and not lines[-1].rstrip().endswith((")", "]"))
    splitter.close()
    return [root for root in splitter.roots if root.definition or len(root.statements) > 1]


@lru_cache(maxsize=4096)
def _frame(comment: str) -> Frame | None:
    if match := _FILE.search(comment):
        file, number, function, code = match.groups("")
        return Frame(file, int(number), function, code.strip()[:_CODE_LENGTH])
    return None


class _CodeSplitter:
    def __init__(self, fragments: bool) -> None:
        self.fragments = fragments
        self.number = 0
        self.roots: list[Listing] = []
        self.stack: list[Listing] = []
        # The module whose `forward` has begun and has not yet returned.
        self.open: Listing | None = None
        self.source: list[Frame] = []
        self.title = ""
        # The lines so far of a statement with open brackets, then the bracket depth and its indent.
        self.pending: list[str] = []
        self.depth = self.pending_indent = 0
        self.in_meta = False
        self.interrupted = False
        # Whether the text has lost its indentation, as it does outside a Markdown fence.
        self.flat = False

    def add(self, line: str, indent: int) -> None:
        listing = self.open
        if line[0] == "#":
            self._comment(line)
        elif listing and line.endswith(" = None") and self._is_whole(listing, line, indent):
            listing.statements.append((line, self.source))
        elif line.endswith("Module):") and (match := _CLASS.search(line)):
            self._class(match[1], indent)
        elif line.startswith("def forward("):
            self._define(line, indent)
        elif listing is None or line.startswith(FENCES) or line.endswith("graph():"):
            self._other_line(line, indent)
        elif self.pending:
            self._continue(line, indent)
        elif self.in_meta or line == '"""':
            # FX_GRAPH_SHOW_META prints each node's meta as a string above it.
            self.in_meta ^= line.endswith('"""')
        elif self._is_inside(listing, line, indent):
            self._begin(line, indent)
        else:
            listing.skipped.append(line)
            self._heading(line)

    def close(self) -> None:
        self._flush()
        self.open, self.source, self.in_meta = None, [], False

    def _is_whole(self, listing: Listing, line: str, indent: int) -> bool:
        """Whether a line that ends in `= None` is a complete call as FX wrote it.

        Most lines are.
        """
        is_next = not self.pending and not self.in_meta
        return is_next and indent >= listing.body_indent and ");  " in line

    def _is_inside(self, listing: Listing, line: str, indent: int) -> bool:
        if _ELISION.fullmatch(line):
            return False
        if indent >= listing.body_indent:
            return True
        if not listing.statements and _START.match(line):
            self.flat = True
        is_code = self.flat and (_START.match(line) or _IN_PLACE.match(line))
        return bool(is_code or _STATEMENT.match(line))

    def _begin(self, line: str, indent: int) -> None:
        self.pending, self.pending_indent, self.depth = [line], indent, depth_of(line)
        if self.depth <= 0:
            self._flush()

    def _continue(self, line: str, indent: int) -> None:
        is_def = self.pending[0].startswith("def ")
        # A line that was cut short must not swallow those below it.
        if _NODE.match(line) or (
            line[0] not in ")]}"
            and (indent <= self.pending_indent or (is_def and self.pending[-1][-1] not in "(,"))
            and (line.startswith("return") if is_def else _START.match(line))
        ):
            self._flush()
            self.add(line, indent)
            return
        self.pending.append(line)
        self.depth += depth_of(line)
        if self.depth <= 0:
            self._flush()

    def _flush(self) -> None:
        text, self.pending = "\n".join(self.pending), []
        if self.open is None or not text:
            return
        if text.startswith("def forward("):
            self.open.definition = text
        elif text.startswith(("return ", "return(")) or text == "return":
            self.open.statements.append((text, []))
            self.open.returned = True
            self.open = None
        elif text != "pass" and not _PROFILING.match(text):
            self._statement(self.open, text)

    def _statement(self, listing: Listing, text: str) -> None:
        """Add a statement, rejoining `x += 1;  iadd = x;  x = None` if a formatter split it."""
        if "\n" in text:
            text = without_comments(text).replace("\n", " ")
        if text.endswith(";"):
            text, listing.generated = text.rstrip("; "), True
        last = listing.statements[-1][0] if listing.statements else ""
        if _FREES.fullmatch(text):
            names = set(re.findall(r"\w+", text)) - {"None"}
            listing.generated |= names <= set(re.findall(r"\w+", last))
        elif ";" not in last and _IN_PLACE.match(last) and _ALIAS.fullmatch(text):
            listing.statements[-1] = (f"{last};  {text}", listing.statements[-1][1])
        elif text:
            listing.statements.append((text, self.source))

    def _comment(self, line: str) -> None:
        if frame := _frame(line):
            self.source = [frame]
        elif "No stacktrace found" in line:
            self.source = []

    def _heading(self, line: str) -> None:
        if match := TITLE.search(line):
            self.title = match[1].strip()

    def _other_line(self, line: str, indent: int) -> None:
        source = self.source
        self.close()
        if self.fragments and _NODE.match(line):
            self.stack.clear()
            self._class("", indent - 8)
            self.open, self.source = self.stack[-1], source
            self.open.headless, self.open.body_indent = True, indent
            self._begin(line, indent)
            return
        self._heading(line)
        self.interrupted = True
        if self.roots:
            self.roots[-1].trailer.append(line)

    def _class(self, name: str, indent: int) -> None:
        self.close()
        while self.stack and not self._holds(self.stack[-1], name, indent):
            self.stack.pop()
        listing = Listing(name, indent, self.number)
        if self.stack:
            self.stack[-1].children[name] = listing
        else:
            listing.title, self.title, self.flat = self.title, "", False
            self.roots.append(listing)
        self.stack.append(listing)
        self.interrupted = False

    def _holds(self, outer: Listing, name: str, indent: int) -> bool:
        if indent <= outer.indent and (not self.flat or name in outer.children):
            return False
        # After prose, a deeper class may be another paste, so check that the outer class uses it.
        if self.interrupted or self.flat:
            return any(f"self.{name}" in text for text, _ in outer.statements)
        return True

    def _define(self, line: str, indent: int) -> None:
        self.close()
        inner = self.stack[-1] if self.stack else None
        if inner is None or inner.definition or inner.headless or indent < inner.indent:
            self.stack.clear()
            self._class("", indent - 1)
        self.open = self.stack[-1]
        self.open.body_indent = indent + 1
        self.interrupted = False
        self._begin(line, indent)
