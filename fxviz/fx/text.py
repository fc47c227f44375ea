"""Formats node metadata and other Python objects as short text that holds no tensor's data."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

import torch
from torch import fx

from ..model.parts import Text
from .targets import annotation_text, target_text
from .values import ValueReader

LIMIT = 400
_ITEMS = 12
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_TENSOR_DATA = re.compile(r"\b(tensor|array)\(|Parameter containing")

# These keys are stored in the Node's own fields.
_READ_ELSEWHERE = {"val", "example_value", "tensor_meta", "stack_trace", "nn_module_stack"}
_READ_ELSEWHERE |= {"fwd_nn_module_stack"}


def meta_text(meta: Mapping[Any, Any]) -> dict[str, str]:
    result = {}
    for key, value in meta.items():
        if key in _READ_ELSEWHERE:
            continue
        try:
            text = value if type(value) is str else _SPECIAL.get(key, _text)(value)
        except Exception:
            text = bounded_text(value)
        result[str(key)] = text if len(text) <= LIMIT else _cut(text)
    return result


@lru_cache(maxsize=256)
def constant_text(value: Any) -> Text:
    """Format a dtype, a device or the like, with a cache, since a graph has few distinct ones."""
    return Text(bounded_text(value))


def bounded_text(value: Any) -> str:
    try:
        return _cut(_text(value))
    except Exception:
        return f"<{type(value).__name__}, which cannot be printed>"


def _cut(text: str) -> str:
    return text if len(text) <= LIMIT else text[: LIMIT - 1] + "…"


def _text(value: Any, depth: int = 0) -> str:
    if type(value) is int:
        return repr(value)
    if isinstance(value, enum.Enum):
        return str(value)
    if isinstance(value, str | bytes):
        return repr(value[:LIMIT])
    if value is None or isinstance(value, int | float):
        return repr(value)
    if isinstance(value, list | tuple | set | frozenset | Mapping):
        return _collection(value, depth + 1)
    if isinstance(value, torch.Tensor):
        return f"Tensor({ValueReader().tensor(value)})"
    if isinstance(value, fx.Node):
        return value.name
    if isinstance(value, torch.nn.Module | fx.Graph):
        return f"<{type(value).__name__}>"
    if callable(value) and hasattr(value, "__name__"):
        return target_text(value)
    if dataclasses.is_dataclass(value):
        fields = (
            f"{field.name}={_text(getattr(value, field.name), depth + 1)}"
            for field in dataclasses.fields(value)[:_ITEMS]
            if field.repr
        )
        return f"{type(value).__name__}({', '.join(fields) if depth < 3 else '…'})"
    if hasattr(value, "__array_interface__") and getattr(value, "ndim", None):
        return f"<{type(value).__name__} {value.dtype}{list(value.shape)}>"
    text = repr(value)
    return f"<{type(value).__name__}>" if _TENSOR_DATA.search(text) else _ADDRESS.sub("", text)


def _collection(value: Any, depth: int) -> str:
    if depth > 3:
        return "…"
    if isinstance(value, Mapping):
        pairs = islice(value.items(), _ITEMS)
        parts = [f"{_text(key, depth)}: {_text(item, depth)}" for key, item in pairs]
    else:
        parts = [_text(item, depth) for item in islice(value, _ITEMS)]
    if len(value) > _ITEMS:
        parts.append("…")
    ends = "[]" if isinstance(value, list) else "()" if isinstance(value, tuple) else "{}"
    return ends[0] + ", ".join(parts) + ends[1]


def _origins(sources: Any) -> str:
    """Format `from_node` as a chain of names. Its repr is slow, and full of memory addresses."""
    chains = []
    for source in sources[:_ITEMS]:
        names = [source.name]
        while source.from_node:
            source = source.from_node[0]
            if source.name != names[-1]:
                names.append(source.name)
        chains.append(" ← ".join(names))
    return ", ".join(chains)


def _pair(value: Any) -> str:
    first, second = value
    return f"({first!r}, {second!r})" if type(first) is type(second) is str else _text(value)


@lru_cache(maxsize=4096)
def _shared(value: Any) -> str:
    """Format an operator or a function, with a cache, since many nodes repeat it."""
    return _text(value)


def _functions(stack: Any) -> str:
    return f"[{', '.join(map(_shared, stack))}]" if len(stack) <= _ITEMS else _text(stack)


def graph_argument(argument: Any) -> str:
    """Return the source expression of a Dynamo graph's input, such as `L['x']`."""
    name = getattr(getattr(argument, "source", None), "name", "")
    return str(name() if callable(name) else name)


_SPECIAL: dict[str, Any] = {
    "from_node": _origins,
    "torch_fn": _pair,
    "original_aten": _shared,
    "source_fn_stack": _functions,
    "fwd_source_fn_stack": _functions,
    "grapharg": graph_argument,
    "quantization_annotation": annotation_text,
}
