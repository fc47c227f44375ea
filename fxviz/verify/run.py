"""Runs the FX stages of a Document, each as a `Runner` that knows the value of every node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any, Protocol

import torch

from ..fx.compat import outside_modes
from ..fx.interpreter import NodeFailure, RunOutput, runnable
from ..fx.nesting import cloned
from ..fx.snapshot import snapshot_of
from ..fx.state import EagerModel
from ..matching.linking import match
from ..model.annotations import Annotations
from ..model.bulk import old_objects_frozen
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.finding import user_frame
from ..model.graph import Graph, Node, StageLinks
from ..model.privacy import public
from ..model.progress import progress
from ..report import listed
from . import counterparts
from .blame import blame_difference, blame_failure
from .capture import blame_capture, inner_line, recorded_run
from .counterparts import Counterparts
from .distance import weight_statistics
from .ends import EagerEnd, End
from .lossy import Precision
from .node_numbers import node_numbers
from .results import OutputComparison, has_changed
from .runner import (
    Batch,
    Blame,
    Run,
    Runner,
    RunRecord,
    Skipped,
    conclude,
    run_batch,
)
from .selection import Selection, inputs_of
from .stage_run import StageRun
from .steps import step_of
from .tolerance import Tolerance, computing_in_float64

NO_BACKEND = "Its partitions ran as their graphs, not on a backend."
_NO_INPUTS = public("The values that flow into its partition are not known.")


class RunAnalysis(Protocol):
    """A further measurement of one stage over all batches, such as its quantisation noise."""

    def add(self, run: StageRun) -> None:
        """Take in a run that was compared with its reference's."""

    def annotate(self, found: Annotations) -> None: ...


@old_objects_frozen()
def run_stages(
    contents: Contents,
    selection: Selection,
    batches: Iterable[Batch],
    tolerance: Tolerance,
    analysis: Callable[[], RunAnalysis],
    eager: EagerEnd | None = None,
    ends: Sequence[End] = (),
    rebuilt: Collection[Graph] = (),
) -> RunRecord:
    """Run the stages on each batch. An error, or Ctrl + C, leaves the Document as it was."""
    step = "starting"
    with outside_modes(), progress(lambda seconds: f"checking, {seconds:.0f} s, {step}.", 10):
        pipelines = [
            _Pipeline(each, selection, tolerance, analysis) for each in selection.pipelines
        ]
        if not eager and pipelines and (known := pipelines[0].first.extras.get(EagerModel)):
            eager = EagerEnd(known.function, then=known.state)
        before = [eager] if eager else []
        stages = [runner for pipeline in pipelines for runner in pipeline.runners.values()]
        if eager and stages:
            stages[0].reference, stages[0].record.step = eager, "capture"
            pipelines[0].recaptured = eager.function if stages[0].graph in rebuilt else None
        for end in ends:
            _attach(end, eager or stages[0], stages)
        for number, batch in enumerate(batches, 1):
            step = f"batch {number}"
            for pipeline in pipelines:
                pipeline.start(batch)
            run_batch([*before, *stages, *ends], batch, tolerance)
            for pipeline in pipelines:
                pipeline.stop()
        stages = [runner for pipeline in pipelines for runner in pipeline.all_runners()]
        runners: list[Runner[Any]] = [*before, *stages, *ends]
        if eager:
            _look_inside_line(eager, runners)
        record = conclude(
            contents, runners, tolerance, selection.earlier, selection.unchecked, rebuilt
        )
        args, kwargs = cloned(batch)
    if pipelines:
        contents.examples[pipelines[0].first.path] = (args, kwargs, tolerance.absolute)
    return record


def _look_inside_line(eager: EagerEnd, runners: list[Runner[Any]]) -> None:
    """Follow each blamed line into the functions that it calls."""
    recorded = None
    for runner in runners:
        record, batch = runner.record, runner.batch
        node, line = record.node, record.source
        if batch and node and line and line.function == "forward" and line == user_frame([node]):
            with eager.as_captured():
                recorded = recorded or recorded_run(eager.function, batch)
            if recorded:
                record.blame = record.blame._replace(source=inner_line(node, line, recorded.graph))


