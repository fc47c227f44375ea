"""One run of one stage, beside the reference's.

Each node gets two values. The *actual* one comes from its real inputs. The *isolated* one comes
from the reference's inputs, so its error is the node's own and not what reached it from upstream.
Both go through a table of the calls that this trial, the one before and the reference have made,
so a node whose call and inputs are unchanged costs a lookup. Where its counterparts and all that is
known of its inputs are unchanged too, it takes over the whole reading of the trial before.
"""

from __future__ import annotations

import time
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch

from ..matching.side import Side
from ..model.graph import Graph, Node
from ..model.parts import Ref
from ..model.snapshot import Compute, NodeFailure, NodePlan, RunOutput
from .counterparts import Counterparts
from .distance import Sample, is_dense


class NodeResult:
    """What a trial knows of one node."""

    __slots__ = (
        "actual",
        "call",
        "expected",
        "is_weight",
        "isolated",
        "node",
        "seconds",
        "step",
        "twin",
    )

    def __init__(self, node: Node, step: NodePlan, actual: Sample, seconds: float | None) -> None:
        self.node, self.step, self.actual, self.seconds = node, step, actual, seconds
        # None where the node could not be computed from the reference's inputs.
        self.isolated: Sample | None = actual
        # The node of the reference that it is compared with, and that node's value.
        self.twin: str | None = None
        self.expected: Sample | None = None
        # Whether it is a weight, or is made from weights alone, as a transposed one is.
        self.is_weight = False
        # Its key in the table of calls.
        self.call: Hashable | None = None

    def repeats(self, other: NodeResult) -> bool:
        """Whether a user of this node is given just what a user of the other was."""
        return (
            self.actual is other.actual
            and self.isolated is other.isolated
            and self.expected is other.expected
            and self.is_weight == other.is_weight
            and not (self.step.exposed or other.step.exposed)
        )

    @property
    def error(self) -> float | None:
        return self.actual.error(self.expected) if self.expected else None

    @property
    def local_error(self) -> float | None:
        return self.isolated.error(self.expected) if self.isolated and self.expected else None

    @property
    def anchor(self) -> Sample | None:
        """What its users are given in place of its value, to compute their isolated ones."""
        fits = self.expected is not None and self.expected.form == self.actual.form
        return self.expected if fits else self.isolated


