"""Reads the usual statement, a call with flat arguments, several times faster than `ast` does.

The arguments are cut at their commas. Each piece is a variable, a flat list, or a literal whose
value `ast` has worked out before. Any other statement is left to `statements.py`, which gives the
same result for these too.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ...schema.parts import Ref
from .arguments import Arguments
from .statements import UNREADABLE, Call, Statement, read_call

_STATEMENT = re.compile(
    r'(\w+)(?:: "([^"]*)")? = ((\w+)(?:\.[\w.]+)?)(?:\(([^;]*)\)|\[(0|[1-9][0-9]{0,8})\])'
    r"(?:;  [\w =]+)?",
    re.ASCII,
)
_PIECE = re.compile(r"(?:[^,()\[\]]|\[[^\[\]]*\]|\([^()]*\))+")
_NAMES = tuple(f"arg{index}" for index in range(64))
_GETITEM = Call("call_function", "operator.getitem", "getitem")
_UNKNOWN = object()


# The name, the annotation, the function's text, the call, its arguments and edges.
Plain = tuple[str, str | None, str, Call, dict[str, Any], list[tuple[str, Ref]]]


def read_plain(line: str, variables: Mapping[str, Ref]) -> Plain | None:
    """None for a statement that needs the parser."""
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
    if len(pieces) > len(_NAMES) or not _read_pieces(pieces, variables, values, refs):
        return None
    return name, annotation, callee, call, values, refs


def _read_pieces(
    pieces: list[str],
    variables: Mapping[str, Ref],
    values: dict[str, Any],
    refs: list[tuple[str, Ref]],
) -> bool:
    named = False
    for name, piece in zip(_NAMES, pieces, strict=False):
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
def _callee(callee: str, is_method: bool) -> Call | None:
    """The call without its arguments, if its first is at most the variable that it starts with."""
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
    """The value of one argument, if none of the names in it is a variable, and those names."""
    try:
        match ast.parse(f"f({text},)", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[expression], keywords=[]):
                arguments = Arguments(Call("", "", "", [expression]), {})
                value = arguments.values["arg0"]
                hash(value)  # Nodes share it, so it must hold no list.
                if not arguments.missing:
                    names = (part.id for part in ast.walk(expression) if type(part) is ast.Name)
                    return value, tuple(names)
    except (*UNREADABLE, TypeError):
        pass
    return _UNKNOWN, ()
