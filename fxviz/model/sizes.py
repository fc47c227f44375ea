"""Works out a symbolic size, such as `2*s77 + 1`, by parsing it. Nothing is evaluated as code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def size_of(size: int | str, symbol: Callable[[str], int | None]) -> int | None:
    """Work out a size. Give None if a symbol has no value, or it is not plain arithmetic."""

    def value(tree: ast.expr) -> int:
        if isinstance(tree, ast.Name):
            return operator.index(symbol(tree.id))  # type: ignore[arg-type]
        if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Pow):
            base, exponent = value(tree.left), value(tree.right)
            return int(base ** range(9).index(exponent))
        if isinstance(tree, ast.BinOp):
            return _ARITHMETIC[type(tree.op)](value(tree.left), value(tree.right))
        return int(ast.literal_eval(tree))

    try:
        return size if isinstance(size, int) else value(ast.parse(size, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, KeyError, ArithmeticError, RecursionError):
        return None


def largest_size(
    size: int | str, ranges: Mapping[str, tuple[int | None, int | None]]
) -> int | None:
    """Give an upper bound of a size over the ranges of its symbols, or None if none is known.

    A size such as `64 - s0` is largest where its symbol is least, so each part has an interval.
    """

    def interval(tree: ast.expr) -> tuple[int, int]:
        match tree:
            case ast.Name(id=name):
                low, high = map(operator.index, ranges[name])  # type: ignore[arg-type]
                # torch writes 2 for the least of a size that may also be 0 or 1.
                return (0 if low == 2 else low), high
            case ast.UnaryOp(op=ast.USub()):
                low, high = interval(tree.operand)
                return -high, -low
            case ast.Call(func=ast.Name(id="Max" | "max" | "Min" | "min" as name)):
                lows, highs = zip(*map(interval, tree.args), strict=True)
                pick = max if name.lower() == "max" else min
                return pick(lows), pick(highs)
            case ast.BinOp():
                return _combined(tree.op, interval(tree.left), interval(tree.right))
        number = operator.index(ast.literal_eval(tree))
        return number, number

    try:
        return size if isinstance(size, int) else interval(ast.parse(size, mode="eval").body)[1]
    except (SyntaxError, ValueError, TypeError, KeyError, ArithmeticError, RecursionError):
        return None


def _combined(op: ast.operator, left: tuple[int, int], right: tuple[int, int]) -> tuple[int, int]:
    if isinstance(op, ast.Pow) and left[0] >= 0 and 0 <= right[0] == right[1] <= 8:
        return left[0] ** right[0], left[1] ** right[0]
    if isinstance(op, ast.FloorDiv | ast.Mod) and right[0] <= 0:
        raise ZeroDivisionError
    if isinstance(op, ast.Mod):
        return 0, right[1] - 1
    corners = [_ARITHMETIC[type(op)](a, b) for a in left for b in right]
    return min(corners), max(corners)
