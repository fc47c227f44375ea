"""Compares what a stage returns and writes with what the reference does."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..fx.interpreter import Literals, RunOutput, Written
from ..model.privacy import public
from ..report import listed
from .distance import max_abs_error, tensors_in
from .tolerance import Tolerance as Tolerance

_MOST_KEYS = 12


class ResultDifference(NamedTuple):
    """How far one result or piece of state is from the reference's."""

    error: float
    # What is wrong, as a sentence. It is empty if they agree.
    text: str = ""
    # The node that makes the value, and for state, the node that stands for it.
    maker: str | None = None
    holder: str | None = None
    values: tuple[torch.Tensor, torch.Tensor] | None = None
    # How sentences name it, and where `values_of` lists the reference's value.
    name: str = ""
    key: tuple[Any, ...] | None = None
    # Whether only its numbers can be wrong, as its shape, dtype and NaNs are right.
    is_numeric: bool = False


class OutputComparison(NamedTuple):
    differences: list[ResultDifference]
    unchecked: list[str]
    # Whether any numbers were compared.
    is_empty: bool = False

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
        text = f"Its results have the keys {_keys(actual)}, "
        text += f"and the reference's have {_keys(expected)}."
        found.differences.append(ResultDifference(math.inf, text))
    elif actual.names is None or expected.names is None:
        _by_place(found, actual, expected, tolerance)
    else:
        _by_name(found, actual, expected, tolerance)
    _compare_literals(found, actual.literals, expected.literals)
    for name, written, wanted in _state(actual.state, expected.state, found.unchecked):
        what = f"What it writes to {name if name.startswith('input ') else repr(name)}"
        _add(found, what, written.after, wanted, tolerance, written.maker, written.holder)
        # A tracer that made the write itself leaves the right values for one call only.
        if not found.faults and _starts_at_the_end(written, expected.state.get(name), tolerance):
            text = public(f"It never writes to {name!r}, which starts with the written values.")
            found.differences.append(ResultDifference(math.inf, text, None, written.holder))
    for name in expected.gradients if actual.gradients else ():
        pair = actual.gradients.get(name), expected.gradients[name]
        _add(found, f"The gradient of {name}", *pair, tolerance, None, None)
    keys = {(id(value),): key for key, value in values_of(expected).items()}
    differences = [each._replace(key=keys.get(each.key or (0,))) for each in found.differences]
    is_empty = not any(each.text or _has_numbers(each) for each in differences)
    return OutputComparison(differences, found.unchecked, is_empty)


def values_of(output: RunOutput) -> dict[tuple[Any, ...], Any]:
    """List all that a run gave, under keys that are the same in another run."""
    tensors = [value for _, value in output.results if isinstance(value, torch.Tensor)]
    others = [value for _, value in output.results if not isinstance(value, torch.Tensor)]
    return {
        **{("state", name): written.after for name, written in output.state.items()},
        **{("tensor", place): value for place, value in enumerate(tensors)},
        **{("number", place): value for place, value in enumerate(others)},
        **{("gradient", name): value for name, value in output.gradients.items()},
    }


def _has_numbers(difference: ResultDifference) -> bool:
    return bool(difference.values and not difference.values[1].isnan().all())


def _compare_literals(found: OutputComparison, mine: Literals, theirs: Literals) -> None:
    if mine is None or theirs is None or found.faults:
        return
    if len(mine) != len(theirs):  # Only some captures keep them.
        if any(each is not ... for each in (*mine, *theirs)):
            found.unchecked.append("Its results that are None or text have no counterparts.")
        return
    for number, (a, b) in enumerate(zip(mine, theirs, strict=True), 1):
        if a != b:
            kinds = [{None: "None", ...: "numbers"}.get(each, "text") for each in (a, b)]
            other = "other " * (kinds[0] == kinds[1])
            text = f"Result {number} is {kinds[0]}, and the reference's is {other}{kinds[1]}."
            found.differences.append(ResultDifference(math.inf, public(text)))


def _keys(output: RunOutput) -> str:
    keys = [key or "none" for key in output.keys]
    return ", ".join(keys[:_MOST_KEYS]) + (", …" if keys[_MOST_KEYS:] else "")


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
    pair = tensors_in([as_tensor(value), as_tensor(wanted)])
    if len(pair) != 2:
        found.unchecked.append(f"{name} holds no numbers that can be compared.")
        return
    a, b = pair
    if tolerance.is_default and not isinstance(value, torch.Tensor) and a.dtype == b.dtype:
        # A Python float is most often the item of a float32 tensor.
        is_whole = isinstance(value, int) and isinstance(wanted, int) and abs(wanted) < 2**63
        fits = not is_whole and 1e-30 < abs(wanted) < 1e30
        a, b = (x.long() if is_whole else x.float() if fits else x for x in pair)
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
    is_numeric = a.dtype == b.dtype and math.isfinite(error)
    key = (id(wanted),)  # `compare` turns it into a key of `values_of`.
    found.differences.append(
        ResultDifference(error, text, maker, holder, (a, b), name, key, is_numeric)
    )


def as_tensor(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value if value.layout is torch.strided or value.is_nested else value.to_dense()
    if isinstance(value, int) and 2**53 < abs(value) < 2**63:  # A double would round it.
        return torch.tensor(value)
    return torch.tensor(value, dtype=torch.float64) if isinstance(value, int | float) else value


def has_changed(written: Written) -> bool:
    pair = [] if written.after is written.before else tensors_in([written.before, written.after])
    return len(pair) == 2 and max_abs_error(*pair) > 0


def _state(
    mine: dict[str, Written], theirs: dict[str, Written], unchecked: list[str]
) -> Iterator[tuple[str, Written, Any]]:
    """Yield each piece of state that either side changes, with the reference's new value."""
    changed = {name: each for name, each in mine.items() if has_changed(each)}
    unmatched = {name: each for name, each in changed.items() if name not in theirs}
    for name, wanted in theirs.items():
        if name in changed or has_changed(wanted):
            # A tracer may rename a buffer. A pass may drop it, along with the write.
            own = mine.get(name) or _take_renamed(unmatched, wanted)
            yield name, own or Written(wanted.before, wanted.before, None), wanted.after
    if unmatched:
        names = listed([repr(name) for name in unmatched])
        unchecked.append(f"It writes to {names}, which the reference does not have.")


def _starts_at_the_end(mine: Written, theirs: Written | None, tolerance: Tolerance) -> bool:
    pair = tensors_in([mine.before, theirs.before]) if theirs and not has_changed(mine) else []
    return len(pair) == 2 and not tolerance.allows(pair[0], pair[1], max_abs_error(*pair))


def _take_renamed(unmatched: dict[str, Written], wanted: Written) -> Written | None:
    for name, each in unmatched.items():
        if not has_changed(Written(each.before, wanted.before, None)):
            return unmatched.pop(name)
    return None
