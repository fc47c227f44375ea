"""Printed arguments as the plain values, Refs and Texts that a Node holds."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Mapping
from typing import Any

from ...schema.parts import Ref, Text
from .statements import Call, dotted
from .targets import function_target

TEXT_LENGTH = 2000
_NUMBERS = {"inf": float("inf"), "nan": float("nan")}
_PLAIN = frozenset({int, float, bool, type(None)})
_NAMES = {
    ("call_function", "operator.getitem"): ("self", "index"),
    ("output", "output"): ("result",),
}


class Arguments:
    """The arguments of one call."""

    def __init__(self, call: Call, variables: Mapping[str, Ref]) -> None:
        self._variables = variables
        self.values: dict[str, Any] = {}
        self.refs: list[tuple[str, Ref]] = []
        # Variables that no statement made, as when lines were left out of a paste.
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
                # A named tuple and a torch.Size are tuples to the live reader too.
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
        """An argument that stays text still keeps its edges."""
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
