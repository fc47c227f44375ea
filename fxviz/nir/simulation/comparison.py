"""Compares one stage's trace with the reference's, and finds the layer to blame.

A stage agrees if its results do, and the spikes of every layer: a silent output must not hide a
fault. Other layers may differ, as when weights and thresholds are scaled together. To find the
cause, the stage is run again with each layer reading the reference's signals.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ...model.graph import Graph
from ...model.parts import Block, Raster, Series, Table
from ...model.privacy import public
from ...verify.distance import max_abs_error
from ...verify.results import ResultDifference, Tolerance
from ...verify.runner import Blame, Failure
from .model import SteppedModel
from .stage import Signals, Steppable, Trace, core, fitted

# Rounding decides about one spike in a million. Ties that are far more common are a difference
# between `>` and `>=`, which changes what a network does.
_MOST_TIES = 1e-3


@dataclass(frozen=True)
class SignalPair:
    """One layer's signal in a stage and in the reference."""

    actual: Tensor
    expected: Tensor
    spiking: bool
    error: float
    agrees: bool


@dataclass
class TraceComparison:
    # By the stage's ids, in the order of flow. In `local`, each had the reference's input.
    free: dict[str, SignalPair]
    local: dict[str, SignalPair] = field(default_factory=dict)
    # The layers that decide whether the stage agrees: its results, and those that spike.
    differences: list[ResultDifference] = field(default_factory=list)


def counterparts(stages: dict[Graph, Steppable], graph: Graph, reference: Graph) -> dict[str, str]:
    """Map each node that gives a layer's output to the reference's node that gives it."""
    change = graph.incoming
    assert change is not None
    found = {}
    for link in change.links:
        mine = _outlet(graph, link.after, stages.get(graph))
        theirs = _outlet(change.before, link.before, stages.get(change.before))
        if mine and theirs and graph[mine].role != "input":
            found[mine] = theirs
    if change.before is reference:
        return found
    earlier = counterparts(stages, change.before, reference)
    return {mine: earlier[theirs] for mine, theirs in found.items() if theirs in earlier}


def _outlet(graph: Graph, ids: Sequence[str], stage: Steppable | None) -> str | None:
    """Find the one node of a linked set that the rest of the graph reads."""
    nodes = [graph[id] for id in ids]
    nodes = [node for node in nodes if not (node.graph.caller and node.graph.caller.id in ids)]
    calls = [node for node in nodes if node.op == "call_module"]
    if isinstance(stage, SteppedModel) and calls and len({call.target for call in calls}) == 1:
        if len(calls) == stage.loops > 1:
            return calls[0].id
        if len(calls) > 1:
            return None
    if outputs := [node for node in nodes if node.role == "output"]:
        return outputs[0].id if len(outputs) == 1 else None
    called = {call.id for call in calls}
    outlets = {
        # A module's output is read from its call, and not from the index into its result.
        node.inputs[0] if node.look.label == "getitem" and node.inputs[0] in called else node.id
        for node in nodes
        if len(nodes) == 1 or set(node.users).difference(ids)
    }
    return outlets.pop() if len(outlets) == 1 else None


def guided(
    stage: Steppable, inputs: Sequence[Tensor], guides: Signals, plain: Trace | None
) -> Trace:
    """Run a stage with its rare ties settled as in `guides`. `plain` is its unguided run."""
    guides = {id: guide for id, guide in guides.items() if id in stage.spiking}
    while guides or plain is None:
        trace = stage.run(inputs, {}, guides)
        common = [id for id, n in trace.ties.items() if n > _MOST_TIES * guides[id].count_nonzero()]
        if not common:
            return trace
        guides = {id: guide for id, guide in guides.items() if id not in common}
    return plain


