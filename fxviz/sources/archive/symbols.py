"""A saved symbolic size as SymPy would print it, without SymPy, whose parser calls `eval`."""

from __future__ import annotations

import ast
from functools import lru_cache

_LONGEST = 2000
_RELATION, _SUM, _PRODUCT, _POWER, _ATOM = range(5)
_RELATIONS = {
    "StrictLessThan": "<",
    "LessThan": "<=",
    "StrictGreaterThan": ">",
    "GreaterThan": ">=",
    "And": "&",
    "Or": "|",
}
_FUNCTIONS = {"Equality": "Eq", "Unequality": "Ne"}


@lru_cache(maxsize=4096)
def expression_text(saved: str) -> str:
    """`Mul(Integer(2), Symbol('s77', integer=True))` as `2*s77`."""
    # ExecuTorch saves the printed form.
    if len(saved) > _LONGEST or not ("Symbol(" in saved or "Integer(" in saved):
        return saved[:_LONGEST]
    try:
        return _print(ast.parse(saved, mode="eval").body)[0]
    except (SyntaxError, ValueError, IndexError, RecursionError):
        return saved


def _print(tree: ast.expr) -> tuple[str, int]:
    """The text, and how tightly it binds."""
    if isinstance(tree, ast.Constant):
        return str(tree.value), _ATOM
    if not (isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)):
        return ast.unparse(tree), _ATOM
    name, parts = tree.func.id, [_print(argument) for argument in tree.args]

    def joined(separator: str, least: int) -> str:
        return separator.join(text if binds >= least else f"({text})" for text, binds in parts)

    if name in ("Symbol", "Integer", "Float"):
        return parts[0]
    if name == "Add":
        return joined(" + ", _SUM).replace(" + -", " - "), _SUM
    if name == "Mul":
        text = joined("*", _PRODUCT)
        return "-" + text[3:] if text.startswith("-1*") else text, _PRODUCT
    if name == "Rational":
        return joined("/", _ATOM), _PRODUCT
    if name == "Pow":
        return joined("**", _ATOM), _POWER
    if name == "FloorDiv":
        return f"({joined('//', _ATOM)})", _SUM
    if name in _RELATIONS:
        return joined(f" {_RELATIONS[name]} ", _SUM), _RELATION
    return f"{_FUNCTIONS.get(name, name)}({joined(', ', _RELATION)})", _ATOM
