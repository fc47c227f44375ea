"""Parses printed arguments into the plain values, Refs and Texts that a Node holds.

`Arguments` reads any call from its syntax tree. `read_plain` is a faster path with the same result
for the usual statement, a call with flat arguments. It splits them at commas, and caches the value
of each literal.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ...model.parts import Ref, Text
from .statements import UNREADABLE, PrintedCall, Statement, dotted, read_call
from .targets import function_target

TEXT_LENGTH = 2000
_NUMBERS = {"inf": float("inf"), "nan": float("nan")}
_PLAIN = frozenset({int, float, bool, type(None)})
_NAMES = {
    ("call_function", "operator.getitem"): ("self", "index"),
    ("output", "output"): ("result",),
}


class Arguments:
    """The values and edges of one call's arguments."""

    def __init__(self, call: PrintedCall, variables: Mapping[str, Ref]) -> None:
        self._variables = variables
        self.values: dict[str, Any] = {}
        self.refs: list[tuple[str, Ref]] = []
        # Variables that no statement defines, as when lines are missing from a paste.
        self.missing: list[str] = []
        names = _NAMES.get((call.op, call.target), ())
        keywords = {keyword.arg or "**": keyword.value for keyword in call.keywords}
        for index, expression in enumerate(call.args):
            name = names[index] if index < len(names) else f"arg{index}"
            while name in keywords:
                name += "_"
            self.values[name] = self._read(expression, name)
        for name, expression in keywords.items():
            self.values[name] = self._read(expression, name)

    def _read(self, expression: ast.expr, name: str) -> Any:
        match expression:
            case ast.Constant(value=value):
                if type(value) in _PLAIN or (type(value) is str and len(value) <= TEXT_LENGTH):
                    return value
                if type(value) is Text:
                    return Text(value[:TEXT_LENGTH])
                return Text(repr(value)[:TEXT_LENGTH])
            case ast.Name(id=variable):
                return self._variable(variable, name)
            case ast.List(elts=items):
                return [self._read(item, name) for item in items]
            case ast.Tuple(elts=items):
                return tuple(self._read(item, name) for item in items)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                if type(number := self._read(operand, name)) in (int, float):
                    return -number
            case ast.Dict(keys=keys, values=items):
                return {
                    _key(key): self._read(item, name) for key, item in zip(keys, items, strict=True)
                }
            case ast.Call(func=ast.Name(id="slice"), args=[_, _, _] as parts):
                return slice(*(self._read(part, name) for part in parts))
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(part and self._read(part, name) for part in (lower, upper, step)))
            case ast.Call(func=function, args=items, keywords=[]):
                count = len(self.refs)
                fields = tuple(self._read(item, name) for item in items)
                # The live reader also reads a named tuple or a torch.Size as a tuple.
                if len(self.refs) > count:
                    return fields
                if dotted(function) == "torch.Size" and fields and type(fields[0]) is list:
                    return tuple(fields[0])
            case ast.Attribute() if text := dotted(expression):
                if text.partition(".")[0] not in self._variables:
                    return Text(text.removeprefix("torch.ops."))
                self._inside(expression, name)
            case _:
                self._inside(expression, name)
        return Text(ast.unparse(expression)[:TEXT_LENGTH])

    def _inside(self, expression: ast.expr, name: str) -> None:
        """Add an edge for each variable inside an argument that is kept as text."""
        for part in ast.walk(expression):
            if isinstance(part, ast.Name) and part.id in self._variables:
                self.refs.append((name, self._variables[part.id]))

    def _variable(self, variable: str, name: str) -> Any:
        if ref := self._variables.get(variable):
            self.refs.append((name, ref))
            return ref
        if variable in _NUMBERS:
            return _NUMBERS[variable]
        target = function_target(variable)[0]
        is_global = target != variable or variable.startswith("torch") or variable[0].isupper()
        if not is_global and not hasattr(builtins, variable):
            self.missing.append(variable)
        return Text(target)


def _key(key: ast.expr | None) -> str:
    return str(key.value) if isinstance(key, ast.Constant) else ast.unparse(key) if key else "**"


