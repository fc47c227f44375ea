"""Annotations such as `f32[s77, 16][16, 1]cpu` and `Sym(u0 >= 0)` as Values."""

from __future__ import annotations

import re
from functools import lru_cache

from ...schema.parts import Value

# An output that the text skips, because nothing picks it or it has no annotation.
UNKNOWN = Value("unknown", text="?")

# A tensor subclass wraps the annotation in its name: `DTensor(f32[4], S(0))`.
_TENSOR = re.compile(
    r"(?:(\w+)\()?(b[fc]|[fiucb])(\d\w*)\[([^\]]*)\](?:\[([^\]]*)\])?([a-z]\w*(?::\d+)?)?"
)
# The subclasses that hold quantised numbers, and print as the floats that they stand for.
_PACKED = re.compile(r"[iI]nt[x1-8]|Float8|^MX|NF4|FP4|Quantized")
_DTYPES = {
    "bf": "bfloat",
    "bc": "bcomplex",
    "f": "float",
    "i": "int",
    "u": "uint",
    "c": "complex",
    "b": "bits",
}
_BOOLEAN = re.compile(r"[<>]|^\(*~?\(*(Eq|Ne|And|Or|Not|True|False)\b")
_REAL = re.compile(r"\bzu?f\d|\d\.\d|Float|TrueDiv|OpaqueUnaryFn|RoundDecimal")
_CALL = re.compile(r"(\w*)\(([^()]*)\)")
_RANGE = re.compile(r"(\w{1,40}): (?:VR\[|ValueRanges\(lower=)([^,]{1,40}), (?:upper=)?([^,\])]*)")
_INTEGER = re.compile(r"-?[0-9]{1,30}")


@lru_cache(maxsize=4096)
def read_value(annotation: str) -> Value | None:
    """None for an annotation that is a Python type, which says nothing of the value."""
    if annotation.startswith("Sym(") and annotation.endswith(")"):
        text = annotation[4:-1]
        return Value(_kind(text), text=text)
    match = _TENSOR.match(annotation)
    if match is None:
        return None
    subclass, letters, bits, shape, stride, device = match.groups()
    steps = None if stride is None else _sizes(stride)
    stored = "packed" if _PACKED.search(subclass or "") else None
    return Value("tensor", _dtype(letters, bits), _sizes(shape), steps, device, stored_dtype=stored)


def read_ranges(lines: list[str]) -> dict[str, tuple[int | None, int | None]]:
    """From the `Range constraints:` line under an ExportedProgram."""
    line = next((line for line in lines if line.startswith("Range constraints:")), "")
    return {
        name: (_integer(lower), _integer(upper))
        for name, lower, upper in _RANGE.findall(line)
        # `s0 + 1: VR[...]` bounds an expression, not a symbol.
        if f"{{{name}:" in line or f", {name}:" in line
    }


def _integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def _dtype(letters: str, bits: str) -> str:
    if letters + bits == "b8":
        return "bool"
    return _DTYPES[letters] + re.sub(r"(?<=\d)(?=e\d)|(?<=n)(?=x\d)", "_", bits)


def _sizes(text: str) -> tuple[int | str, ...]:
    sizes: list[str] = []
    depth = 0
    for part in text.split(",") if text.strip() else ():
        if depth > 0:  # The comma was inside `Max(1, s0)`.
            sizes[-1] += f",{part}"
        else:
            sizes.append(part.strip())
        depth += part.count("(") - part.count(")")
    return tuple(int(size) if _INTEGER.fullmatch(size) else size for size in sizes)


def _kind(expression: str) -> str:
    """The text does not say whether a symbol is an int, a float or a bool, but its form does."""
    if _BOOLEAN.search(expression) and not expression.startswith("Piecewise"):
        return "bool"
    count = 1
    while count and "ToInt(" in expression and len(expression) < 2000:
        expression, count = _CALL.subn(
            lambda call: "1" if call[1].endswith("ToInt") else f"{call[1]} {call[2]} ", expression
        )
    return "float" if _REAL.search(expression) else "int"
