"""Compares what a stage returns and writes with what the reference does."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..fx.interpreter import RunOutput, Written
from ..model.errors import FxvizError
from ..model.privacy import public
from .distance import max_abs_error, tensors_in, widened

_MOST_KEYS = 12


@dataclass(frozen=True)
class Tolerance:
    """Two numbers agree if they differ by at most `absolute + relative * abs(expected)`."""

    absolute: float
    relative: float

    @classmethod
    def of(cls, tolerance: float | None, rtol: float | None) -> Tolerance:
        return cls(1e-4 if tolerance is None else tolerance, 0.0 if rtol is None else rtol)

    def __post_init__(self) -> None:
        for name, value in (("tolerance", self.absolute), ("rtol", self.relative)):
            if (
                isinstance(value, bool)
                or not isinstance(value, numbers.Real)
                or not float(value) >= 0
            ):
                raise FxvizError(f"{name} is {value!r}. Pass a number that is 0 or more.")

    def allows(self, actual: torch.Tensor, expected: torch.Tensor, error: float) -> bool:
        if math.isinf(error) or error <= self.absolute or not self.relative:
            return error <= self.absolute and not math.isinf(error)
        a, b = widened(actual), widened(expected)
        return bool(torch.isclose(a, b, self.relative, self.absolute, equal_nan=True).all())


class ResultDifference(NamedTuple):
    """How far one result or piece of state is from the reference's."""

    error: float
    # What is wrong, as a sentence. It is empty if they agree.
    text: str = ""
    # The node that makes the value, and for state, the node that stands for it.
    maker: str | None = None
    holder: str | None = None
    values: tuple[torch.Tensor, torch.Tensor] | None = None


class OutputComparison(NamedTuple):
    differences: list[ResultDifference]
    unchecked: list[str]

    @property
    def error(self) -> float:
        return max((each.error for each in self.differences), default=0.0)

    @property
    def faults(self) -> list[ResultDifference]:
        return [each for each in self.differences if each.text]

    @property
    def faults_by_size(self) -> list[ResultDifference]:
        return sorted(self.faults, key=lambda fault: -fault.error)

    def describe(self) -> str:
        """Describe the worst fault, and count the others."""
        worst, *others = self.faults_by_size
        more = "So is another" if len(others) == 1 else f"So are {len(others)} more"
        return worst.text + public(f" {more} of its results and writes." if others else "")


def compare(actual: RunOutput, expected: RunOutput, tolerance: Tolerance) -> OutputComparison:
    found = OutputComparison([], [])
    if any(actual.keys) != any(expected.keys):
        found.unchecked.append("Only one side returns a dict, so the keys were not compared.")
    if any(actual.keys) and any(expected.keys) and actual.keys != expected.keys:
        mine, theirs = (
            listed([key or "none" for key in each.keys], _MOST_KEYS) for each in (actual, expected)
        )
        text = f"Its results have the keys {mine}, and the reference's have {theirs}."
        found.differences.append(ResultDifference(math.inf, text))
    elif actual.names is None or expected.names is None:
        _by_place(found, actual, expected, tolerance)
    else:
        _by_name(found, actual, expected, tolerance)
    for name, written, wanted in _state(actual.state, expected.state, found.unchecked):
        what = f"What it writes to {name if name.startswith('input ') else repr(name)}"
        _add(found, what, written.after, wanted, tolerance, written.maker, written.holder)
    for name in expected.gradients if actual.gradients else ():
        pair = actual.gradients.get(name), expected.gradients[name]
        _add(found, f"The gradient of {name}", *pair, tolerance, None, None)
    return found


