"""One value of a run, which nothing will write to, and all that has been worked out about it."""

from __future__ import annotations

import math
from typing import Any

import torch

from .distance import is_dense, max_abs_error, statistics, tensors_in

# Differences up to this many roundings of a value's largest element are taken for noise.
_ROUNDINGS = 32
_SCALARS = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.Size)


class Sample:
    """Equal values of two stages are one Sample, so identity says that an input is unchanged."""

    __slots__ = ("_errors", "_statistics", "data", "form", "strides", "tensors")

    def __init__(self, data: Any, copy: bool = False) -> None:
        """`copy` is for a value that the running stage may still write to."""
        self.tensors = tensors_in(data)
        self.form = [(tensor.shape, tensor.dtype) for tensor in self.tensors]
        self.strides = [tensor.stride() for tensor in self.tensors]
        self.data = _copied(data) if copy else data
        if copy:
            self.tensors = tensors_in(self.data)
        self._statistics: dict[str, float] | None = None
        self._errors: dict[Sample, float] = {}

    @property
    def statistics(self) -> dict[str, float]:
        if self._statistics is None:
            self._statistics = statistics(self.tensors)
        return self._statistics

    @property
    def shapes(self) -> list[torch.Size]:
        return [shape for shape, _ in self.form]

    @property
    def scale(self) -> float:
        """The size of its largest finite extreme. A mask's huge fill value does not count."""
        ends = (abs(self.statistics.get(name, 0)) for name in ("min", "max"))
        return max((end for end in ends if end < 1e30), default=0) or 1.0

    @property
    def noise(self) -> float:
        """The difference that rounding alone can explain."""
        floats = (dtype for _, dtype in self.form if dtype.is_floating_point or dtype.is_complex)
        epsilon = max((torch.finfo(dtype).eps for dtype in floats), default=0)
        return min(_ROUNDINGS * epsilon, 0.01) * self.scale

    def error(self, expected: Sample) -> float:
        """The largest difference from a value of the reference. It is infinite for other shapes."""
        if expected is self:
            return 0.0
        found = self._errors.get(expected)
        if found is None:
            fits = len(self.tensors) == len(expected.tensors)
            errors = map(max_abs_error, self.tensors, expected.tensors) if fits else [math.inf]
            found = self._errors[expected] = max(errors, default=0.0)
        return found

    def holds(self, data: Any) -> bool:
        """Whether a value is this one, to the bit and with the same strides."""
        if isinstance(data, torch.Tensor):
            return is_dense(data) and self.strides == [data.stride()] and _same(data, self.data)
        return _same(data, self.data)


def _copied(data: Any) -> Any:
    if isinstance(data, torch.Tensor):
        # An opaque tensor is not compared, and a copy of one that MKL has packed is invalid.
        return data if data.is_mkldnn else data.clone()
    return [_copied(part) for part in data] if type(data) in (list, tuple) else data


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        alike = (first.shape, first.dtype, first.device) == (
            second.shape,
            second.dtype,
            second.device,
        )
        if not (alike and is_dense(first) and is_dense(second) and torch.equal(first, second)):
            return False
        # Zeros of two signs are equal, and yet divide differently.
        signed = first.dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16)
        return not signed or torch.equal(first.signbit(), second.signbit())
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return type(first) is type(second) and isinstance(first, _SCALARS) and first == second