class TraceComparer:
    """Compares the traces of one stage and its reference."""

    def __init__(
        self, stage: Steppable, reference: Steppable, theirs: dict[str, str], tolerance: Tolerance
    ) -> None:
        self.stage, self.reference, self.tolerance = stage, reference, tolerance
        self.theirs = {id: theirs[id] for id in stage.feeds if id in theirs}
        # Two lone results are each other's, even where no link says so.
        if len(stage.results) == len(reference.results) == 1:
            self.theirs.setdefault(stage.results[0], reference.results[0])

    def signals(self, expected: Trace) -> dict[str, Tensor]:
        """Give the reference's signals, by the stage's ids."""
        return {a: expected.values[b] for a, b in self.theirs.items() if b in expected.values}

    def compare(self, inputs: Sequence[Tensor], actual: Trace, expected: Trace) -> TraceComparison:
        signals = self.signals(expected)
        found = TraceComparison(self._pairs(actual, signals))
        for id, pair in found.free.items():
            if pair.spiking or id in self.stage.results:
                text = "" if pair.agrees else public(f"{id!r} is off by {pair.error:.3g}.")
                found.differences.append(ResultDifference(pair.error, text, maker=id))
        if not actual.failure and all(pair.agrees for pair in found.free.values()):
            found.local = found.free
            return found
        forced = {id: signal for id, signal in signals.items() if not self._is_feedback(id)}
        guides = {id: signals[id] for id in actual.ties if id in signals}
        found.local = self._pairs(self.stage.run(inputs, forced, guides), signals)
        return found

    def blame(self, found: TraceComparison, failure: Failure | None, dt: float | None) -> Blame:
        """Find the layer that caused the first wrong signal or the failure, and describe it."""
        faults = (each.maker for each in found.differences if each.text)
        wrong = next(faults, failure.node if failure else None)
        id = self._cause(found, wrong) if wrong else None
        names = self.reference.graph.name, self.stage.graph.name
        for pairs, lead in ((found.local, "Given the reference's input, "), (found.free, "")):
            if id in pairs and not pairs[id].agrees:
                clause, blocks = describe(pairs[id], names, dt, self.tolerance)
                return Blame(id, public(f"{lead}{id!r} {clause}."), blocks)
        return Blame(id)

    def _is_feedback(self, id: str) -> bool:
        return id in self.stage.feedback or self.theirs[id] in self.reference.feedback

    def _pairs(self, trace: Trace, signals: Signals) -> dict[str, SignalPair]:
        pairs = {}
        for id, signal in signals.items():
            if (actual := trace.values.get(id)) is None:
                continue
            spiking = id in self.stage.spiking or self.theirs[id] in self.reference.spiking
            pairs[id] = self._pair(actual, signal, spiking)
            if self._is_feedback(id) and not pairs[id].agrees:
                shifts = ((actual[:-1], signal[1:]), (actual[1:], signal[:-1]))
                shifted = (self._pair(a, b, spiking) for a, b in shifts)
                pairs[id] = min(pairs[id], *shifted, key=lambda pair: pair.error)
        return pairs

    def _pair(self, actual: Tensor, signal: Tensor, spiking: bool) -> SignalPair:
        expected = fitted(signal, actual)
        if expected is None:
            return SignalPair(actual, signal, spiking, math.inf, False)
        error = max_abs_error(actual, expected)
        agrees = self.tolerance.scaled_to(expected).allows(actual, expected, error)
        return SignalPair(actual, expected, spiking, error, agrees)

    def _cause(self, found: TraceComparison, wrong: str) -> str:
        """Find the first layer with an error of its own that can reach the first wrong one."""
        correct = {id for id, pair in found.free.items() if pair.spiking and pair.agrees}
        upstream, waiting = {wrong}, [wrong]
        for id in waiting:
            sources = set(self.stage.feeds.get(id, ())) - upstream - correct
            upstream |= sources
            waiting += sources
        own = [id for id, pair in found.local.items() if id in upstream and not pair.agrees]
        # A fault on the way back shows in the layer that it feeds too, which comes earlier.
        return next((id for id in own if self._is_feedback(id)), own[0] if own else wrong)

    def unchecked(self, found: TraceComparison, ties: Iterable[dict[str, int]]) -> list[str]:
        alone = [id for id in self.stage.feeds if id in self.stage.spiking and id not in found.free]
        alone += [id for id in self.stage.results if id not in found.free and id not in alone]
        notes = [f"{id!r} has no counterpart in the reference." for id in alone]
        if count := sum(sum(each.values()) for each in ties):
            notes.append(
                f"{count:,} times a voltage was within rounding of its threshold, and the two "
                "stages were taken to agree."
            )
        return notes


