"""Decides whether a value is close enough to the reference's.

By default each value is judged by its own scale and dtype. One that rounding in its last few bits
cannot explain gets a second chance: the reference is run in float64, and the value agrees if it is
about as close to that as the reference is. A value that depends on other random numbers is held
only to the spread of the reference's own values under several seeds.
"""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..fx.compat import OpOverload, TorchDispatchMode, tree_map_only
from ..fx.isolation import written_arguments
from ..model.errors import FxvizError
from .distance import is_comparable, max_abs_error, widened

# The share of a value that rounding may change. Kernels add up in other orders and approximate
# functions such as exp, which costs float32 about a hundred of its steps. Narrower types are
# computed in float32, and rounded once.
_ROUNDING = {torch.float64: 1e-9, torch.float32: 2e-5}
_NARROW_STEPS = 2
# How many times the reference's own error a value may have.
_WIDE_FACTOR, _NARROW_FACTOR = 8.0, 4.0
# Elements of this size that both sides have exactly are a mask's fill, and no part of the scale.
_FILL = 1e4
# The scale of a value that is all zeros.
_ZERO_SCALE = 1e-2


@dataclass(frozen=True)
class Tolerance:
    """Two numbers agree if they differ by at most `absolute + relative * abs(expected)`.

    With `is_default`, the user gave neither, and a value's own scale and dtype decide.
    """

    absolute: float
    relative: float
    is_default: bool = False

    @classmethod
    def of(cls, tolerance: float | None, rtol: float | None) -> Tolerance:
        is_default = tolerance is None and rtol is None
        return cls(
            1e-4 if tolerance is None else tolerance, 0 if rtol is None else rtol, is_default
        )

    def __post_init__(self) -> None:
        for name, value in (("tolerance", self.absolute), ("rtol", self.relative)):
            if (
                isinstance(value, bool)
                or not isinstance(value, numbers.Real)
                or not float(value) >= 0
            ):
                raise FxvizError(f"{name} is {value!r}. Pass a number that is 0 or more.")

    def allows(self, actual: torch.Tensor, expected: torch.Tensor, error: float) -> bool:
        if self.is_default:
            return not error or (not math.isinf(error) and is_close(actual, expected))
        if math.isinf(error) or error <= self.absolute or not self.relative:
            return error <= self.absolute and not math.isinf(error)
        a, b = widened(actual), widened(expected)
        return bool(torch.isclose(a, b, self.relative, self.absolute, equal_nan=True).all())

    def scaled_to(self, expected: torch.Tensor) -> Tolerance:
        """Give a fixed tolerance for a simulated signal, whose errors add up over its steps."""
        if not self.is_default or not expected.numel():
            return self
        largest = float(widened(expected).nan_to_num(0, 0, 0).abs().max())
        return Tolerance(self.absolute * (largest or _ZERO_SCALE), 0)


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def rounding_of(dtype: torch.dtype) -> float:
    """Give the share of a float that rounding alone may change."""
    return _ROUNDING.get(dtype.to_real()) or _NARROW_STEPS * torch.finfo(dtype).eps


def is_close(
    actual: torch.Tensor,
    expected: torch.Tensor,
    exact: torch.Tensor | None = None,
    least_scale: float = 0,
) -> bool:
    """Tell whether rounding explains a difference, given the value's own scale and dtype.

    `exact` is the reference's value from a run in float64. `least_scale` is for a value that may
    be what is left when larger ones cancel.
    """
    error = max_abs_error(actual, expected)
    if not error or math.isinf(error):
        return not error
    if exact is not None and not is_comparable(exact, expected):
        exact = None
    if not is_inexact(expected):
        # Rounding breaks a tie either way, which an argmax or a comparison then shows.
        ties = 0 if exact is None else int((exact != expected).sum())
        return int((actual != expected).sum()) <= _NARROW_FACTOR * ties
    finite = widened(expected).isfinite()
    a, b = widened(actual)[finite], widened(expected)[finite]
    sizes = b.abs()
    usual = float(sizes[(sizes < _FILL) | (a != b)].mean())
    weights = sizes + (max(usual, least_scale) or _ZERO_SCALE)
    rounding = rounding_of(expected.dtype)
    if float(((a - b).abs() / weights).max()) <= rounding:
        return True
    if exact is None or not (truth := widened(exact)[finite]).isfinite().all():
        return False
    # The fill of a mask is the least number of its dtype, which is another one in float64.
    truth = torch.where((sizes >= _FILL) & (a == b), b, truth)
    mine, theirs = ((each - truth).abs() / weights for each in (a, b))
    factor = _WIDE_FACTOR if expected.dtype.to_real() in _ROUNDING else _NARROW_FACTOR
    # The noise of a few elements may be small by chance.
    factor *= 1 + 2 / math.sqrt(b.numel())
    return bool(
        mine.max() <= factor * theirs.max() + rounding
        and rms(mine) <= factor * rms(theirs) + rounding / 2
    )