def listed(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (", …" if names[most:] else "")


def _by_name(
    found: OutputComparison, actual: RunOutput, expected: RunOutput, tolerance: Tolerance
) -> None:
    theirs = dict(zip(expected.names or (), expected.results, strict=True))
    unmatched = []
    for name, (maker, value) in zip(actual.names or (), actual.results, strict=True):
        wanted = theirs[name][1] if name in theirs else None
        if value is None and wanted is not None:
            found.differences.append(ResultDifference(math.inf, public(f"{name} is missing.")))
        elif wanted is not None:
            _add(found, name, value, wanted, tolerance, maker, None)
        elif value is not None:
            unmatched.append(name)
    if unmatched:
        more = f", and neither have {len(unmatched) - 1} more results" if unmatched[1:] else ""
        found.unchecked.append(f"{unmatched[0]} has no counterpart in the reference{more}.")


def _by_place(
    found: OutputComparison, actual: RunOutput, expected: RunOutput, tolerance: Tolerance
) -> None:
    mine, theirs = actual.results, expected.results
    if len(mine) != len(theirs):  # Only some captures keep Python's numbers among the results.
        mine, theirs = (
            [r for r in each if isinstance(r[1], torch.Tensor)] for each in (mine, theirs)
        )
        if len(mine) == len(theirs):
            found.unchecked.append("Its results that are not tensors have no counterparts.")
    if len(mine) != len(theirs):
        text = public(f"It has {len(mine)} results, and the reference has {len(theirs)}.")
        found.differences.append(ResultDifference(math.inf, text))
    else:
        for number, ((maker, value), (_, wanted)) in enumerate(zip(mine, theirs, strict=True), 1):
            name = f"Result {number}" if len(mine) > 1 else "Its result"
            _add(found, name, value, wanted, tolerance, maker, None)


def _add(
    found: OutputComparison,
    name: str,
    value: Any,
    wanted: Any,
    tolerance: Tolerance,
    maker: str | None,
    holder: str | None,
) -> None:
    pair = tensors_in([_as_tensor(value), _as_tensor(wanted)])
    if len(pair) != 2:
        found.unchecked.append(f"{name} holds no numbers that can be compared.")
        return
    a, b = pair
    error, text = max_abs_error(a, b), ""
    if a.shape != b.shape:
        text = public(
            f"{name} has the shape {list(a.shape)}, and the reference's has {list(b.shape)}."
        )
    elif a.dtype != b.dtype:
        text = f"{name} is {a.dtype}, and the reference's is {b.dtype}."
        text = public(text.replace("torch.", ""))
    elif math.isinf(error):
        text = public(
            f"{name} has a NaN or an infinity where the reference's has none, or lacks one."
        )
    elif not tolerance.allows(a, b, error):
        text = public(f"{name} is off by {error:.3g}.")
    elif not a.numel():
        found.unchecked.append(f"{name} is empty, as the reference's is.")
    elif a.isnan().all():
        found.unchecked.append(f"{name} is all NaN, as the reference's is.")
    found.differences.append(ResultDifference(error, text, maker, holder, (a, b)))


def _as_tensor(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value if value.layout is torch.strided or value.is_nested else value.to_dense()
    if isinstance(value, int) and 2**53 < abs(value) < 2**63:  # A double would round it.
        return torch.tensor(value)
    return torch.tensor(value, dtype=torch.float64) if isinstance(value, int | float) else value


def _has_changed(written: Written) -> bool:
    pair = [] if written.after is written.before else tensors_in([written.before, written.after])
    return len(pair) == 2 and max_abs_error(*pair) > 0


def _state(
    mine: dict[str, Written], theirs: dict[str, Written], unchecked: list[str]
) -> Iterator[tuple[str, Written, Any]]:
    """Yield each piece of state that either side changes, with the reference's new value."""
    changed = {name: each for name, each in mine.items() if _has_changed(each)}
    unmatched = {name: each for name, each in changed.items() if name not in theirs}
    for name, wanted in theirs.items():
        if name in changed or _has_changed(wanted):
            # A tracer may rename a buffer. A pass may drop it, along with the write.
            own = mine.get(name) or _take_renamed(unmatched, wanted)
            yield name, own or Written(wanted.before, wanted.before, None), wanted.after
    if unmatched:
        names = listed([repr(name) for name in unmatched])
        unchecked.append(f"It writes to {names}, which the reference does not have.")


def _take_renamed(unmatched: dict[str, Written], wanted: Written) -> Written | None:
    for name, each in unmatched.items():
        if not _has_changed(Written(each.before, wanted.before, None)):
            return unmatched.pop(name)
    return None