def _attach(end: End, reference: Runner[Any], stages: list[FxRunner]) -> None:
    """Give an end its reference, and the stage whose loss of precision it may share."""
    graph = end.record.graph
    end.reference = reference
    end.parent = next((each for each in stages if each.graph is graph), None)
    if graph and "quantization" in graph.overlays:
        # Even beside a quantised reference, real integer kernels round some values to other steps.
        rounds = any(node.look.form == "quantize" for node in graph.walk())
        # A file has no earlier stages, so its weights may be the first to be quantised.
        end.is_lossy |= rounds or (not graph.snapshot and Precision.of(graph).narrow > 0)
    end.parent = end.parent or (stages[-1] if stages else None)


class _Pipeline:
    """A reference and the stages that were made from it, with what their runs share."""

    def __init__(
        self,
        graphs: list[Graph],
        selection: Selection,
        tolerance: Tolerance,
        analysis: Callable[[], RunAnalysis],
    ) -> None:
        self.first, self.tolerance = graphs[0], tolerance
        self.runners: dict[Graph, FxRunner] = {}
        # The eager model, if the first stage was captured from it only to place a fault.
        self.recaptured: Any = None
        # During a batch: the latest run, whose values the next stage reuses, and the counterparts
        # of the stages from which others are still to be derived.
        self.previous: StageRun | None = None
        self.counterparts: dict[Graph, Counterparts] = {}
        checksums: dict[Any, int] = {}
        statistics: dict[Any, dict[str, float]] = {}
        last = next(graph for graph in reversed(graphs) if graph.snapshot)
        for graph in graphs:
            reference = self.runners.get(_reference_of(graph, self.first))
            runner = self.runners[graph] = FxRunner(graph, reference, self, analysis())
            runner.parent = self.runners.get(graph.incoming.before) if graph.incoming else None
            runner.prepare(checksums, statistics, is_last=graph is last)
            runner.partitions = [
                (change.after, _Pipeline(stages, selection, tolerance, analysis))
                for change in graph.outgoing
                for stages in selection.partitions.get(change.after, ())
            ]
        self.references = {runner.reference for runner in self.runners.values()}

    def all_runners(self) -> Iterator[FxRunner]:
        for runner in self.runners.values():
            yield runner
            for _, pipeline in runner.partitions:
                yield from pipeline.all_runners()

    def run(self, batch: Batch) -> None:
        self.start(batch)
        run_batch(list(self.runners.values()), batch, self.tolerance)
        self.stop()

    def start(self, batch: Batch) -> None:
        runnable(self.first).check_inputs(*batch)
        self.counterparts = {self.first: counterparts.of_reference(self.first)}

    def stop(self) -> None:
        self.previous, self.counterparts = None, {}

    def counterparts_of(self, graph: Graph) -> Counterparts:
        """Follow the changes from the nearest earlier stage whose counterparts are known."""
        known, changes = self.counterparts, []
        while graph not in known:
            assert graph.incoming is not None
            changes.append(graph.incoming)
            graph = graph.incoming.before
        for change in reversed(changes):
            before, graph = change.before, change.after
            known[graph] = counterparts.advance(known[before], change)
            if before.outgoing[-1] is change and self.runners[before] not in self.references:
                del known[before]  # Or memory would grow with the number of stages.
        return known[graph]


def _reference_of(graph: Graph, first: Graph) -> Graph:
    while graph is not first and graph.incoming:
        graph = graph.incoming.before
        if graph.snapshot and graph.snapshot.is_reference:
            break
    return graph


