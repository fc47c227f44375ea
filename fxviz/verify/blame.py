"""Finds the node that made a stage's results wrong.

A suspect is a node that adds an error of its own, and whose error reaches a wrong result. A
rewrite may change values on purpose and make up for it later, and a quantised model has noise in
every layer, so there can be several. The stage is then run again with each one's own error taken
out, and the one whose repair mends most is blamed.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from ..model.graph import Node
from ..model.parts import Block, Histogram, Table
from ..model.privacy import private, public
from .distance import gaps, is_comparable, statistics, widened
from .results import OutputComparison
from .stage_run import NodeResult, StageRun

# How many of the earliest suspects are repaired, and how many of the largest.
_TRIED = 3
_BINS = 40


def blame(trial: StageRun, found: OutputComparison, error_without: Callable[[str], float]) -> Node:
    """`error_without` runs the stage with one node repaired, and gives its results' error."""
    output = trial.graph.nodes[-1]
    faults = found.faults
    wrong = _wrong_ancestors(trial, [fault.maker for fault in faults if fault.maker])
    suspects = [each for each in trial.readings.values() if each in wrong and _share(each)]
    has_writes = any(each.step.exposed for each in trial.readings.values())
    if not wrong and not has_writes:
        return output  # Every value is right, so the wrong ones are returned.
    # A write through a view reaches a result by no edge.
    suspects = suspects or [each for each in trial.readings.values() if _share(each)]
    if len(suspects) == 1 and suspects[0] in wrong:
        return suspects[0].node
    tried = [*suspects[:_TRIED], *sorted(suspects, key=_share, reverse=True)[:_TRIED]]
    left = {each: error_without(each.node.id) for each in suspects if each in tried}
    least = min(left.values(), default=math.inf)
    if least < 0.9 * found.error:
        return next(each.node for each, error in left.items() if error <= 1.1 * least)
    # No one repair helps, so there are several faults, or they are not in any node's value.
    if reaching := [each for each in suspects if each in wrong]:
        largest = max(map(_share, reaching))
        return next(each.node for each in reaching if _share(each) > 0.1 * largest)
    if drifted := [each for each in trial.readings.values() if each in wrong and each.expected]:
        return drifted[0].node
    holder = next((f.holder for f in faults if f.holder and not f.maker), None)
    return _edited_writer(trial, trial.graph[holder]) if holder else output


def _edited_writer(trial: StageRun, holder: Node) -> Node:
    """An op that is given the state and was edited, or else the state itself."""
    kept = {id for id, own in trial.counterparts.items() if own.kept}
    return next((trial.graph[id] for id in holder.users if id not in kept), holder)


def blame_failure(trial: StageRun, failed: Node) -> Node:
    """The node that gave a failing one a value of another shape, or else that node itself."""
    wrong = _wrong_ancestors(trial, failed.inputs)
    misshapen = (
        each.node
        for each in trial.readings.values()
        if each in wrong
        and each.isolated
        and each.expected
        and each.isolated.form != each.expected.form
    )
    return next(misshapen, failed)


def _share(reading: NodeResult) -> float:
    """Its own error as a share of its value's size, or 0 if rounding can explain it."""
    error, expected = reading.local_error, reading.expected
    if error is None or expected is None:
        return 0
    if reading.isolated and reading.isolated.form != expected.form:
        return max(error / expected.scale, 1e-3)
    return error / expected.scale if error > expected.noise else 0


def _wrong_ancestors(trial: StageRun, starts: list[str]) -> set[NodeResult]:
    """The nodes from which an error reaches these, with no node on the way that is right."""
    found: set[NodeResult] = set()
    pending, seen = list(starts), set(starts)
    for id in pending:
        reading = trial.readings.get(id)
        if reading is None:
            continue
        error, expected, node = reading.error, reading.expected, reading.node
        if error is not None and expected:
            if error <= expected.noise and expected.form == reading.actual.form:
                continue
            found.add(reading)
        results = [ref for body in node.subgraphs for ref in body.results]
        outside = [ref.node for ref in (*results, node.outer) if ref]
        fresh = {*reading.step.inputs, *outside} - seen
        pending += fresh
        seen |= fresh
    return found


def evidence(actual: torch.Tensor, expected: torch.Tensor) -> list[Block]:
    """For the inspector: both values' ranges and histograms, and the element that differs most."""
    pair = actual, expected
    found = [statistics([tensor]) for tensor in pair]
    rows = [("dtype", *(str(t.dtype).removeprefix("torch.") for t in pair))]
    rows.append(("shape", *("×".join(map(str, t.shape)) or "scalar" for t in pair)))
    rows += [(name, *(f"{s.get(name, math.nan):.6g}" for s in found)) for name in ("min", "max")]
    rows.append(("NaNs", *(f"{s['nan_count']:,}" for s in found)))
    a, b = map(widened, pair)
    if is_comparable(*pair) and a.numel():
        gap = gaps(*pair)
        index = [int(i) for i in torch.unravel_index(gap.argmax(), gap.shape)] if gap.dim() else []
        rows.append(
            (f"worst, at {index}", *(private(f"{float(t[tuple(index)]):.6g}") for t in (a, b)))
        )
    blocks: list[Block] = [
        public(Table("Against the reference", tuple(rows), ("", "here", "reference")))
    ]
    finite = [tensor[tensor.isfinite()] for tensor in (a, b)]
    if (both := torch.cat(finite)).numel() and (low := float(both.min())) < (
        high := float(both.max())
    ):
        for title, tensor in zip(("Values here", "Values in the reference"), finite, strict=True):
            counts = torch.histc(tensor, _BINS, low, high) if math.isfinite(high - low) else None
            if counts is not None:
                blocks.append(Histogram(title, low, high, tuple(map(int, counts))))
    return blocks
