"""Ranks the earlier compiles of a function by how much they differ from a recompile.

torch logs only the first check that failed for each earlier compile, with the last used in front.
It also logs each compile's whole tree of guards, so the differences are counted from those.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping

from ...model.sizes import size_of
from ..compiles import CompileAttempt, FailedGuard, NodeEvent, Requirements, unpack
from .guards import SIZE, STATE, plain, read_condition

_GUARD = re.compile(r"^[ |+-]*([A-Z_]+): (.+)", re.MULTILINE)
_TENSOR = re.compile(
    r"check_tensor\((.+?), (\w+), (Disp.*?\)), ([\w.]+), device=(\w+), requires_grad=(\w+), "
    r"size=\[(.*?)\], stride=\[(.*?)\]"
)
_COMPARISONS = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "==": operator.eq,
    "!=": operator.ne,
}
_COMPARISON = re.compile(f" ({'|'.join(_COMPARISONS)}) ")
_GLOBAL_STATE = "GLOBAL_STATE"


def _requirements(compile: CompileAttempt | None) -> Requirements:
    """Parse a compile's guards, once. A compile that logged none requires nothing."""
    if compile is None or not compile.diagnostics.guard_tree:
        return Requirements()
    if compile.diagnostics.requirements is None:
        found = compile.diagnostics.requirements = Requirements()
        for kind, line in _GUARD.findall(unpack(compile.diagnostics.guard_tree)):
            text = plain(line)
            if kind == "LAMBDA_GUARD":
                # A stride follows from the sizes, so it is no further difference.
                found.conditions += [text] * (".stride()" not in text)
            elif kind == _GLOBAL_STATE:
                found.values[kind] = line
            elif tensor := _TENSOR.match(text):
                found.values |= _tensor_values(*tensor.groups())
            elif (condition := read_condition(text))[0]:
                found.values[condition[0]] = condition[1]
    return compile.diagnostics.requirements


def _tensor_values(
    name: str, kind: str, keys: str, dtype: str, device: str, grad: str, size: str, stride: str
) -> dict[str, str]:
    sizes = size.split(", ") if size else []
    return {
        name: kind,
        f"the dispatch key set of {name}": keys,
        f"the device index of {name}": device,
        f"{name}.dtype": dtype,
        f"{name}.requires_grad": grad,
        f"{name}.ndim": str(len(sizes)),
        f"{name}.stride()": "contiguous" if stride.split(", ")[-1] in ("1", "") else "strided",
        **{f"{name}.size()[{index}]": n for index, n in enumerate(sizes) if n.isdigit()},
    }


def nearest_first(event: NodeEvent, compile: CompileAttempt) -> list[FailedGuard]:
    """Sort a recompile's failed guards, with that of the most similar earlier compile first."""
    if len(event.guards) < 2:
        return event.guards
    numbers = {name: n for name, n in event.values.items() if re.fullmatch(r"-?\d{1,20}", n)}
    now = numbers | _requirements(compile).values
    # A value that failed for one compile fails for every compile that demands it.
    refuted = {
        (subject, _requirements(each.earlier).values.get(subject))
        for each in event.guards
        for subject in [_subject(each)]
    }

    def distance(failed: FailedGuard) -> tuple[bool, int, int, int]:
        then = _requirements(failed.earlier)
        differing = {_subject(failed)} | {
            subject
            for subject, value in then.values.items()
            if now.get(subject, value) != value or (subject, value) in refuted
        }
        differing |= {read_condition(c)[0] or c for c in then.conditions if _fails(c, numbers)}
        # A subject that only the earlier compile tests lies on another path through the code.
        unshared = len(then.values.keys() - now.keys()) if compile.diagnostics.guard_tree else 0
        return not then.values, len(differing), unshared, failed.logged_at

    return sorted(event.guards, key=distance)


def _subject(failed: FailedGuard) -> str:
    """Name what a failed guard tests, as `Requirements.values` does."""
    if failed.guard.text.startswith(STATE):
        return _GLOBAL_STATE
    return re.sub(r"(?<=\.stride\(\))\[\d+\]$", "", failed.guard.subject)


def _fails(condition: str, numbers: Mapping[str, str]) -> bool:
    """Tell whether a chain of comparisons is known to be false for these sizes."""
    parts = _COMPARISON.split(SIZE.sub(lambda size: numbers.get(size[0], "?"), condition))
    sides = [size_of(numbers.get(part, part), lambda _: None) for part in parts[::2]]
    return any(
        left is not None and right is not None and not _COMPARISONS[sign](left, right)
        for left, sign, right in zip(sides, parts[1::2], sides[1:], strict=False)
    )