class FxRunner(Runner[StageRun]):
    """One FX stage, which is interpreted node by node as it was captured."""

    def __init__(
        self, graph: Graph, reference: FxRunner | None, pipeline: _Pipeline, analysis: RunAnalysis
    ) -> None:
        super().__init__(graph.name, graph, reference)
        self.graph, self.pipeline, self.analysis = graph, pipeline, analysis
        # The pipelines of passes on single partitions, each with its partition's first stage.
        self.partitions: list[tuple[Graph, _Pipeline]] = []
        self.has_run, self.precision = False, Precision()
        # The branches that no batch has taken.
        self.untaken = [
            body for node in graph.walk() if node.look.label == "cond" for body in node.subgraphs
        ]

    def prepare(
        self, checksums: dict[Any, int], statistics: dict[Any, dict[str, float]], is_last: bool
    ) -> None:
        """Skip a stage that cannot run, or else measure its weights. Stages share both caches."""
        graph, record = self.graph, self.record
        if graph.snapshot is None:
            record.skip(public("It is not a live FX graph, so it cannot be run."))
            return
        if runnable(graph).has_fake_weights:
            text = "Its weights are sharded over ranks or fake, so it has no values to run with."
            record.skip(public(text), warn=True)
            return
        if changed := runnable(graph).changed_weight(checksums, is_last):
            text = (
                f"The weights of {changed!r} were changed in place after it was captured, "
                "so it can no longer be run as it was."
            )
            record.skip(public(text), warn=True)
            return
        lows, highs, rms = {}, {}, {}
        for id, weights in runnable(graph).weights_read(graph):
            for key in weights.keys() - statistics.keys():
                statistics[key] = weight_statistics(weights[key])
            if known := [statistics[key] for key in weights if "min" in statistics[key]]:
                lows[id] = min(each["min"] for each in known)
                highs[id] = max(each["max"] for each in known)
                rms[id] = max(known, key=lambda each: each["count"])["rms"]
        for name, values in (("weight_min", lows), ("weight_max", highs), ("weight_rms", rms)):
            record.add_values(name, values)
        if any(node.subgraphs and node.subgraphs[0].kind == "partition" for node in graph):
            record.unchecked[NO_BACKEND] = None

    def run(self, batch: Batch, expected: Run | None) -> StageRun:
        pipeline, previous = self.pipeline, self.pipeline.previous
        reference = expected if isinstance(expected, StageRun) else None
        if previous and reference not in (previous, previous.reference):
            previous = reference
        run = StageRun(self.graph, pipeline.counterparts_of(self.graph), reference, previous)
        try:
            pipeline.previous = run.run(
                batch, keep=len(pipeline.runners) > 1 or bool(self.partitions)
            )
        except FxvizError as error:
            raise Skipped(str(error), warn=True) from None
        self.has_run = True
        self._run_partitions(run)
        return run

    def _run_partitions(self, whole: StageRun) -> None:
        for first, pipeline in self.partitions:
            inputs = inputs_of(first, whole)
            try:
                if inputs is None:
                    raise FxvizError(_NO_INPUTS)
                pipeline.run((inputs, {}))
            except FxvizError as error:
                for runner in pipeline.runners.values():
                    runner.record.skip(str(error))

    def as_reference(self, run: StageRun) -> Run:
        own = self.pipeline.counterparts[self.graph] = counterparts.of_reference(self.graph)
        if run.reference:  # Its nodes have errors against that reference, and must now have none.
            run = self.pipeline.previous = StageRun(self.graph, own, None, run).run(run.batch)
        return run

    def blame(self, run: StageRun, comparison: OutputComparison | None, is_first: bool) -> Blame:
        if run.failure:
            return blame_failure(run)
        if comparison is None or not is_first:
            return Blame()
        is_ruin = self.lossy is not None and self.lossy[0] is self
        if isinstance(eager := self.reference, EagerEnd):
            with eager.as_captured():
                reference = recorded_run(eager.function, run.batch)
            if not (is_ruin and reference):
                # A stage that was run alone kept no values.
                return blame_capture(StageRun(self.graph, {}).run(run.batch), reference, comparison)
            run = _run_against(run, reference, [match(reference.graph, self.graph)])
        elif self.lossy and not is_ruin and isinstance(step := self.lossy[0], FxRunner):
            reference = StageRun(step.graph, counterparts.of_reference(step.graph)).run(run.batch)
            run = _run_against(run, reference, _changes_between(step.graph, self.graph))
        blame = blame_difference(run, comparison, self.pipeline.tolerance, is_ruin)
        if is_ruin or not blame.node:
            return blame._replace(step="quantization")
        is_second = self.parent is not None and self.parent.record.graph is self.pipeline.first
        model = self.pipeline.recaptured if is_second else None
        return blame._replace(step=step_of(run, self.graph[blame.node], model))

    def judge(self, output: RunOutput, expected: Run, tolerance: Tolerance) -> OutputComparison:
        if snapshot_of(self.graph).convention and isinstance(self.reference, EagerEnd):
            # A recorded run has only ops, and assigning a new tensor to a buffer is none.
            assert expected.output is not None
            output = output._replace(state=expected.output.state | _changed(output))
        return super().judge(output, expected, tolerance)

    def loses_precision(self, run: StageRun, expected: Run) -> bool:
        self.precision = _precision_of(run)
        if self.lossy and isinstance(step := self.lossy[0], FxRunner):
            return self.precision.is_below(step.precision)
        if isinstance(expected, StageRun):
            return self.precision.is_below(_precision_of(expected))
        # Nothing is known of the eager model's casts. If it is quantised, so is a fresh capture.
        is_fresh = self.pipeline.recaptured or EagerModel in self.graph.extras
        return not is_fresh and "quantised" in self.precision.kinds

    def repeat(self, batch: Batch, seed: int, in_float64: bool) -> RunOutput | None:
        def evaluate(node: Node, _: Any, inputs: list[Any], compute: Any) -> Any:
            if node is self.graph.nodes[0]:
                torch.default_generator.manual_seed(0 if in_float64 else seed)
            with computing_in_float64(seed) if in_float64 else nullcontext():
                return compute(inputs)

        try:
            return runnable(self.graph).run(self.graph, *batch, evaluate)
        except NodeFailure:
            return None

    def measure(self, run: StageRun, comparison: OutputComparison | None) -> None:
        numbers = node_numbers(run)
        if comparison:
            numbers["max_abs_error"][self.graph.nodes[-1].id] = comparison.error
            self.analysis.add(run)
        for name, values in numbers.items():
            self.record.add_values(name, values)
        self.untaken = [body for body in self.untaken if _is_untaken(body, run)]

    def finish(self) -> None:
        record = self.record
        self.analysis.annotate(record.annotations)
        if not self.has_run and not record.is_stopped:  # The stage round its partition did not run.
            record.skip(_NO_INPUTS)
        if self.untaken and self.reference and not record.is_stopped:
            names = listed([repr(body.prefix.rstrip("/")) for body in self.untaken])
            record.unchecked[f"No input took the branch {names}."] = None


def _changed(output: RunOutput) -> dict[str, Any]:
    return {name: each for name, each in output.state.items() if has_changed(each)}


def _precision_of(run: StageRun) -> Precision:
    dtypes = (dtype for each in run.results.values() for _, dtype in each.actual.form)
    return Precision.of(run.graph, dtypes)


def _changes_between(first: Graph, last: Graph) -> list[StageLinks]:
    changes: list[StageLinks] = []
    while last is not first and last.incoming:
        changes.insert(0, last.incoming)
        last = last.incoming.before
    return changes


def _run_against(run: StageRun, reference: StageRun, changes: Sequence[StageLinks]) -> StageRun:
    """Run a stage again, and compare its nodes with those of another reference."""
    known = reduce(counterparts.advance, changes, reference.counterparts)
    return StageRun(run.graph, known, reference).run(run.batch)


def _is_untaken(branch: Graph, run: StageRun) -> bool:
    """Tell whether a branch surely did not run. Nothing is known of a `cond` inside a loop."""
    is_watched = branch.caller is not None and branch.caller.id in run.results
    return is_watched and not any(node.id in run.results for node in branch.nodes)
