"""How far one value is from another."""

from __future__ import annotations

import math
from typing import Any

import torch


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The dense tensors in a node's value, with quantised ones as the numbers that they mean."""
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in tensors_in(part)]
    found = [value] if isinstance(value, torch.Tensor) else []
    plain = (t.dequantize() if t.is_quantized else t for t in found if not t.is_nested)
    return [t for t in plain if t.layout is torch.strided and not t.is_meta]


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).cpu().double()


def max_abs_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Equal infinities and NaNs in the same place agree. Another shape is infinitely wrong."""
    a, b = widened(actual), widened(expected)
    if a.shape != b.shape:
        return math.inf
    error = (a - b).abs().nan_to_num(math.inf, math.inf)
    error[(a == b) | (a.isnan() & b.isnan())] = 0
    return float(error.max()) if error.numel() else 0.0


def statistics(tensors: list[torch.Tensor]) -> dict[str, float]:
    """`nan_count`, and the `min` and `max` of what is not NaN."""
    result: dict[str, float] = {"nan_count": 0}
    for tensor in map(widened, tensors):
        nans = int(tensor.isnan().sum())
        result["nan_count"] += nans
        numbers = tensor[~tensor.isnan()] if nans else tensor
        if numbers.numel():
            result["min"] = min(result.get("min", math.inf), float(numbers.min()))
            result["max"] = max(result.get("max", -math.inf), float(numbers.max()))
    return result
