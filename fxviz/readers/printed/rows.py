"""Finds the forms that list one node on each line, and reads each line as the call that it was.

`print(graph)` writes `%add : [num_users=1] = call_function[target=...](args = ..., kwargs = ...)`.
ExecuTorch's `format_delegated_graph` writes the same, with each delegate's graph indented below
its `get_attr`. `print_tabular()` writes columns, whose alignment a paste may lose. Its arguments
are Python, where the other two write them with `str`, which leaves the quotes off a string.
"""

from __future__ import annotations

import ast
import re

from ...model.parts import Text
from .listing import FENCES, TITLE, Listing, Row
from .statements import PrintedCall
from .targets import is_operator, listed_target

TABULAR = "print_tabular"
_OPS = "placeholder|get_attr|call_function|call_method|call_module"
_HEADING = re.compile(r"\bgraph\([\w, *]*\)(?: -> .*)?:$")
_COLUMNS = re.compile(r"\bopcode\s+name\s+target\s+args\s+kwargs$")
_NODE = re.compile(rf"%(\w+) : (.*?)\[(?:num_|#)users=\d+\] = ({_OPS})\[target=")
_CALL = re.compile(r"(.*?)\]\(args = (\(.*\)), kwargs = (\{.*\})\)", re.DOTALL)
_PLAIN = re.compile(r"(.*?)\](?:\(default=(.*)\))?", re.DOTALL)
_ANNOTATION = re.compile(r'"(.*)"')
_ROW = re.compile(rf"({_OPS}|output)\s+(\w+)\s+(?=\S)")
_CELLS = re.compile(
    # An Edge operator prints its schema, which has brackets of its own.
    r"(<\w+: [^>]*>: schema = .*? -> (?:\((?:[^()]|\([^()]*\))*\)|\S+)|\S.*?)"
    r"\s+(\(.*\))\s+(\{.*\})"
)
_RULE = re.compile(r"[-\s]+")
_TOKEN = re.compile(r", |,(?=\))|[()\[\]{}]")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_NUMBER = re.compile(r"-?(?:(0|[1-9][0-9]{0,99})|[0-9]+\.[0-9]+(?:e[-+][0-9]+)?|[0-9]e[-+][0-9]+)")
_WORDS: dict[str, float | Text | None] = {"None": None, "True": True, "False": False}
_WORDS |= {"Ellipsis": Text("Ellipsis"), **{word: float(word) for word in ("inf", "-inf", "nan")}}
_OBJECT = re.compile(r"(?:torch|aten|prims)\.[\w.]+|<.*>|[\w.]+\(.*\)|[-+.\de]+j", re.DOTALL)
_KEYWORD = re.compile(r"\w+: ")
_DEVICE = re.compile(r"([a-z]+)(?::([0-9]+))?")
_MOST_CONTINUED = 200


def find_rows(text: str) -> list[Listing]:
    """Find the graphs that are printed with one row per node, in order."""
    splitter = _RowSplitter()
    if "users=" in text or "call_" in text or "opcode" in text:
        for splitter.number, line in enumerate(text.split("\n")):
            if stripped := line.strip():
                splitter.add(stripped)
    splitter.close()
    # One line alone is more likely a quotation in an error message.
    return [root for root in splitter.roots if len(root.rows) > root.headless]


