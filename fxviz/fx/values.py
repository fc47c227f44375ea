"""Describes the values that tracers leave in `node.meta`, without adding a guard.

`str(size)` and `size.node.expr` are safe. `int(size)`, `len(tensor)` and comparisons would
specialise the user's graph for good.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import torch
from msgspec.structs import replace
from torch.fx.passes.shape_prop import TensorMetadata

from ..model.parts import Value
from ..ops.formulas import size_in_bytes

MISSING: Any = object()
Range = tuple[int | None, int | None]

_SYMBOLIC = {torch.SymInt: "int", torch.SymFloat: "float", torch.SymBool: "bool"}
_NONE = Value("none", text="None")


def traced_value(meta: Mapping[str, Any]) -> Any:
    """Return a node's traced value from whichever meta key holds it, or MISSING."""
    if "val" in meta:
        return meta["val"]
    if "example_value" in meta:
        return meta["example_value"]
    value = meta.get("tensor_meta")
    return MISSING if value is None else value


def is_packed(value: Any) -> bool:
    """Return whether a tensor is quantised, or is a subclass that holds inner tensors."""
    return isinstance(value, torch.Tensor) and (
        value.is_quantized or hasattr(value, "__tensor_flatten__")
    )


def is_packed_object(value: Any) -> bool:
    """Return whether a value is the packed weight of a `torch.ao` linear layer or convolution."""
    return isinstance(value, torch.ScriptObject) and hasattr(value, "unpack")


def is_container(value: Any) -> bool:
    return isinstance(value, list | tuple | dict) and not isinstance(
        value, torch.Size | TensorMetadata
    )


def leaves(value: Any) -> list[Any]:
    """List the leaves of a nested value, in pytree order."""
    if not is_container(value):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    return [leaf for part in parts for leaf in leaves(part)]


def output_places(container: Any) -> dict[Any, int]:
    """Map each key or index whose item is a single leaf to its index in `leaves(container)`."""
    is_dict = isinstance(container, dict)
    places, place = {}, 0
    for key, item in container.items() if is_dict else enumerate(container):
        if not is_container(item):
            places[key] = place
            if not is_dict:
                places[key - len(container)] = place
        place += len(leaves(item))
    return places


def read_range(bounds: Any) -> Range:
    def whole(bound: Any) -> int | None:
        return int(bound) if getattr(bound, "is_Integer", False) else None

    return whole(bounds.lower), whole(bounds.upper)


class ValueReader:
    """Makes one record for each distinct value, and collects the ranges of symbolic sizes."""

    def __init__(self) -> None:
        self.ranges: dict[str, Range] = {}
        # What each symbolic size was in the example inputs.
        self.examples: dict[str, int] = {}
        self._tensors: dict[Any, Value] = {}
        # By id(), since the nodes of a recorded run share their fake tensors.
        self._described: dict[int, tuple[torch.Tensor, Value]] = {}
        self._expressions: dict[Any, str] = {}

    def outputs(self, value: Any) -> list[Value]:
        if isinstance(value, torch.Tensor):
            if id(value) not in self._described:
                self._described[id(value)] = value, self.tensor(value)
            return [self._described[id(value)][1]]
        return [] if value is MISSING else [self._leaf(leaf) for leaf in leaves(value)]

    def tensor(self, tensor: torch.Tensor) -> Value:
        value = self._outside(tensor)
        if not hasattr(tensor, "__tensor_flatten__"):
            return value
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        parts = [self.tensor(part) for part in inner if isinstance(part, torch.Tensor)]
        sizes = [size for part in parts if (size := size_in_bytes(part)) is not None]
        if not sizes or len(sizes) < len(parts):
            return value
        largest = parts[sizes.index(max(sizes))]
        dtype = largest.stored_dtype or largest.dtype
        return replace(value, stored_bytes=sum(sizes), stored_dtype=dtype)

    def packed_object(self, packed: Any) -> Value:
        """Describe the object in which `torch.ao` keeps a layer's weight and bias."""
        weight, bias = packed.unpack()
        value = self.tensor(weight)
        size = (size_in_bytes(value) or 0) + (0 if bias is None else bias.nbytes)
        return replace(value, kind="object", stored_bytes=size, stored_dtype=value.dtype)

    def _outside(self, tensor: torch.Tensor) -> Value:
        dtype, device = tensor.dtype, tensor.device
        if tensor.layout is torch.strided and not tensor.is_nested:
            return self._tensor(dtype, tensor.shape, tensor.stride(), device)
        try:
            value = self._tensor(dtype, tensor.shape, None, device)
        except RuntimeError:  # A strided nested tensor has no one shape.
            return Value("tensor", _dtype(dtype), device=str(device), text="nested tensor")
        # A sparse tensor's shape does not give its size, and a fake one has no count of values.
        return replace(value, stored_dtype=value.dtype) if "sparse" in str(tensor.layout) else value

    def _tensor(self, dtype: Any, shape: Any, stride: Any, device: Any) -> Value:
        key = (dtype, tuple(shape), stride, device)
        try:
            value = self._tensors.get(key)
        except TypeError:  # Symbolic sizes refuse to be hashed.
            key = (dtype, self._sizes(shape), stride and self._sizes(stride), device)
            value = self._tensors.get(key)
        if value is None:
            where = None if device is None else str(device)
            steps = None if stride is None else self._sizes(stride)
            value = Value("tensor", _dtype(dtype), self._sizes(shape), steps, where)
            self._tensors[key] = value
        return value

    def _sizes(self, sizes: Any) -> tuple[int | str, ...]:
        found = (size if type(size) is int else self._symbolic(size) for size in sizes)
        return tuple(int(s) if isinstance(s, str) and s.isdigit() else s for s in found)

    def _symbolic(self, size: Any) -> str:
        expression = getattr(getattr(size, "node", None), "expr", None)
        if expression is None:
            return str(size)
        if expression not in self._expressions:
            self._expressions[expression] = str(expression)
            if type(size.node.hint) is int and expression.free_symbols:
                self.examples[str(expression)] = size.node.hint
            known = getattr(size.node.shape_env, "var_to_range", {})
            for symbol in sorted(expression.free_symbols & known.keys(), key=str):
                self.ranges.setdefault(str(symbol), read_range(known[symbol]))
        return self._expressions[expression]

    def _leaf(self, value: Any) -> Value:
        if isinstance(value, torch.Tensor):
            return self.tensor(value)
        if value is None:
            return _NONE
        if isinstance(value, TensorMetadata):
            return self._tensor(value.dtype, value.shape, value.stride, None)
        if isinstance(value, torch.Size):
            return Value("size", text=f"[{', '.join(map(str, self._sizes(value)))}]")
        if type(value) in _SYMBOLIC:
            return Value(_SYMBOLIC[type(value)], text=self._symbolic(value))
        if isinstance(value, bool | int | float | complex | str | torch.dtype | torch.device):
            return Value(type(value).__name__, text=str(value)[:80])
        name = type(value).__name__
        with contextlib.suppress(Exception):
            name = str(value.script_class_name)
        return Value("object", text=name)


def _dtype(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
