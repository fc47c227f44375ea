"""Reads saved arguments, the values that they name, and symbolic sizes.

Sizes are parsed without SymPy, whose parser calls `eval`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ...model.parts import Text, Value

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
    """Convert `Mul(Integer(2), Symbol('s77', integer=True))` to `2*s77`."""
    # ExecuTorch already saves the printed form.
    if len(saved) > _LONGEST or not ("Symbol(" in saved or "Integer(" in saved):
        return saved[:_LONGEST]
    try:
        return _print(ast.parse(saved, mode="eval").body)[0]
    except (SyntaxError, ValueError, IndexError, RecursionError):
        return saved


def _print(tree: ast.expr) -> tuple[str, int]:
    """Return an expression's text and its operator precedence."""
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


Json = dict[str, Any]

_COMMON = "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128"
_FLOAT8 = "float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
# After the common dtypes, ExecuTorch's schema numbers from 14, and torch's from 28.
_DTYPES = {
    **dict(enumerate(f"{_COMMON} bool bfloat16 uint16 float8_e5m2 float8_e4m3fn".split(), 1)),
    **dict(enumerate(f"uint16 {_FLOAT8} uint32 uint64".split(), 28)),
}
_LAYOUTS = "sparse_coo sparse_csr sparse_csc sparse_bsr sparse_bsc _mkldnn strided"
_FORMATS = "contiguous_format channels_last channels_last_3d preserve_format"
_ENUMS = {
    "as_scalar_type": _DTYPES,
    "as_layout": dict(enumerate(_LAYOUTS.split(), 1)),
    "as_memory_format": dict(enumerate(_FORMATS.split(), 1)),
}
_SPARSE, _STRIDED = range(1, 6), 7
_SYMBOLIC = ("as_sym_int", "as_sym_float", "as_sym_bool")
_NAMED = ("as_tensor", "as_custom_obj", "as_token")
_LISTS = {
    "as_tensors": "as_tensor",
    "as_nested_tensors": "as_tensors",
    "as_optional_tensors": "as_optional_tensor",
    "as_floats": "as_float",
    "as_float_lists": "as_floats",
    "as_ints": "as_int",
    "as_int_lists": "as_ints",
    "as_bools": "as_bool",
    "as_strings": "as_string",
    **{kind + "s": kind for kind in _SYMBOLIC},
}
_PLAIN: dict[str, Callable[[Any], Any]] = {"as_int": int, "as_float": float, "as_bool": bool}
_LONGEST_STRING = 2000


class Name(str):
    """An argument that refers to a value of the graph by name."""

    __slots__ = ()


def variant(union: Json) -> tuple[str, Any]:
    """Return the name and content of the member that is set in a saved union."""
    if "$type" in union:
        return union["$type"], union["$value"]
    return next((kind, content) for kind, content in union.items() if content is not None)


def argument(union: Json, on_graph: Callable[[Json], Any] | None = None) -> Any:
    """Convert a saved argument to plain data, with a Name wherever it refers to a value."""
    kind, content = variant(union)
    if kind in _NAMED:
        return Name(content["name"])
    if kind == "as_name":
        return Name(content)
    if kind in _PLAIN:
        return _PLAIN[kind](content)
    if kind in _SYMBOLIC or kind == "as_optional_tensor":
        return argument(content)
    if kind in _LISTS:
        return [argument({_LISTS[kind]: item}) for item in content]
    if kind in _ENUMS:
        known = _ENUMS[kind].get(content)
        return Text(f"torch.{known}" if known else f"{kind[3:]} {content}")
    if kind == "as_none":
        return None
    if kind == "as_string":
        text = str(content)
        return text if len(text) <= _LONGEST_STRING else Text(f"{text[:400]!r}…")
    if kind == "as_device":
        index = "" if content.get("index") is None else f", index={content['index']}"
        return Text(f"device(type={content['type']!r}{index})")
    if kind == "as_complex":
        return Text(complex(float(content["real"]), float(content["imag"])))
    if kind == "as_operator":
        return Text(str(content).removeprefix("torch.ops."))
    if kind == "as_string_to_argument":
        return {key: argument(item, on_graph) for key, item in content.items()}
    if kind == "as_graph" and on_graph:
        return on_graph(content)
    raise ValueError(f"its argument is of the unknown kind {kind}")


def value_of(graph: Json, leaf: Any) -> Value:
    """Describe the dtype and shape of a Name in `graph`, or the type of a literal."""
    if not isinstance(leaf, Name):
        return Value("none" if leaf is None else type(leaf).__name__, text=str(leaf)[:80])
    if tensor := graph["tensor_values"].get(leaf):
        device = tensor["device"]
        index = "" if device.get("index") is None else f":{device['index']}"
        dtype = _DTYPES.get(tensor["dtype"], f"dtype {tensor['dtype']}")
        return Value(
            "tensor",
            dtype,
            tuple(map(_size, tensor["sizes"])),
            tuple(map(_size, tensor["strides"])) if tensor["layout"] == _STRIDED else None,
            f"{device['type']}{index}",
            # A sparse tensor's shape does not give its size.
            stored_dtype=dtype if tensor["layout"] in _SPARSE else None,
        )
    for kind in ("int", "bool", "float"):
        if symbolic := graph.get(f"sym_{kind}_values", {}).get(leaf):
            return Value(kind, text=str(_size(symbolic)))
    custom = graph.get("custom_obj_values", {}).get(leaf)
    return Value("object", text=str(custom["class_fqn"]) if custom else None)


def example_sizes(graph: Json) -> dict[str, int]:
    """Find the value that each symbolic size had in the example inputs."""
    try:
        sizes = (size for meta in graph["tensor_values"].values() for size in meta["sizes"])
        hinted = [each for size in sizes if (each := size.get("as_expr")) and each.get("hint")]
        return {expression_text(each["expr_str"]): int(each["hint"]["as_int"]) for each in hinted}
    except (LookupError, AttributeError, TypeError, ValueError):  # Its nodes report the damage.
        return {}


def _size(union: Json) -> int | str:
    kind, content = variant(union)
    text = expression_text(content["expr_str"]) if kind == "as_expr" else str(content)
    return int(text) if text.isdecimal() else text