_STATEMENT = re.compile(
    r'(\w+)(?:: "([^"]*)")? = ((\w+)(?:\.[\w.]+)?)(?:\(([^;]*)\)|\[(0|[1-9][0-9]{0,8})\])'
    r"(?:;  [\w =]+)?",
    re.ASCII,
)
_PIECE = re.compile(r"(?:[^,()\[\]]|\[[^\[\]]*\]|\([^()]*\))+")
_POSITIONAL_NAMES = tuple(f"arg{index}" for index in range(64))
_GETITEM = PrintedCall("call_function", "operator.getitem", "getitem")
_UNKNOWN = object()


# A parsed statement: name, annotation, function text, call, argument values and edges.
Plain = tuple[str, str | None, str, PrintedCall, dict[str, Any], list[tuple[str, Ref]]]


def read_plain(line: str, variables: Mapping[str, Ref]) -> Plain | None:
    """Parse a call with flat arguments, or return None if it needs the full parser."""
    match = _STATEMENT.fullmatch(line)
    if match is None:
        return None
    name, annotation, callee, root, text, index = match.groups()
    owner = variables.get(root)
    if index is not None:
        if owner is None or root != callee:
            return None
        item = {"self": owner, "index": int(index)}
        return name, annotation, callee, _GETITEM, item, [("self", owner)]
    call = _callee(callee, owner is not None)
    if call is None:
        return None
    if "[" in text or "(" in text:
        pieces = _PIECE.findall(text)
        if ",".join(pieces) != text:
            return None
    else:
        pieces = text.split(",") if text else []
    if owner is not None:
        pieces.insert(0, root)
    values: dict[str, Any] = {}
    refs: list[tuple[str, Ref]] = []
    if len(pieces) > len(_POSITIONAL_NAMES) or not _read_pieces(pieces, variables, values, refs):
        return None
    return name, annotation, callee, call, values, refs


def _read_pieces(
    pieces: list[str],
    variables: Mapping[str, Ref],
    values: dict[str, Any],
    refs: list[tuple[str, Ref]],
) -> bool:
    named = False
    for name, piece in zip(_POSITIONAL_NAMES, pieces, strict=False):
        piece = piece.lstrip(" ")
        if " = " in piece:
            name, _, piece = piece.partition(" = ")
            if not name.isidentifier() or name.startswith("arg") or name in values:
                return False
            named = True
        elif named:
            return False
        value: Any = variables.get(piece)
        if value is not None:
            refs.append((name, value))
        elif piece[:1] == "[" and piece[-1] == "]":
            value = []
            for item in piece[1:-1].split(", ") if len(piece) > 2 else ():
                if (ref := variables.get(item)) is not None:
                    refs.append((name, ref))
                    value.append(ref)
                elif (literal := _literal(item, variables)) is not _UNKNOWN:
                    value.append(literal)
                else:
                    return False
        elif (value := _literal(piece, variables)) is _UNKNOWN:
            return False
        values[name] = value
    return True


@lru_cache(maxsize=4096)
def _callee(callee: str, is_method: bool) -> PrintedCall | None:
    """Parse a function or method name into a call with no arguments.

    Return None for other forms.
    """
    if is_method and callee.count(".") != 1:
        return None
    try:
        call = read_call(Statement("_", "", f"{callee}()"), callee.split(".")[:is_method])
    except UNREADABLE:
        return None
    wanted = "call_method" if is_method else "call_function"
    return call._replace(args=()) if call.op == wanted and call[:2] != _GETITEM[:2] else None


def _literal(text: str, variables: Mapping[str, Ref]) -> Any:
    value, names = _parsed(text)
    return value if not names or variables.keys().isdisjoint(names) else _UNKNOWN


@lru_cache(maxsize=16384)
def _parsed(text: str) -> tuple[Any, tuple[str, ...]]:
    """Parse one argument as a literal, and list its names, which must not be variables."""
    try:
        match ast.parse(f"f({text},)", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[expression], keywords=[]):
                arguments = Arguments(PrintedCall("", "", "", [expression]), {})
                value = arguments.values["arg0"]
                hash(value)  # Nodes share the cached value, so it must be immutable.
                if not arguments.missing:
                    names = (part.id for part in ast.walk(expression) if type(part) is ast.Name)
                    return value, tuple(names)
    except (*UNREADABLE, TypeError):
        pass
    return _UNKNOWN, ()