class _RowSplitter:
    def __init__(self) -> None:
        self.number = 0
        self.roots: list[Listing] = []
        # The open graph, and above it any open delegate inside it.
        self.stack: list[Listing] = []
        self.title = self.backend = ""
        # The start of a node whose arguments hold a line break, and the text after its `target=`.
        self.pending: tuple[re.Match[str], list[str]] | None = None

    def add(self, line: str) -> None:
        node = _NODE.match(line)
        returns = line.startswith("return ") and bool(self.stack)
        ends = line.startswith((*FENCES, "def forward("))
        if self.pending and not (node or returns or ends):
            self._node(self.pending[0], [*self.pending[1], line])
            return
        self._flush()
        if node:
            self._node(node, [line[node.end() :]])
        elif row := _ROW.match(line):
            self._row(row, line)
        elif returns:
            self._add(Row("output", "output", "output", "", f"({line[7:]},)", "{}"), "print_graph")
        elif line == "lowered graph():" and self.stack and self.stack[-1].rows:
            outer = self.stack[-1]
            inner = Listing(outer.rows[-1].target, 0, kind="print_graph", backend=self.backend)
            outer.children[inner.name], outer.kind = inner, "format_delegated_graph"
            self.stack.append(inner)
        elif line.startswith("backend_id: ") and self.stack:
            self.backend = line[12:]
        elif _HEADING.search(line):
            self._start("print_graph")
        elif _COLUMNS.search(line):
            self._start(TABULAR)
        elif ends:
            self.close()
        elif not _RULE.fullmatch(line):
            self._other_line(line)

    def close(self) -> None:
        self._flush()
        self.stack = []

    def _other_line(self, line: str) -> None:
        if match := TITLE.search(line):
            self.title = match[1].strip()
        if self.stack:
            self.stack[-1].skipped.append(line)
        elif self.roots:
            self.roots[-1].trailer.append(line)

    def _start(self, kind: str) -> None:
        self.stack = [Listing("graph", 0, self.number, kind, self.title)]
        self.roots += self.stack
        self.title = ""

    def _node(self, node: re.Match[str], lines: list[str]) -> None:
        text, self.pending = "\n".join(lines), None
        name, op = node[1], node[3]
        annotation = found[1] if (found := _ANNOTATION.search(node[2])) else ""
        if op.startswith("call_") and text.endswith("})") and (call := _CALL.fullmatch(text)):
            self._add(Row(name, op, call[1], annotation, call[2], call[3]), "print_graph")
        elif not op.startswith("call_") and (plain := _PLAIN.fullmatch(text)):
            args = "()" if plain[2] is None else f"({plain[2]},)"
            self._add(Row(name, op, plain[1], annotation, args, "{}"), "print_graph")
        else:
            self.pending = (node, lines)
            if len(lines) > _MOST_CONTINUED:
                self._flush()

    def _flush(self) -> None:
        """Keep a line that was cut short as a row. Its empty `kwargs` marks it as damaged."""
        if self.pending:
            (node, lines), self.pending = self.pending, None
            target, bracket, rest = lines[0].partition("]")
            self._add(Row(node[1], node[3], target if bracket else "", "", rest, ""), "print_graph")

    def _row(self, row: re.Match[str], line: str) -> None:
        rest = line[row.end() :]
        if cells := rest.endswith("}") and _CELLS.fullmatch(rest):
            self._add(Row(row[2], row[1], cells[1], "", cells[2], cells[3]), TABULAR)
        elif self.stack and self.stack[-1].kind == TABULAR:
            target, space, args = rest.partition("  ")
            self._add(Row(row[2], row[1], target if space else "", "", args.strip(), ""), TABULAR)
        else:
            self._other_line(line)

    def _add(self, row: Row, kind: str) -> None:
        if not self.stack or (self.stack[-1].kind == TABULAR) != (kind == TABULAR):
            self._start(kind)
            self.stack[0].headless = True
        self.stack[-1].rows.append(row)
        if row.op == "output":
            self.stack.pop().returned = True


def read_row(row: Row, kind: str) -> PrintedCall:
    """Parse a row as a call. Raise SyntaxError or ValueError if its arguments are unreadable."""
    if not row.kwargs:
        raise ValueError("its line is cut short")
    if kind == TABULAR or row.op == "output":
        args, kwargs = (ast.parse(text, mode="eval").body for text in (row.args, row.kwargs))
    else:
        args, kwargs = (_UnquotedParser(text).whole() for text in (row.args, row.kwargs))
    if not isinstance(args, ast.Tuple) or not isinstance(kwargs, ast.Dict):
        raise ValueError("its arguments are not a tuple and a dict")
    keywords = [
        ast.keyword(str(key.value) if isinstance(key, ast.Constant) else None, value)
        for key, value in zip(kwargs.keys, kwargs.values, strict=True)
    ]
    if kind != TABULAR and is_operator(row.target, False):
        for keyword in keywords:
            if keyword.arg == "device":
                keyword.value = _device(keyword.value)
    return PrintedCall(row.op, *row_target(row, kind), args.elts, keywords)


