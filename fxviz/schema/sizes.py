"""Works out a symbolic size, such as `2*s77 + 1`, by parsing it. Nothing is evaluated as code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def size_of(size: int | str, symbol: Callable[[str], int | None]) -> int | None:
    """None if `symbol` has no value for one of its symbols, or it is more than plain arithmetic."""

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