class StageRun:
    """`repair` is the id of a node whose own error is taken out, to see what that mends."""

    def __init__(
        self,
        graph: Graph,
        counterparts: Counterparts,
        reference: StageRun | None = None,
        earlier: StageRun | None = None,
        repair: str | None = None,
    ) -> None:
        self.graph, self.counterparts, self.reference = graph, counterparts, reference
        self.repair = repair
        self.readings: dict[str, NodeResult] = {}
        self.outcome: RunOutput | None = None
        self.failure: NodeFailure | None = None
        # Values that were written to after they were made, as each user found them.
        self.rewritten: dict[str, dict[str, Sample]] = {}
        self.calls: dict[Hashable, tuple[Sample, float | None]] = {}
        self._tables = [trial.calls for trial in (earlier, reference) if trial]
        self._earlier = earlier.readings if earlier else {}
        self._side = Side(graph) if len(graph.by_id) > len(graph.nodes) else None
        # The reference's readings have no errors, and a partition's border hides a node's makers.
        follows = earlier and earlier.reference and not (repair or self._side or earlier._side)
        self._earlier_counterparts = earlier.counterparts if earlier and follows else {}
        # The ids of the nodes whose readings repeat those of the trial before.
        self._repeated: set[str] = set()
        # The ids of the nodes that took over such a reading whole.
        self.reused: set[str] = set()
        # By overlay and node id. They are the earlier trial's until `Findings` has seen this one.
        self.numbers: dict[str, dict[str, Any]] = earlier.numbers if earlier else {}

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any], keep: bool = True) -> StageRun:
        """Without `keep`, each value is freed once its statistics are known."""
        assert self.graph.snapshot is not None
        try:
            evaluate = self._reuse_or_evaluate if keep else self._evaluate_and_forget
            self.outcome = self.graph.snapshot.run(self.graph, args, kwargs, evaluate)
        except NodeFailure as failure:
            self.failure = failure
        self._tables, self._earlier = [], {}  # Or each trial would hold all those before it.
        return self

    def source_of(self, id: str) -> NodeResult | None:
        """The reading of the node that makes a value, on whichever side of a partition's border."""
        made = self._side.maker(id) if self._side else id
        return self.readings.get(made) or self.readings.get(id)

    def makers(self, reading: NodeResult) -> list[str]:
        """The ids of the nodes that make what a node reads."""
        return [found.node.id for id in reading.step.inputs if (found := self.source_of(id))]

    def pair_of(self, reading: NodeResult) -> tuple[NodeResult, NodeResult] | None:
        """For the dequantise node of an activation: the layer that makes it, and its quantise."""
        if reading.node.look.form != "dequantize" or reading.is_weight:
            return None
        quantise = self.source_of(reading.step.inputs[0])
        if quantise is None or quantise.node.look.form != "quantize":
            return None
        maker = self.source_of(quantise.step.inputs[0])
        return (maker, quantise) if maker else None

    def is_requantised(self, reading: NodeResult) -> bool:
        """Whether a pair only repeats the one before a pooling or a view, with the same scale."""
        pair = self.pair_of(reading)
        feeders = [self.readings[id] for id in self.makers(pair[0])] if pair else []
        earlier = next(filter(self.pair_of, feeders), None)
        if not pair or not earlier or any(each.is_weight for each in feeders):
            return False
        mine, theirs = (
            [x.node.args.get(n) for n in ("scale", "zero_point")] for x in (reading, earlier)
        )
        return (
            mine == theirs
            and isinstance(mine[0], float)
            and reading.actual.error(pair[0].actual) == 0
        )

    def argument(self, reading: NodeResult, *names: str) -> torch.Tensor | None:
        """The value of the first of these arguments that a node has, be it a number or a node's."""
        given = next((reading.node.args[name] for name in names if name in reading.node.args), None)
        if isinstance(given, Ref):
            found = self.readings.get(given.node)
            return found.actual.tensors[0] if found and found.actual.tensors else None
        return torch.tensor(given, dtype=torch.float64) if isinstance(given, int | float) else None

    def _evaluate_and_forget(
        self, node: Node, step: NodePlan, inputs: list[Any], compute: Compute
    ) -> Any:
        value, seconds = _timed(compute, inputs)
        sample = Sample(value)
        reading = self.readings[node.id] = NodeResult(node, step, sample, seconds)
        reading.is_weight = node.look.form == "weight"
        _ = sample.statistics
        sample.data, sample.tensors = None, []
        return value

    def _reuse_or_evaluate(
        self, node: Node, step: NodePlan, inputs: list[Any], compute: Compute
    ) -> Any:
        id = node.id
        before, own = self._earlier.get(id), self._earlier_counterparts.get(id)
        if (
            before
            and own
            and before.call
            and before.step == step
            and self._repeated.issuperset(step.inputs)
            and own == self.counterparts.get(id)
        ):
            reading = self.readings[id] = NodeResult(node, step, before.actual, before.seconds)
            reading.isolated, reading.expected = before.isolated, before.expected
            reading.twin, reading.is_weight = before.twin, before.is_weight
            reading.call = before.call
            self.calls[before.call] = before.actual, before.seconds
            self._repeated.add(id)
            self.reused.add(id)
            return before.actual.data
        value = self._evaluate(node, step, inputs, compute)
        if before and self.readings[id].repeats(before):
            self._repeated.add(id)
        return value

    def _evaluate(self, node: Node, step: NodePlan, inputs: list[Any], compute: Compute) -> Any:
        if node.op in ("placeholder", "get_attr"):
            return self._source(node, step, compute(inputs))
        feeders = [self.readings.get(id) for id in step.inputs]
        is_exposed = step.exposed or any(each and each.step.exposed for each in feeders)
        if is_exposed:
            actual = [self._found(node, *pair) for pair in zip(feeders, inputs, strict=True)]
        else:
            actual = [each.actual if each else None for each in feeders]
        given = self._references_inputs(node, feeders, actual) if self.reference else actual
        # First, since the real call may write to its inputs, and draw random numbers.
        isolated = None if given == actual else self._isolated(node, step, given, compute)

        key = step.key and (step.key, *actual)
        known = self._recall(key) if key and not step.exposed else None
        if known:
            sample, seconds = known
            value = sample.data
        else:
            value, seconds = _timed(compute, inputs)
            sample = self._sample(node, value, is_exposed)
            if key:
                self.calls[key] = sample, seconds
        reading = self.readings[node.id] = NodeResult(node, step, sample, seconds)
        if given != actual:
            reading.isolated = isolated
        # What is said of a quantise or dequantise node depends on the nodes round it.
        if not is_exposed and node.look.form not in ("quantize", "dequantize"):
            reading.call = key
        reading.is_weight = bool(feeders) and all(each and each.is_weight for each in feeders)
        if self.reference:
            self._compare(reading, self.reference)
            if node.look.form == "dequantize" and self.is_requantised(reading):
                reading.isolated = reading.expected  # What it would clip is clipped already.
        return self._repaired(reading, value) if node.id == self.repair else value

    def _source(self, node: Node, step: NodePlan, value: Any) -> Any:
        outer = self.readings.get(node.outer.node) if node.outer else None
        if outer and not step.exposed and outer.actual.data is value:
            sample = outer.actual
        else:
            sample = self._sample(node, value, step.exposed)
        reading = self.readings[node.id] = NodeResult(node, step, sample, None)
        reading.is_weight = outer.is_weight if outer else node.look.form == "weight"
        if outer and outer.actual is sample:
            reading.isolated = outer.anchor
        elif self.reference and node.role == "input":
            self._compare(reading, self.reference)
        return value

    def _recall(self, key: Hashable) -> tuple[Sample, float | None] | None:
        found = self.calls.get(key)
        for table in self._tables if found is None else ():
            if found := table.get(key):
                self.calls[key] = found
                break
        return found

    def _sample(self, node: Node, value: Any, copy: bool) -> Sample:
        """The Sample of the reference or the trial before, if it is equal, and else a new one."""
        own = self.counterparts.get(node.id)
        twins = own.ids[:2] if own and self.reference else ()
        known = [self.reference.readings.get(id) for id in twins if self.reference]
        for reading in (*known, self._earlier.get(node.id)):
            if reading and _is_same(reading.actual, value):
                return reading.actual
        return Sample(value, copy)

    def _found(self, node: Node, feeder: NodeResult | None, value: Any) -> Sample | None:
        """An input as it is now, which a write through another view may have changed."""
        if feeder is None or not feeder.step.exposed or feeder.actual.holds(value):
            return feeder.actual if feeder else None
        theirs = self._as_reference_found(node, feeder)
        sample = theirs if theirs and theirs.holds(value) else Sample(value, copy=True)
        self.rewritten.setdefault(feeder.node.id, {})[node.id] = sample
        return sample

    def _as_reference_found(self, node: Node, feeder: NodeResult) -> Sample | None:
        own, its = self.counterparts.get(node.id), self.counterparts.get(feeder.node.id)
        if not (self.reference and own and its):
            return None
        return self.reference.rewritten.get(its.ids[0], {}).get(own.ids[0])

    def _references_inputs(
        self, node: Node, feeders: list[NodeResult | None], actual: list[Sample | None]
    ) -> list[Sample | None]:
        given: list[Sample | None] = []
        for feeder, found in zip(feeders, actual, strict=True):
            maker = self.source_of(feeder.node.id) if feeder and self._side else feeder
            if feeder is None or maker is None:
                given.append(None)
            elif feeder.step.exposed and (theirs := self._as_reference_found(node, feeder)):
                given.append(theirs)
            elif found is not feeder.actual or maker.actual.form != feeder.actual.form:
                given.append(found)
            else:
                # A quantise and dequantise pair is one unit with the layer that makes its input.
                is_unit = node.look.form == "quantize" or "choose_qparams" in node.target
                given.append(maker.isolated if is_unit else maker.anchor)
        return given

    def _isolated(
        self, node: Node, step: NodePlan, given: list[Sample | None], compute: Compute
    ) -> Sample | None:
        if node.subgraphs and node.id not in self.counterparts:
            return None  # The nodes inside it have their own.
        key = step.key and (step.key, *given)
        if known := self._recall(key) if key else None:
            return known[0]
        try:
            sample = Sample(compute([each and each.data for each in given], True))
        except Exception:  # The reference's inputs may not suit a node that was changed.
            return None
        if key:
            self.calls[key] = sample, None
        return sample

    def _compare(self, reading: NodeResult, reference: StageRun) -> None:
        own = self.counterparts.get(reading.node.id)
        # A weight may be changed on purpose, as in a fold. The op that uses it shows the outcome.
        if own is None or not reading.actual.form or (reading.is_weight and own.kept):
            return
        twins = [found for id in own.ids if (found := reference.readings.get(id))]
        twins = [each for each in twins if each.step.transforms == reading.step.transforms]
        if twins and twins[0].actual is not reading.actual and (len(twins) > 1 or not own.sure):
            shapes = reading.actual.shapes
            fitting = [each for each in twins if each.actual.shapes == shapes]
            twins = fitting or twins[: own.sure and len(own.ids) > 1]
            values = [reading.actual, reading.isolated or reading.actual]
            twins.sort(key=lambda each: min(value.error(each.actual) for value in values))
        if twins and len(twins[0].actual.form) == len(reading.actual.form):
            reading.twin, reading.expected = twins[0].node.id, twins[0].actual

    def _repaired(self, reading: NodeResult, value: Any) -> Any:
        expected, isolated = reading.expected, reading.isolated
        if expected is None or isolated is None:
            return value
        mended = expected.data
        if (
            isinstance(value, torch.Tensor)
            and expected.form == isolated.form == reading.actual.form
        ):
            if value.is_floating_point():
                shifted = value - (isolated.data - expected.data)
                mended = torch.where(shifted.isfinite(), shifted, expected.data)
            if reading.step.exposed:
                mended = value.copy_(mended)
        reading.actual = Sample(mended, copy=True)
        return mended if mended is not expected.data else Sample(mended, copy=True).data


def _timed(compute: Compute, inputs: list[Any]) -> tuple[Any, float]:
    _synchronize(inputs)
    start = time.perf_counter()
    value = compute(inputs)
    _synchronize([inputs, value])
    return value, time.perf_counter() - start


def _synchronize(values: Any) -> None:
    """Waits for the accelerator, on which an op returns before its work is done."""
    accelerator = torch.accelerator.current_accelerator()
    if accelerator and torch.accelerator.is_available():
        torch.accelerator.synchronize()  # This does not start one that is not in use.
        for device in _devices(values):
            if device.type == accelerator.type:
                torch.accelerator.synchronize(device)


def _devices(value: Any) -> set[torch.device]:
    if isinstance(value, list | tuple):
        return {device for part in value for device in _devices(part)}
    return {value.device} if isinstance(value, torch.Tensor) else set()


def _is_same(sample: Sample, value: Any) -> bool:
    """Stages usually share their weights' memory, which saves reading it."""
    mine = sample.data
    if value is mine:
        return True
    if is_dense(value) and is_dense(mine) and value.is_set_to(mine):
        return (value.dtype, value.is_conj()) == (mine.dtype, mine.is_conj())
    return sample.holds(value)
