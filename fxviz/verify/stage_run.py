"""Runs one FX stage on one batch, and compares each node with the reference's.

Each node gets two values. The *actual* one comes from its real inputs. The *isolated* one comes
from the reference's inputs, so its error is the node's own and not what reached it from upstream.
Calls are cached across this run, the previous stage's and the reference's, so a node whose call
and inputs are unchanged costs a lookup. If its counterparts are unchanged too, it takes over the
whole `NodeResult` of the previous run. Where only a difference from upstream reaches it, it is
computed again, and takes over the rest.
"""

from __future__ import annotations

import time
from collections.abc import Hashable
from typing import Any

import torch

from ..fx.effects import NodePlan
from ..fx.interpreter import Compute, NodeFailure, runnable
from ..matching.side import Side
from ..model.graph import Graph, Node
from ..model.parts import CONVERSIONS, Ref
from .counterparts import Counterparts
from .distance import Sample, is_dense
from .runner import Batch, Failure, Run


class NodeResult:
    """One node's values in a run, with the reference's value that they should equal."""

    __slots__ = ("actual", "call", "expected", "is_weight", "isolated", "node", "plan", "seconds")

    def __init__(self, node: Node, plan: NodePlan, actual: Sample, seconds: float | None) -> None:
        self.node, self.plan, self.actual, self.seconds = node, plan, actual, seconds
        # None where the node could not be computed from the reference's inputs.
        self.isolated: Sample | None = actual
        # The value of the reference's node that it is compared with.
        self.expected: Sample | None = None
        # Whether it is a weight, or is made from weights alone, as a transposed one is.
        self.is_weight = False
        # Its key in the table of calls.
        self.call: Hashable | None = None

    def resembles(self, other: NodeResult) -> bool:
        """Whether a user of this node is given what a user of the other was, but for `actual`."""
        return (
            self.actual.form == other.actual.form
            and self.isolated is other.isolated
            and self.expected is other.expected
            and self.is_weight == other.is_weight
            and not (self.plan.exposed or other.plan.exposed)
        )

    @property
    def error(self) -> float | None:
        return self.actual.error(self.expected) if self.expected else None

    @property
    def local_error(self) -> float | None:
        return self.isolated.error(self.expected) if self.isolated and self.expected else None

    @property
    def reference_value(self) -> Sample | None:
        """The value that its users are given in order to compute their isolated ones."""
        fits = self.expected is not None and self.expected.form == self.actual.form
        return self.expected if fits else self.isolated


