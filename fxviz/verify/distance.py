"""Measures how far one value is from another. A `Sample` caches the measures of one value."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from ..fx.compat import tree_leaves, tree_map_only
from ..fx.isolation import bytes_of
from ..fx.nesting import copy_of

# In these, a difference of two close numbers is exact, so they need no wider copy.
_EXACT_ENOUGH = (torch.float32, torch.float64)
# These have more digits than a double.
_LONG = (torch.int64, torch.uint64)

# More memory than this may be a whole data set, of which only the batch is copied.
_DATA_BYTES = 2**24


def tensors_in(value: Any) -> list[torch.Tensor]:
    """List the dense tensors in a node's value. Quantised ones are dequantised."""
    if type(value) is torch.Tensor and value.dtype in _EXACT_ENOUGH:  # Nearly every value is.
        plain = value.layout is torch.strided and not value.is_meta and not value.is_nested
        return [value] if plain else []
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in tensors_in(part)]
    if not isinstance(value, torch.Tensor) or value.is_nested or value.is_meta:
        return []
    if value.is_quantized or is_packed(value):
        return [value.dequantize()]
    return [value] if value.layout is torch.strided else []


def is_dense(value: Any) -> bool:
    """Whether a value is an ordinary tensor, whose memory holds just its numbers."""
    return (
        type(value) is torch.Tensor
        and value.layout is torch.strided
        and not (value.is_meta or value.is_nested or value.is_quantized)
    )


def copied(value: Any) -> Any:
    """Copy the tensors in a value, with their strides and the memory that they share.

    A built program may depend on both, and on being given one tensor twice.
    """
    tensors = {id(each): each for each in tree_leaves(value) if isinstance(each, torch.Tensor)}
    copies: dict[int, torch.Tensor] = {}
    sharing: dict[int, dict[int, torch.Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        if is_dense(plain := tensor.detach()) and not (plain.is_conj() or plain.is_neg()):
            sharing[plain.untyped_storage().data_ptr()][key] = plain
        else:
            copies[key] = copy_of(tensor)
    for views in sharing.values():
        (key, first), *others = views.items()
        if not others and first.is_contiguous() and first.untyped_storage().nbytes() > _DATA_BYTES:
            copies[key] = copy_of(first)
            continue
        storage: Any = bytes_of(first.untyped_storage()).clone().untyped_storage()
        for key, x in views.items():
            copies[key] = x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())
    return tree_map_only(torch.Tensor, lambda each: copies[id(each)], value)


def is_packed(tensor: torch.Tensor) -> bool:
    """Whether it is a subclass that holds a quantised weight, and knows how to unpack it."""
    return type(tensor).dequantize is not torch.Tensor.dequantize


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Convert to float64 on the CPU. A complex number becomes a last dimension of two."""
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.cpu().double()


def gaps(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Give the absolute difference at each place of two values, in the layout of `widened`."""
    a, b = widened(actual), widened(expected)
    found = (a - b).abs().nan_to_num(math.inf, math.inf)
    found[(a == b) | (a.isnan() & b.isnan())] = 0
    if actual.dtype == expected.dtype and actual.dtype in _LONG:
        exact = actual.cpu().view(torch.int64) - expected.cpu().view(torch.int64)
        return torch.where(found < 2**53, exact.abs().double(), found)  # Far ones may wrap round.
    return found


def max_abs_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Give the largest difference. Matching NaNs agree, and another shape is infinitely wrong."""
    alike = actual.dtype == expected.dtype and actual.dtype in _EXACT_ENOUGH
    if alike and actual.shape == expected.shape and actual.numel():
        quick = float((actual - expected).detach().abs_().max())
        if math.isfinite(quick):
            return quick
    if not is_comparable(actual, expected):
        return math.inf
    return float(gaps(actual, expected).max()) if actual.numel() else 0.0


def is_comparable(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    return (actual.shape, actual.is_complex()) == (expected.shape, expected.is_complex())


def statistics(tensors: list[torch.Tensor]) -> dict[str, float]:
    """Measure `nan_count`, and the `min` and `max` of the elements that are not NaN."""
    result: dict[str, float] = {"nan_count": 0}
    for tensor in tensors:
        numbers = tensor if tensor.dtype in _EXACT_ENOUGH else widened(tensor)
        low, high = map(float, torch.aminmax(numbers)) if numbers.numel() else (math.nan, math.nan)
        if math.isnan(low):
            numbers = numbers[~numbers.isnan()]
            result["nan_count"] += tensor.numel() * (1 + tensor.is_complex()) - numbers.numel()
            if not numbers.numel():
                continue
            low, high = map(float, torch.aminmax(numbers))
        result["min"] = min(result.get("min", math.inf), low)
        result["max"] = max(result.get("max", -math.inf), high)
    return result


def weight_statistics(tensor: torch.Tensor) -> dict[str, float]:
    """Measure `statistics`, with the `count` of elements and their root mean square, `rms`."""
    tensors = tensors_in(tensor)
    found = statistics(tensors)
    if "min" in found:
        numbers = tensors[0] if tensors[0].dtype in _EXACT_ENOUGH else widened(tensors[0])
        found["count"] = numbers.numel()
        found["rms"] = float(torch.linalg.vector_norm(numbers)) / math.sqrt(numbers.numel())
    return found


def sqnr_db(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Give the ratio of the expected signal's power to that of the difference, in decibels."""
    if not is_comparable(actual, expected):
        return -math.inf
    signal = widened(expected)
    noise = (widened(actual) - signal).square().sum()
    return math.inf if noise == 0 else float(10 * torch.log10(signal.square().sum() / noise))


# Differences up to this many roundings of a value's largest element are taken for noise.
_ROUNDINGS = 32
# Up to this many tensors, each of up to this many elements, are measured in one call.
_STACKED, _SMALL_ELEMENTS = 64, 2**14
_SCALARS = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.Size)


class Sample:
    """A node's value, with its cached statistics and errors.

    Equal values in two stages share one Sample, so `is` tells whether an input is unchanged.
    """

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
    def is_wide(self) -> bool:
        """Whether it is one tensor of float32 or float64."""
        return len(self.form) == 1 and self.form[0][1] in _EXACT_ENOUGH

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
        """Give the largest difference from a value of the reference. Another shape gives inf."""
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


def measure_together(pairs: Iterable[tuple[Sample, Sample]]) -> None:
    """Fill in the statistics and errors of small values, given with those that they should equal.

    For a small tensor, calling an op costs more than its arithmetic, so like ones are stacked.
    Any other value, and one that is not finite, is left to be measured when it is asked.
    """
    alike: dict[Any, list[tuple[Sample, Sample]]] = defaultdict(list)
    for pair in pairs:
        actual, expected = pair
        if actual._statistics is None and actual.is_wide and actual.form == expected.form:
            alike[actual.form[0], actual.tensors[0].device].append(pair)
    for ((shape, _), _), group in alike.items():
        if not 0 < shape.numel() <= _SMALL_ELEMENTS:
            continue
        for start in range(0, len(group), _STACKED):
            part = group[start : start + _STACKED]
            mine, theirs = (
                torch.stack([each.tensors[0] for each in side]).reshape(len(part), -1)
                for side in zip(*part, strict=True)
            )
            measures = torch.stack([mine.amin(1), mine.amax(1), (mine - theirs).abs_().amax(1)], 1)
            for (actual, expected), (low, high, error) in zip(part, measures.tolist(), strict=True):
                if math.isfinite(error):
                    actual._statistics = {"nan_count": 0, "min": low, "max": high}
                    actual._errors[expected] = error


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
