"""Reads shapes and dtypes from `fx_graph_runnable.py`, whose `forward` has no annotations.

Its `__init__` creates the weights and subgraphs, and its `load_args` describes each input with a
call such as `reader.tensor(buf0, (3, 5), dtype=torch.int64)`. Both are parsed, and never run.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from ...model.parts import Role, Value
from .statements import UNREADABLE, depth_of, dotted

_START = re.compile(r"reader\.\w+\(|\w+ = reader\.storage\(|self\.register_buffer\(|self\.\w+ = ")
_ATTRIBUTE = re.compile(r"""self\.(?:(\w+) = |register_buffer\(\s*["'](\w+)["'])""")
_NAME = re.compile(r"# (\w+)(?:, filtered out.*)?$")
_MOST_LINES = 200


class Weight(NamedTuple):
    role: Role
    value: Value | None


@dataclass
class Script:
    # Each input's value in order, and in `named` by the name in its comment.
    inputs: list[Value | None] = field(default_factory=list)
    named: dict[str, Value | None] = field(default_factory=dict)
    weights: dict[str, Weight] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)

    def input(self, name: str, place: int, count: int) -> Value | None:
        """Find an input's value by name, or by position if all `count` inputs are described."""
        if name in self.named:
            return self.named[name]
        return self.inputs[place] if count == len(self.inputs) else None


def read_script(lines: list[str]) -> Script:
    """Parse the lines of a class that are outside its `forward`."""
    script = Script()
    devices: dict[str, str | None] = {}
    for code in _statements(lines):
        if attribute := _ATTRIBUTE.match(code):
            _read_attribute(script, attribute[1] or attribute[2], code)
            continue
        value = None
        with suppress(*UNREADABLE):
            match ast.parse(code).body:
                case [ast.Assign(targets=[ast.Name(id=storage)], value=ast.Call() as call)]:
                    devices[storage] = _device(_keyword(call, "device"))
                case [ast.Expr(value=ast.Call() as call)]:
                    value = _input(call, code, devices)
        if code.startswith("reader."):
            script.inputs.append(value)
            if name := _NAME.search(code):
                script.named.setdefault(name[1], value)
    return script


def _statements(lines: list[str]) -> Iterator[str]:
    quoted = False
    for index, line in enumerate(lines):
        # The items of a list that could not be saved are described inside a string.
        quoted ^= line == '"""'
        if line.startswith("load_args._version"):
            return
        if not quoted and _START.match(line):
            end, depth = index + 1, depth_of(line)
            while depth > 0 and end < min(len(lines), index + _MOST_LINES):
                depth, end = depth + depth_of(lines[end]), end + 1
            yield "\n".join(lines[index:end])


def _input(call: ast.Call, code: str, devices: dict[str, str | None]) -> Value | None:
    match dotted(call.func), call.args:
        case "reader.tensor", [ast.Name(id=storage), sizes, *strides]:
            shape = _sizes(sizes, code)
            stride = _sizes(strides[0], code) if strides else _contiguous(shape)
            return Value("tensor", _dtype(call, "float32"), shape, stride, devices.get(storage))
        case "reader.symint", [hint]:
            symbol = _keyword(call, "expr")
            text = symbol.value if isinstance(symbol, ast.Constant) else _size(hint, code)
            return Value("int", text=str(text))
    return None


def _read_attribute(script: Script, name: str, code: str) -> None:
    is_buffer = code.startswith("self.register_buffer")
    if not is_buffer and "torch.nn.Parameter(" not in code:
        script.modules.add(name)
        return
    value = None
    with suppress(*UNREADABLE):
        calls = (part for part in ast.walk(ast.parse(code)) if isinstance(part, ast.Call))
        value = next(filter(None, (_stored(call, code) for call in calls)), None)
    role: Role = "constant" if name.startswith("_tensor_constant") else "buffer"
    script.weights[name] = Weight(role if is_buffer else "parameter", value)


def _stored(call: ast.Call, code: str) -> Value | None:
    """Read a weight's shape and dtype.

    A large one prints as a random tensor, a small one as a repr.
    """
    match dotted(call.func), call.args:
        case "torch.randn", [sizes]:
            return Value("tensor", _dtype(call, "float32"), _sizes(sizes, code))
        case "torch.randint", _ if size := _keyword(call, "size"):
            return Value("tensor", _dtype(call, "int64"), _sizes(size, code))
        case "tensor", [data] if not _keyword(call, "size"):
            shape = []
            while isinstance(data, ast.List) and data.elts:
                shape.append(len(data.elts))
                data = data.elts[0]
            first = data.operand if isinstance(data, ast.UnaryOp) else data
            kind = type(first.value) if isinstance(first, ast.Constant) else float
            dtype = {bool: "bool", int: "int64", float: "float32"}.get(kind)
            if dtype and isinstance(first, ast.Constant | ast.Name):
                return Value("tensor", _dtype(call, dtype), tuple(shape))
    return None


def _keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _dtype(call: ast.Call, default: str) -> str | None:
    given = _keyword(call, "dtype")
    return dotted(given).removeprefix("torch.") or None if given else default


def _device(given: ast.expr | None) -> str | None:
    match given:
        case None:
            return "cpu"
        case ast.Constant(value=str(name)):
            return name
        case ast.Call(keywords=parts):
            return ":".join(str(ast.literal_eval(part.value)) for part in parts) or None
    return None


def _sizes(sizes: ast.expr, code: str) -> tuple[int | str, ...]:
    if not isinstance(sizes, ast.Tuple | ast.List):
        raise ValueError("these are not sizes")
    return tuple(_size(size, code) for size in sizes.elts)


def _size(size: ast.expr, code: str) -> int | str:
    if isinstance(size, ast.Constant) and type(size.value) is int and size.value < 2**63:
        return size.value
    # sympy writes a product with no spaces, and a formatter adds them.
    return re.sub(r" (\*+|//) ", r"\1", ast.get_source_segment(code, size) or "?")


def _contiguous(shape: tuple[int | str, ...]) -> tuple[int, ...] | None:
    steps = [max(size, 1) for size in shape[1:] if isinstance(size, int)]
    known = len(steps) == len(shape[1:])
    return tuple(prod(steps[index:]) for index in range(len(shape))) if known else None