class StageRun(Run):
    """A run of one stage, with a `NodeResult` for each node.

    `repair` is the id of a node whose own error is removed, to see whether that fixes the results.
    """

    def __init__(
        self,
        graph: Graph,
        counterparts: Counterparts,
        reference: StageRun | None = None,
        previous: StageRun | None = None,
        repair: str | None = None,
    ) -> None:
        self.graph, self.counterparts, self.reference = graph, counterparts, reference
        self.repair = repair
        self.results: dict[str, NodeResult] = {}
        self.batch: Batch = ((), {})
        # Values that were written to after they were made, as each user found them.
        self.rewritten: dict[str, dict[str, Sample]] = {}
        self.calls: dict[Hashable, tuple[Sample, float | None]] = {}
        self._tables = [run.calls for run in (previous, reference) if run]
        self._previous = previous.results if previous else {}
        self._side = Side(graph) if len(graph.by_id) > len(graph.nodes) else None
        # The reference's results have no errors, and a partition's border hides a node's makers.
        follows = previous and previous.reference and not (repair or self._side or previous._side)
        self._previous_counterparts = previous.counterparts if previous and follows else {}
        # The ids of the nodes whose results repeat those of the previous run.
        self._repeated: set[str] = set()
        # Those, and the nodes whose results differ from it only in their actual numbers.
        self._resembling: set[str] = set()
        # The ids of the nodes that took over such a result whole.
        self.reused: set[str] = set()
        # By overlay and node id. They are the previous run's until this one is measured.
        self.numbers: dict[str, dict[str, Any]] = previous.numbers if previous else {}

    def run(self, batch: Batch, keep: bool = True) -> StageRun:
        """Run the stage. Without `keep`, each value is freed once its statistics are known."""
        self.batch = batch
        try:
            evaluate = self._reuse_or_evaluate if keep else self._evaluate_and_forget
            self.output = runnable(self.graph).run(self.graph, *batch, evaluate)
        except NodeFailure as failure:
            self.failure = Failure.at(failure.node.id, failure.cause)
        self._tables, self._previous = [], {}  # Or each run would hold all those before it.
        return self

    def source_of(self, id: str) -> NodeResult | None:
        """Find the node that makes a value, on whichever side of a partition's border it is."""
        made = self._side.maker(id) if self._side else id
        return self.results.get(made) or self.results.get(id)

    def makers(self, result: NodeResult) -> list[str]:
        """List the ids of the nodes that make what a node reads."""
        return [found.node.id for id in result.plan.inputs if (found := self.source_of(id))]

    def pair_of(self, result: NodeResult) -> tuple[NodeResult, NodeResult] | None:
        """Find the layer and the quantise node that feed an activation's dequantise node."""
        if result.node.look.form != "dequantize" or result.is_weight:
            return None
        quantise = self.source_of(result.plan.inputs[0])
        if quantise is None or quantise.node.look.form != "quantize":
            return None
        maker = self.source_of(quantise.plan.inputs[0])
        return (maker, quantise) if maker else None

    def is_requantised(self, result: NodeResult) -> bool:
        """Tell whether a quantise pair only repeats the one before a pooling or a view."""
        pair = self.pair_of(result)
        sources = [self.results[id] for id in self.makers(pair[0])] if pair else []
        previous = next(filter(self.pair_of, sources), None)
        if not pair or not previous or any(each.is_weight for each in sources):
            return False
        mine, theirs = (
            [x.node.args.get(n) for n in ("scale", "zero_point")] for x in (result, previous)
        )
        return (
            mine == theirs
            and isinstance(mine[0], float)
            and result.actual.error(pair[0].actual) == 0
        )

    def argument(self, result: NodeResult, *names: str) -> torch.Tensor | None:
        """Get the first of these arguments that a node has, be it a number or a node's value."""
        given = next((result.node.args[name] for name in names if name in result.node.args), None)
        if isinstance(given, Ref):
            found = self.results.get(given.node)
            return found.actual.tensors[0] if found and found.actual.tensors else None
        return torch.tensor(given, dtype=torch.float64) if isinstance(given, int | float) else None

    def _evaluate_and_forget(
        self, node: Node, plan: NodePlan, inputs: list[Any], compute: Compute
    ) -> Any:
        value, seconds = _timed(compute, inputs)
        sample = Sample(value)
        result = self.results[node.id] = NodeResult(node, plan, sample, seconds)
        result.is_weight = node.look.form == "weight"
        _ = sample.statistics
        sample.data, sample.tensors = None, []
        return value

    def _reuse_or_evaluate(
        self, node: Node, plan: NodePlan, inputs: list[Any], compute: Compute
    ) -> Any:
        id = node.id
        before, own = self._previous.get(id), self._previous_counterparts.get(id)
        if (
            before
            and own
            and before.call
            and before.plan == plan
            and self._resembling.issuperset(plan.inputs)
            and own == self.counterparts.get(id)
        ):
            if self._repeated.issuperset(plan.inputs):
                self.calls[before.call] = before.actual, before.seconds
                self.reused.add(id)
                return self._take_over(node, before, before.call, before.actual)
            # Among several counterparts, the nearest depends on the numbers.
            if own.sure and len(own.ids) == 1:
                call, sample = self._recompute(before, inputs, compute)
                if sample.form == before.actual.form:
                    return self._take_over(node, before, call, sample)
        value = self._evaluate(node, plan, inputs, compute)
        if before and self.results[id].resembles(before):
            self._resembling.add(id)
            if self.results[id].actual is before.actual:
                self._repeated.add(id)
        return value

    def _recompute(
        self, before: NodeResult, inputs: list[Any], compute: Compute
    ) -> tuple[Hashable, Sample]:
        """Make a pure call of the previous run on inputs whose numbers have changed since."""
        call = (before.plan.key, *[self.results[id].actual for id in before.plan.inputs])
        if known := self._cached(call):
            return call, known[0]
        sample = Sample(compute(inputs))
        # A narrower type may lose the difference, and the nodes after it then need no new run.
        if not sample.is_wide and before.actual.holds(sample.data):
            sample = before.actual
        self.calls[call] = sample, before.seconds
        return call, sample

    def _take_over(self, node: Node, before: NodeResult, call: Hashable, actual: Sample) -> Any:
        result = self.results[node.id] = NodeResult(node, before.plan, actual, before.seconds)
        result.isolated, result.expected = before.isolated, before.expected
        result.is_weight, result.call = before.is_weight, call
        self._resembling.add(node.id)
        if actual is before.actual:
            self._repeated.add(node.id)
        return actual.data

    def _evaluate(self, node: Node, plan: NodePlan, inputs: list[Any], compute: Compute) -> Any:
        if node.op in ("placeholder", "get_attr"):
            return self._add_input(node, plan, compute(inputs))
        sources = [self.results.get(id) for id in plan.inputs]
        is_exposed = plan.exposed or any(each and each.plan.exposed for each in sources)
        if is_exposed:
            actual = [
                self._current_value(node, *pair) for pair in zip(sources, inputs, strict=True)
            ]
        else:
            actual = [each.actual if each else None for each in sources]
        given = self._references_inputs(node, sources, actual) if self.reference else actual
        # First, since the real call may write to its inputs, and draw random numbers.
        isolated = None if given == actual else self._isolated(node, plan, given, compute)

        key = plan.key and (plan.key, *actual)
        known = self._cached(key) if key and not plan.exposed else None
        if known:
            sample, seconds = known
            value = sample.data
        else:
            value, seconds = _timed(compute, inputs)
            sample = self._sample(node, value, is_exposed)
            if key:
                self.calls[key] = sample, seconds
        result = self.results[node.id] = NodeResult(node, plan, sample, seconds)
        if given != actual:
            result.isolated = isolated
        # What is said of a quantise or dequantise node depends on the nodes round it.
        if not is_exposed and node.look.form not in CONVERSIONS:
            result.call = key
        result.is_weight = bool(sources) and all(each and each.is_weight for each in sources)
        if self.reference:
            self._compare(result, self.reference)
            if node.look.form == "dequantize" and self.is_requantised(result):
                result.isolated = result.expected  # What it would clip is clipped already.
        return self._repaired(result, value) if node.id == self.repair else value

    def _add_input(self, node: Node, plan: NodePlan, value: Any) -> Any:
        outer = self.results.get(node.outer.node) if node.outer else None
        if outer and not plan.exposed and outer.actual.data is value:
            sample = outer.actual
        else:
            sample = self._sample(node, value, plan.exposed)
        result = self.results[node.id] = NodeResult(node, plan, sample, None)
        result.is_weight = outer.is_weight if outer else node.look.form == "weight"
        if outer and outer.actual is sample:
            result.isolated = outer.reference_value
        elif self.reference and node.role == "input":
            self._compare(result, self.reference)
        return value

    def _cached(self, key: Hashable) -> tuple[Sample, float | None] | None:
        found = self.calls.get(key)
        for table in self._tables if found is None else ():
            if found := table.get(key):
                self.calls[key] = found
                break
        return found

    def _sample(self, node: Node, value: Any, copy: bool) -> Sample:
        """Reuse the Sample of the reference or the previous run if it is equal, or make one."""
        own = self.counterparts.get(node.id)
        ids = own.ids[:2] if own and self.reference else ()
        known = [self.reference.results.get(id) for id in ids if self.reference]
        for result in (*known, self._previous.get(node.id)):
            if result and _is_same(result.actual, value):
                return result.actual
        return Sample(value, copy)

    def _current_value(self, node: Node, source: NodeResult | None, value: Any) -> Sample | None:
        """Get an input as it is now, since a write through another view may have changed it."""
        if source is None or not source.plan.exposed or source.actual.holds(value):
            return source.actual if source else None
        theirs = self._reference_current_value(node, source)
        sample = theirs if theirs and theirs.holds(value) else Sample(value, copy=True)
        self.rewritten.setdefault(source.node.id, {})[node.id] = sample
        return sample

    def _reference_current_value(self, node: Node, source: NodeResult) -> Sample | None:
        own, its = self.counterparts.get(node.id), self.counterparts.get(source.node.id)
        if not (self.reference and own and its):
            return None
        return self.reference.rewritten.get(its.ids[0], {}).get(own.ids[0])

    def _references_inputs(
        self, node: Node, sources: list[NodeResult | None], actual: list[Sample | None]
    ) -> list[Sample | None]:
        given: list[Sample | None] = []
        for source, found in zip(sources, actual, strict=True):
            maker = self.source_of(source.node.id) if source and self._side else source
            if source is None or maker is None:
                given.append(None)
            elif source.plan.exposed and (theirs := self._reference_current_value(node, source)):
                given.append(theirs)
            elif found is not source.actual or maker.actual.form != source.actual.form:
                given.append(found)
            else:
                # A quantise and dequantise pair is one unit with the layer that makes its input.
                is_unit = node.look.form == "quantize" or "choose_qparams" in node.target
                given.append(maker.isolated if is_unit else maker.reference_value)
        return given

    def _isolated(
        self, node: Node, plan: NodePlan, given: list[Sample | None], compute: Compute
    ) -> Sample | None:
        if node.subgraphs and node.id not in self.counterparts:
            return None  # The nodes inside it have their own.
        key = plan.key and (plan.key, *given)
        if known := self._cached(key) if key else None:
            return known[0]
        try:
            sample = Sample(compute([each and each.data for each in given], True))
        except Exception:  # The reference's inputs may not suit a node that was changed.
            return None
        if key:
            self.calls[key] = sample, None
        return sample

    def _compare(self, result: NodeResult, reference: StageRun) -> None:
        """Set `result.expected` to the value of the nearest of the node's counterparts."""
        own, actual = self.counterparts.get(result.node.id), result.actual
        # A weight may be changed on purpose, as in a fold. The op that uses it shows the effect.
        if own is None or not actual.form or (result.is_weight and own.kept):
            return
        known = filter(None, map(reference.results.get, own.ids))
        theirs = [each.actual for each in known if each.plan.transforms == result.plan.transforms]
        if theirs and theirs[0] is not actual and (len(theirs) > 1 or not own.sure):
            fitting = [each for each in theirs if each.shapes == actual.shapes]
            theirs = fitting or theirs[: own.sure and len(own.ids) > 1]
            values = [actual, result.isolated or actual]
            theirs.sort(key=lambda each: min(value.error(each) for value in values))
        if theirs and len(theirs[0].form) == len(actual.form):
            result.expected = theirs[0]

    def _repaired(self, result: NodeResult, value: Any) -> Any:
        expected, isolated = result.expected, result.isolated
        if expected is None or isolated is None:
            return value
        repaired = expected.data
        if isinstance(value, torch.Tensor) and expected.form == isolated.form == result.actual.form:
            if value.is_floating_point():
                shifted = value - (isolated.data - expected.data)
                repaired = torch.where(shifted.isfinite(), shifted, expected.data)
            if result.plan.exposed:
                repaired = value.copy_(repaired)
        result.actual = Sample(repaired, copy=True)
        return repaired if repaired is not expected.data else Sample(repaired, copy=True).data


def _timed(compute: Compute, inputs: list[Any]) -> tuple[Any, float]:
    _synchronize(inputs)
    start = time.perf_counter()
    value = compute(inputs)
    _synchronize([inputs, value])
    return value, time.perf_counter() - start


def _synchronize(values: Any) -> None:
    """Wait for the accelerator, on which an op returns before its work is done."""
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
    """Tell whether a value equals a Sample. Weights that share memory need no comparison."""
    mine = sample.data
    if value is mine:
        return True
    if is_dense(value) and is_dense(mine) and value.is_set_to(mine):
        return (value.dtype, value.is_conj()) == (mine.dtype, mine.is_conj())
    return sample.holds(value)
