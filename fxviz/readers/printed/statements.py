"""Parses one printed statement into the op, target and arguments of its FX node."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from .targets import function_target

# What parsing raises for text that is not Python, or is nested too deep.
UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_", ast.BitOr: "or_"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.Gt: "gt", ast.LtE: "le", ast.GtE: "ge"},
    **{ast.UAdd: "pos", ast.USub: "neg", ast.Invert: "invert"},
}
_ASSIGNMENT = re.compile(
    r"""(\w+) *(?:: *(?:\(? *(?:"([^"]*)"|'([^']*)') *\)? *|([^="]*)))?=(?!=) *(.*)"""
)
# The `x = None` that follows a semicolon, whole or cut short.
_FREES = re.compile(r"[\w =]*")
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|#.*""")


class Statement(NamedTuple):
    # Empty where the line names no result.
    name: str
    annotation: str
    code: str
    # Whether `code` is a statement such as `x += 1`, and not an expression.
    in_place: bool = False


class PrintedCall(NamedTuple):
    op: str
    target: str
    label: str
    args: Sequence[ast.expr] = ()
    keywords: Sequence[ast.keyword] = ()


def depth_of(line: str) -> int:
    """Count the brackets that a line leaves open, outside its strings and comments."""
    count = _QUOTED.sub("", line).count
    return count("(") + count("[") + count("{") - count(")") - count("]") - count("}")


def without_comments(code: str) -> str:
    if "#" not in code:
        return code
    return _QUOTED.sub(lambda match: "" if match[0][0] == "#" else match[0], code).rstrip()


def split_statement(line: str) -> Statement:
    line = without_comments(line)
    rest, semicolon, last = line.rpartition(";")
    frees = semicolon and _FREES.fullmatch(last)
    if frees and (last.endswith("= None") or _ASSIGNMENT.match(rest)):
        line = rest
    if match := _ASSIGNMENT.match(line):
        return Statement(match[1], _annotation(match), match[5])
    # An operator that works in place is printed as `x += 1;  iadd = x`.
    code, semicolon, last = line.rpartition(";")
    if semicolon and (match := _ASSIGNMENT.match(last.strip())):
        return Statement(match[1], _annotation(match), code, True)
    return Statement("", "", line)


def _annotation(assignment: re.Match[str]) -> str:
    return assignment[2] or assignment[3] or (assignment[4] or "").strip()


def read_call(statement: Statement, variables: Container[str]) -> PrintedCall:
    """Parse a statement as a call. Raise SyntaxError or ValueError if FX would not print it."""
    if not statement.name:
        raise ValueError("it names no result")
    if statement.in_place:
        return _in_place(ast.parse(statement.code).body)
    expression = ast.parse(statement.code, mode="eval").body
    if path := _attribute(expression):
        return PrintedCall("get_attr", path, path)
    match expression:
        case ast.Call(func=function, args=args, keywords=keywords):
            if path := _attribute(function):
                return PrintedCall("call_module", path, path, args, keywords)
            name = dotted(function)
            if name and name.partition(".")[0] not in variables:
                return PrintedCall("call_function", *function_target(name), args, keywords)
            if isinstance(function, ast.Attribute):
                method = function.attr
                return PrintedCall("call_method", method, method, [function.value, *args], keywords)
        case ast.Subscript(value=value, slice=index):
            return _operator("getitem", value, index)
        case ast.Attribute(value=value, attr=name) if not dotted(value).startswith("torch.ops"):
            return PrintedCall("call_function", "getattr", "getattr", [value, ast.Constant(name)])
        case ast.UnaryOp(op=ast.USub(), operand=ast.BinOp(op=ast.Pow()) as power):
            # FX prints pow(-2, x) with no brackets.
            return _operator("pow", ast.UnaryOp(ast.USub(), power.left), power.right)
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _operator(_OPERATORS[type(op)], operand)
        case ast.BinOp(left=left, op=binary, right=right):
            return _operator(_OPERATORS[type(binary)], left, right)
        case ast.Compare(left=left, ops=[test], comparators=[right]) if type(test) in _OPERATORS:
            return _operator(_OPERATORS[type(test)], left, right)
    raise ValueError("it is not a call")


def read_return(code: str, leaves: int) -> PrintedCall:
    """Parse a `return`.

    `leaves` is how many inputs an exported module passes before its results.
    """
    match ast.parse(code).body:
        case [ast.Return(value=value)]:
            result = value or ast.Constant(None)
        case _:
            raise ValueError("it is not one return")
    match result:
        case ast.Call(func=ast.Attribute(attr="tree_unflatten"), args=[flat, _]):
            result = flat
    match result:
        case ast.Call(func=ast.Attribute(attr="_out_shuffle_graph"), args=args):
            result = ast.Tuple(args[leaves:], ast.Load())
    return PrintedCall("output", "output", "output", [result])


def dotted(expression: ast.expr) -> str:
    """Return the text of a dotted name such as `torch.float32`, or "" for any other expression."""
    parts = []
    while type(expression) is ast.Attribute:
        parts.append(expression.attr)
        expression = expression.value
    return ".".join([expression.id, *parts[::-1]]) if type(expression) is ast.Name else ""


def _attribute(expression: ast.expr) -> str:
    """Convert `getattr(self.a, "0").weight` to `a.0.weight`, or return "" without `self`."""
    parts: list[str] = []
    while True:
        match expression:
            case ast.Attribute(value=expression, attr=part):
                parts.append(part)
            case ast.Call(
                func=ast.Name(id="getattr"), args=[expression, ast.Constant(value=str(part))]
            ):
                parts.append(part)
            case ast.Name(id="self"):
                return ".".join(parts[::-1])
            case _:
                return ""


def _operator(name: str, *args: ast.expr) -> PrintedCall:
    return PrintedCall("call_function", f"operator.{name}", name, args)


def _in_place(body: list[ast.stmt]) -> PrintedCall:
    match body:
        case [ast.AugAssign(target=target, op=op, value=value)]:
            return _operator(f"i{_OPERATORS[type(op)].rstrip('_')}", target, value)
        case [ast.Assign(targets=[ast.Subscript() as item], value=value)]:
            return _operator("setitem", item.value, item.slice, value)
    raise ValueError("it is not a call")