def is_within_spread(actual: torch.Tensor, samples: Sequence[torch.Tensor]) -> bool:
    """Tell whether a value could be one more of the reference's values under other seeds."""
    if not all(is_comparable(each, actual) for each in samples):
        return True
    values = [widened(each).nan_to_num(0, 0, 0) for each in (actual, *samples)]
    mean = torch.stack(values[1:]).mean(0)
    mine, *theirs = (rms(each - mean) for each in values)
    return mine <= (2 + 8 / math.sqrt(mean.numel() or 1)) * max(theirs)


def rms(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor)) / math.sqrt(tensor.numel() or 1)


@contextlib.contextmanager
def computing_in_float64(seed: int = 0) -> Iterator[None]:
    """Compute each op in float64, whatever the dtypes of its inputs and of its casts.

    A seed other than 0 moves the scores that an op chooses from, as 16-bit rounding may.
    """
    with _WideOps(seed) as ops, _WideFunctions(ops):
        yield


class _WideFunctions(TorchFunctionMode):
    """Functions such as `conv2d` and attention refuse mixed dtypes before they run any op."""

    def __init__(self, ops: _WideOps) -> None:
        super().__init__()
        self.ops = ops

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward):
            self.ops.is_backward = True
            try:
                return func(*args, **kwargs)
            finally:
                self.ops.is_backward = False
        try:
            result = func(*args, **kwargs)
        except (RuntimeError, ValueError):
            if "out" in kwargs or getattr(func, "__name__", "").endswith("_"):
                raise  # It would write to a copy.
            args, kwargs = tree_map_only(torch.Tensor, _wider, (args, kwargs))
            result = func(*args, **kwargs)
        # An RNN compares its input's dtype with its weights' in Python.
        return _wider(result) if isinstance(result, torch.dtype) else result


class _WideOps(TorchDispatchMode):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.ties = torch.Generator().manual_seed(seed) if seed else None
        self.is_backward = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, OpOverload) or op.is_view or "quantize" in op.name():
            return op(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags and op.name().startswith("aten::rand"):
            return op(*args, **kwargs)  # In float64 it would draw other numbers.
        if self.is_backward and op is torch.ops.aten._to_copy.default:
            return op(*args, **kwargs)  # Autograd gives each gradient the dtype of its tensor.
        written = {id(each) for each in written_arguments(op, args, kwargs)}
        wide, named = tree_map_only(
            _TYPED, lambda x: x if id(x) in written else _wider(x), (args, kwargs)
        )
        if self.ties and op.name() in _CHOICES and wide[0].is_floating_point():
            noise = torch.randn(wide[0].shape, generator=self.ties).to(wide[0])
            wide = (wide[0] * (1 + torch.finfo(torch.bfloat16).eps * noise), *wide[1:])
        try:
            return op(*wide, **named)
        except (RuntimeError, TypeError):  # It has no kernel for float64, or for mixed dtypes.
            narrow = next((x.dtype for x in args if id(x) in written), torch.float32)
            args, kwargs = tree_map_only(
                _TYPED, lambda x: _narrower(x, narrow, written), (args, kwargs)
            )
            return op(*args, **kwargs)


_CHOICES = ("aten::topk", "aten::max.dim")
_TYPED = (torch.Tensor, torch.dtype)
_WIDER = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64)
_WIDER[torch.complex64] = torch.complex128


def _wider(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in _WIDER:
        return value.to(_WIDER[value.dtype])
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def _narrower(value: Any, dtype: torch.dtype, written: set[int]) -> Any:
    is_wide = isinstance(value, torch.Tensor) and value.dtype is torch.float64
    return value.to(dtype) if is_wide and id(value) not in written else value
