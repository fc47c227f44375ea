"""Takes a second look at results that differ by more than rounding in their last bits.

Each look may clear a fault, and none adds one. They cost further runs of the reference, so a
healthy float32 model seldom needs any.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..fx.interpreter import RunOutput
from .distance import max_abs_error, widened
from .lossy import is_within_noise
from .results import OutputComparison, ResultDifference, as_tensor, values_of
from .tolerance import is_close, is_within_spread, rounding_of

# Runs the reference again from a seed, in float64 or not. It gives None if that cannot be done.
Repeat = Callable[[int, bool], RunOutput | None]

_SEEDS = 8
# Several ties may fall otherwise at once, in a way that no seed has tried.
_SWAY_FACTOR = 1.5
# A gradient that is zero in theory is the noise of larger ones, down to this share of them.
_GRADIENT_SHARE = 1e-2


def _cleared(
    comparison: OutputComparison, is_sound: Callable[[ResultDifference], bool]
) -> OutputComparison:
    found = [
        each._replace(text="") if each.text and each.is_numeric and is_sound(each) else each
        for each in comparison.differences
    ]
    return comparison._replace(differences=found)


def _value(output: RunOutput | None, each: ResultDifference) -> torch.Tensor | None:
    value = as_tensor(values_of(output).get(each.key or ())) if output else None
    return value if isinstance(value, torch.Tensor) else None


def against_float64(comparison: OutputComparison, repeat: Repeat) -> OutputComparison:
    """Clear each result that is about as close to a run in float64 as the reference's is."""

    @functools.cache
    def exact_values() -> dict[tuple[Any, ...], Any]:
        output = repeat(0, True)
        return values_of(output) if output else {}

    def is_sound(each: ResultDifference) -> bool:
        assert each.values
        a, b = each.values
        least = 0.0
        if each.name.startswith("The gradient"):
            others = (x.values[1] for x in comparison.differences if x.values and x is not each)
            sizes = (float(widened(x).abs().mean()) for x in others if x.numel())
            least = _GRADIENT_SHARE * max(sizes, default=0)
        exact = as_tensor(exact_values().get(each.key or ()))
        exact = exact if isinstance(exact, torch.Tensor) else None
        if exact is None and b.is_floating_point():
            # There can be no such run, so the reference is taken to have the usual error.
            exact = b.double() * (1 + rounding_of(b.dtype) / 2)
        if is_close(a, b, exact, least):
            return True
        if not (is_narrow and b.is_floating_point()) or (sway := _sway(each, repeat)) is None:
            return False
        gap = (a.double() - b.double()).nan_to_num(0, 0, 0)
        return is_close(a - gap.clamp(-sway, sway), b, exact, least)

    dtypes = {each.values[1].dtype for each in comparison.differences if each.values}
    is_narrow = bool(dtypes & {torch.float16, torch.bfloat16})
    return _cleared(comparison, is_sound)


def _sway(each: ResultDifference, repeat: Repeat) -> torch.Tensor | None:
    """Measure how far each element moves when near ties fall otherwise, if that can be run.

    In 16 bits, rounding alone sends a few tokens of a mixture of experts to another expert.
    """
    exact, moves = _value(repeat(0, True), each), []
    for seed in range(1, _SEEDS + 1):
        other = _value(repeat(seed, True), each)
        if exact is None or other is None or other.shape != exact.shape:
            return None
        moves.append((other - exact).nan_to_num(0, 0, 0).abs())
    return _SWAY_FACTOR * torch.stack(moves).amax(0)


def against_spread(comparison: OutputComparison, repeat: Repeat) -> OutputComparison:
    """Clear each random result that is no further out than the reference's under other seeds."""

    def is_sound(each: ResultDifference) -> bool:
        assert each.values
        found = (_value(repeat(seed, False), each) for seed in range(1, _SEEDS))
        samples = [each.values[1], *(value for value in found if value is not None)]
        is_random = any(max_abs_error(value, samples[0]) for value in samples)
        return is_random and is_within_spread(each.values[0], samples)

    found = _cleared(comparison, is_sound)
    if len(found.faults) == len(comparison.faults):
        return found
    pairs = zip(found.differences, comparison.differences, strict=True)
    text = "It draws other random numbers, so random results were held only to their usual spread."
    return OutputComparison(
        [new._replace(error=0.0) if new.text != old.text else new for new, old in pairs],
        [*found.unchecked, text],
    )


def against_noise(comparison: OutputComparison, expected: RunOutput) -> OutputComparison:
    """Clear each result of a comparison with a lossy step that this step's own noise explains."""

    def is_sound(each: ResultDifference) -> bool:
        reference = _value(expected, each)
        return bool(
            each.values and reference is not None and is_within_noise(*each.values, reference)
        )

    return _cleared(comparison, is_sound)