def mismatches(pair: SignalPair, tolerance: Tolerance) -> Tensor | None:
    """Mark where a layer is wrong, as (time, batch, neuron). Give None for another shape."""
    if core(pair.actual.shape) != core(pair.expected.shape):
        return None
    a, b, tolerance = pair.actual, pair.expected, tolerance.scaled_to(pair.expected)
    close = torch.isclose(a, b, tolerance.relative, tolerance.absolute, equal_nan=True)
    return ~close.reshape(*a.shape[:2], -1)


# Rows are single neurons and are never merged, since merging hides a missing spike.
_ROWS, _COLUMNS = 24, 250


def describe(
    pair: SignalPair, names: tuple[str, str], dt: float | None, tolerance: Tolerance
) -> tuple[str, list[Block]]:
    """Word a difference, as in "fires 50 times…", and draw it. The reference's name is first."""
    wrong = mismatches(pair, tolerance)
    if wrong is None:
        mine, theirs = list(pair.actual.shape), list(pair.expected.shape)
        if mine[:2] == theirs[:2]:
            mine, theirs = mine[2:], theirs[2:]
        return f"gives the shape {mine} where the reference gives {theirs}", []
    step, sample, neuron = map(int, torch.unravel_index(wrong.byte().argmax(), wrong.shape))
    both = [each.reshape(wrong.shape) for each in (pair.expected, pair.actual)]
    when = f"{step}" if dt is None else f"{step} (t = {step * dt:.6g} s)"
    rows = [("First at step", when), ("There", f"sample {sample}, neuron {neuron}")]
    totals = [f"{float(each.sum(dtype=torch.float64)):,.10g}" for each in both]
    for name, each, total in zip(names, both, totals, strict=True):
        there = f"{float(each[step, sample, neuron]):.6g} there"
        rows.append((name, f"{there}, {total} spikes in all" if pair.spiking else there))
    if pair.spiking:
        text = f"fires {totals[1]} times where the reference fires {totals[0]}"
        text = text if totals[0] != totals[1] else "fires at other times than the reference"
    else:
        text = f"is off by {pair.error:.3g}"
    blocks: list[Block] = [public(Table("Where they part", tuple(rows)))]
    # A long run is cut off well after the first difference, so that single steps stay visible.
    end = min(len(wrong), max(_COLUMNS, 2 * step))
    shown = [each[:end, sample] for each in (*both, wrong)]
    if dt is not None and pair.spiking:
        blocks += _rasters(shown, names, end * dt, (step, sample, neuron))
    elif dt is not None:
        stride = math.ceil(end / _COLUMNS)
        lines = [each[step % stride :: stride, neuron].tolist() for each in shown[:2]]
        finite = tuple(tuple(v if math.isfinite(v) else None for v in line) for line in lines)
        caption = f"Neuron {neuron} of sample {sample}."
        blocks += [
            Series(f"Output in {name}", end * dt, (line,), caption)
            for name, line in zip(names, finite, strict=True)
        ]
    return f"{text}, and they first part at step {step}", blocks


def _rasters(
    shown: list[Tensor], names: tuple[str, str], seconds: float, where: tuple[int, int, int]
) -> list[Block]:
    """Draw both stages' spikes and their difference, for the neurons that differ first."""
    wrong, (step, sample, neuron) = shown[2], where
    steps, neurons = wrong.shape
    first = torch.where(wrong.any(0), wrong.byte().argmax(0), steps)
    chosen = first.argsort(stable=True)[:_ROWS].sort().values
    which = f"{neurons:,} neurons" if neurons <= _ROWS else f"{_ROWS} of {neurons:,} neurons"
    titles = (*(f"Spikes in {name}" for name in names), "Spikes that differ")
    captions = (*[f"{which}, sample {sample}"] * 2, f"First at step {step}, neuron {neuron}")
    columns, blocks = min(steps, _COLUMNS), list[Block]()
    numbers = tuple(chosen.tolist())
    mark = numbers.index(neuron) * columns + step * columns // steps
    for title, caption, signal in zip(titles, captions, shown, strict=True):
        time, row = signal[:, chosen].nonzero().T
        cells = (row * columns + time * columns // steps).unique().tolist()
        blocks.append(
            Raster(title, seconds, columns, len(chosen), tuple(cells), caption, numbers, mark)
        )
    return blocks