def _device(value: ast.expr) -> ast.expr:
    """Restore a `device` argument, which `str` prints like a plain string."""
    found = _DEVICE.fullmatch(str(value.value)) if isinstance(value, ast.Constant) else None
    if found is None:
        return value
    index = f", index={found[2]}" if found[2] else ""
    return ast.Constant(Text(f"device(type='{found[1]}'{index})"))


def row_target(row: Row, kind: str) -> tuple[str, str]:
    """Return a row's target and its short name."""
    if row.op == "call_function" and row.target:
        return listed_target(row.target, row.name, kind == TABULAR)
    return row.target or "text", row.target or row.name


class _UnquotedParser:
    """Parses arguments that `str` printed, in which only a `%` tells a node from a word."""

    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0

    def whole(self) -> ast.expr:
        value = self._value()
        if self.at < len(self.text):
            raise ValueError("its brackets do not match")
        return value

    def _value(self) -> ast.expr:
        opener = self.text[self.at : self.at + 1]
        if opener not in _CLOSERS:
            return self._atom(self._word())
        start = self.at
        self.at += 1
        keys: list[ast.expr | None] = []
        items: list[ast.expr] = []
        while not self.text.startswith(_CLOSERS[opener], self.at):
            if opener == "{":
                end = self.text.index(": ", self.at)
                keys.append(ast.Constant(self.text[self.at : end]))
                self.at = end + 2
            items.append(self._value())
            if self.text.startswith(", ", self.at):
                self.at += 2
                if self.text.startswith(_CLOSERS[opener], self.at):
                    items.append(ast.Constant(""))
            elif self.text.startswith(",)", self.at):
                self.at += 1
            elif not self.text.startswith(_CLOSERS[opener], self.at):
                raise ValueError("its brackets do not match")
        self.at += 1
        if start and not self.text.startswith((",", *_CLOSERS.values()), self.at):
            # It was only the start of a string, such as `(b h) n -> b h n`.
            self.at = start
            return ast.Constant(self._word())
        if opener == "{":
            return ast.Dict(keys, items)
        return (ast.Tuple if opener == "(" else ast.List)(_rejoined(items), ast.Load())

    def _word(self) -> str:
        """Read up to the next comma or closing bracket at this depth."""
        start, depth = self.at, 0
        for token in _TOKEN.finditer(self.text, start):
            if token[0] in _CLOSERS:
                depth += 1
            elif not depth and not self._is_inside_keyword(token):
                self.at = token.start()
                return self.text[start : self.at]
            elif token[0][0] != ",":
                depth -= 1
        raise ValueError("its brackets do not match")

    def _is_inside_keyword(self, token: re.Match[str]) -> bool:
        """Whether a comma is part of a keyword's value, as it is unless another keyword follows."""
        if token[0] != ", " or self.text[0] != "{":
            return False
        before = self.text[: self.at]
        nested = any(before.count(a, 1) > before.count(b) for a, b in _CLOSERS.items())
        return not nested and not _KEYWORD.match(self.text, token.end())

    def _atom(self, word: str) -> ast.expr:
        if word[:1] == "%" and word[1:].isidentifier():
            return ast.Name(word[1:], ast.Load())
        if word in _WORDS:
            return ast.Constant(_WORDS[word])
        if number := _NUMBER.fullmatch(word):
            return ast.Constant(int(word) if number[1] else float(word))
        if word.startswith(("slice(", "torch.Size(")):
            return ast.parse(word, mode="eval").body
        is_object = _OBJECT.fullmatch(word)
        return ast.Constant(Text(word.removeprefix("torch.ops.")) if is_object else word)


def _rejoined(items: list[ast.expr]) -> list[ast.expr]:
    """Rejoin a string that was split at its comma, such as the einsum `i j, j k -> i k`."""
    joined: list[ast.expr] = []
    for item in items:
        match joined[-1:], item:
            case [ast.Constant(value=str(first))], ast.Constant(value=str(second)) if Text not in (
                type(first),
                type(second),
            ) and re.search(" |->", first + second):
                joined[-1] = ast.Constant(f"{first}, {second}")
            case _:
                joined.append(item)
    return joined
