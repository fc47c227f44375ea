"""Runs runners on the same batches, compares each with its reference, and words the verdict.

A `Runner` is anything that can be called on a batch, such as an FX stage or a simulation. A
subclass has to define only `run`, and then its results and written state are compared. One that
knows its nodes' values also overrides `blame` and `measure`. Each runner has a `StageRecord`, which
collects what the batches show.

    for batch in batches:
        run_batch(runners, batch, tolerance)
    record = conclude(contents, runners, tolerance)
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from ..fx.interpreter import RunOutput
from ..fx.nesting import cloned
from ..model.annotations import Annotations, annotate
from ..model.contents import Contents
from ..model.errors import FxvizError, unless_moved
from ..model.finding import Finding
from ..model.graph import Graph
from ..model.privacy import public
from .judging import against_float64, against_noise, against_spread
from .lossy import judge_loss
from .record import AUTHOR as AUTHOR
from .record import Blame as Blame
from .record import Failure as Failure
from .record import FaultStep as FaultStep
from .record import StageRecord
from .results import OutputComparison, compare
from .tolerance import Tolerance

# The positional and keyword inputs of one call.
Batch: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]


class Run:
    """One call of a runner on one batch. A subclass adds the values of its nodes."""

    output: RunOutput | None = None
    failure: Failure | None = None
    # The exception behind the failure, where a runner keeps it.
    error: Exception | None = None
    batch: Batch = ((), {})
    # For a reference: its outputs from other seeds and in float64, by the arguments of `repeat`.
    repeats: dict[tuple[int, bool], RunOutput | None] | None = None


class Skipped(Exception):
    """Raised by `Runner.run` to give up one runner, while the others go on."""

    def __init__(self, why: str, warn: bool = False) -> None:
        super().__init__(why)
        self.why, self.warn = why, warn


R = TypeVar("R", bound=Run)


class Runner(ABC, Generic[R]):
    """Something that can be called on a batch, and may give a value for each node.

    `reference` is the runner that it must agree with. `graph` is None if it has no nodes to show.
    """

    def __init__(self, name: str, graph: Graph | None, reference: Runner[Any] | None) -> None:
        self.record, self.reference = StageRecord(name, graph), reference
        # The runner that its program was made from, if that is not its reference.
        self.parent: Runner[Any] | None = None
        # During a batch: the last step up to this one that lost precision, and that step's output.
        self.lossy: tuple[Runner[Any], RunOutput] | None = None
        # A copy of the batch on which it went most wrong.
        self.batch: Batch | None = None

    @abstractmethod
    def run(self, batch: Batch, expected: Run | None) -> R:
        """Run one batch, and leave it as it was. `expected` is the reference's run of that batch.

        An exception from the program that is being checked goes into `Run.failure`. `Skipped`
        gives up this runner, and any other exception ends the whole check.
        """

    def compare(self, run: R, expected: Run, tolerance: Tolerance) -> OutputComparison | None:
        """Compare the results and written state of two runs. Return None if either has none."""
        if run.output is None or expected.output is None:
            return None
        found = self.judge(run.output, expected, tolerance)
        self.record.against = self.reference.record.label if self.reference else None
        if not found.faults or not tolerance.is_default:
            return found
        if self.lossy:
            step, output = self.lossy
            later = against_noise(compare(run.output, output, tolerance), expected.output)
            if not later.faults or not self.loses_precision(run, expected):
                self.record.against = step.record.label
                return later
        if self.loses_precision(run, expected):
            found, loss = judge_loss(found, run.batch)
            losses = filter(None, (loss, self.record.loss))
            self.record.loss = min(losses, key=lambda each: each.rank, default=None)
            self.lossy = (self, run.output) if loss else self.lossy
        return found

    def judge(self, output: RunOutput, expected: Run, tolerance: Tolerance) -> OutputComparison:
        """Compare an output with the reference's, allowing for rounding and for random numbers."""
        assert expected.output is not None
        found = compare(output, expected.output, tolerance)
        if not found.faults or self.reference is None:
            return found
        self.reference.require_deterministic(expected, found.error)
        repeat = partial(self.reference.repeated, expected)
        if tolerance.is_default:
            found = against_float64(found, repeat)
        if expected.output.draws and not self.draws_like(output, expected.output):
            found = against_spread(found, repeat)
        return found

    def draws_like(self, output: RunOutput, expected: RunOutput) -> bool:
        """Tell whether a run's random results must be the reference's own."""
        return output.draws in (None, expected.draws)

    def loses_precision(self, run: R, expected: Run) -> bool:
        """Tell whether it gives up precision on purpose, beyond what `lossy` did."""
        return False

    def repeat(self, batch: Batch, seed: int, in_float64: bool) -> RunOutput | None:
        """Run a batch again from a seed, or give None if that cannot be done.

        In float64, the seed decides near ties, and random numbers stay as in the first run.
        """
        return None

    def require_deterministic(self, run: Run, error: float) -> None:
        """Raise FxvizError if a second run of its own could be off by this much."""

    def repeated(self, run: Run, seed: int, in_float64: bool) -> RunOutput | None:
        run.repeats = run.repeats or {}
        if (key := (seed, in_float64)) not in run.repeats:
            run.repeats[key] = self.repeat(run.batch, *key)
        return run.repeats[key]

    def blame(self, run: R, comparison: OutputComparison | None, is_first: bool) -> Blame:
        """Find the cause of a run that failed or differs.

        `is_first` is False if an earlier runner went wrong, whose error this one may only inherit.
        """
        return Blame(run.failure.node if run.failure else None)

    def measure(self, run: R, comparison: OutputComparison | None) -> None:
        """Add the numbers of a run's nodes to `self.record`."""

    def as_reference(self, run: R) -> Run:
        """Give the run with which later runners are compared."""
        return run

    def finish(self) -> None:
        """Add to `self.record` what is known only after the last batch."""


def run_batch(runners: Sequence[Runner[Any]], batch: Batch, tolerance: Tolerance) -> None:
    """Run and compare each runner in turn. A reference must come before those that use it."""
    references = {runner.reference for runner in runners}
    kept: dict[Runner[Any] | None, Run] = {}
    is_first = True
    for runner in runners:
        runner.lossy = runner.parent.lossy if runner.parent else None
        if not runner.record.is_stopped:
            expected = kept.get(runner.reference)
            try:
                run = runner.run(batch, expected)
                run.batch = batch
                _record(runner, run, expected, tolerance, is_first)
                if runner in references:
                    kept[runner] = runner.as_reference(run)
            except Skipped as skipped:
                runner.record.skip(skipped.why, skipped.warn)
        verdict = runner.record.verdict
        is_first = is_first and not (verdict and verdict.state == "differs")
    for runner in runners:
        runner.lossy = None


def _record(
    runner: Runner[R], run: R, expected: Run | None, tolerance: Tolerance, is_first: bool
) -> None:
    """Add one run to its runner's record. A stage that differs is blamed on its worst batch."""
    record = runner.record
    comparison = runner.compare(run, expected, tolerance) if expected else None
    runner.measure(run, comparison)
    blame = unless_moved("place this fault")(lambda: runner.blame(run, comparison, is_first))
    if run.failure:
        runner.batch = cloned(run.batch)
        record.fail(run.failure, blame() or Blame())
    elif comparison is None and runner.reference and not runner.reference.record.is_excused:
        record.skip(public("It ran, but its reference did not."))
    elif (
        comparison and comparison.faults and (not record.is_bad or comparison.error > record.error)
    ):
        runner.batch = cloned(run.batch)
        record.differ(comparison, blame() or Blame())
    if comparison:
        record.unchecked |= dict.fromkeys(comparison.unchecked)
        record.error = max(record.error, comparison.error)
        record.has_compared |= not comparison.is_empty
        if runner.reference and not record.against:
            record.against = runner.reference.record.label


class RunRecord(NamedTuple):
    """What a whole check found. `fxviz.Verdict` shows it to the user."""

    stages: list[StageRecord]
    # What was not compared, apart from whole stages that failed or were skipped.
    unchecked: list[str]
    runners: Sequence[Runner[Any]] = ()


def conclude(
    contents: Contents,
    runners: Sequence[Runner[Any]],
    tolerance: Tolerance,
    not_run: Iterable[Graph],
    unchecked: Iterable[str],
    rebuilt: Collection[Graph] = (),
) -> RunRecord:
    """Write each runner's verdict and numbers to its graph. Nothing before this changes a graph.

    The graphs in `not_run` lose what an earlier run wrote to them.
    """
    references = {runner.reference for runner in runners}
    stages = [runner.record for runner in runners]
    for runner in runners:
        runner.record.add_overlays(tolerance)
        runner.finish()
    ends = [each.record for each in runners if each.record.is_end and each.reference]
    _excuse(stages, ends, rebuilt)
    is_first = True
    for runner in runners:
        runner.record.close(runner in references, is_first)
        is_first = is_first and not runner.record.is_bad
    notes = [f"{stage.label}: {text}" for stage in stages for text in stage.unchecked]
    if is_first and not any(stage.has_compared for stage in stages):
        alone = sum(not stage.is_excused for stage in stages) == 1
        why = "There is only one stage" if alone else "No result holds a number"
        notes.append(title := public(f"{why}, so nothing was compared."))
        shown = next((stage for stage in stages if stage.graph), stages[0])
        finding = Finding("unchecked", "info" if alone else "warning", title, graph=shown.graph)
        shown.annotations.findings.append(finding)
    written = {graph: Annotations(AUTHOR) for graph in not_run}
    for stage in stages:
        if stage.graph and stage.is_end and stage.graph in written:
            _merge(written[stage.graph], stage.annotations)
        elif stage.graph:
            written[stage.graph] = stage.annotations
    annotate(contents, written.items())
    return RunRecord(stages, [*notes, *unchecked], runners)


def _excuse(stages: list[StageRecord], ends: list[StageRecord], rebuilt: Collection[Graph]) -> None:
    """Excuse the stages whose trouble is fxviz's own, as what really runs does not share it."""
    states = {end.verdict.state if end.verdict else "agrees" for end in ends}
    excused = {"skipped"} if states - {"skipped"} else set()
    if states & {"agrees", "differs"}:
        excused.add("failed")
    # The later stages were held against a wrong one.
    if states == {"agrees"} and any(
        stage.is_bad and stage.graph in rebuilt for stage in stages if not stage.is_end
    ):
        excused.add("differs")
    for stage in stages:
        if not stage.is_end and stage.verdict and stage.verdict.state in excused:
            stage.excuse()


def _merge(own: Annotations, end: Annotations) -> None:
    """Add what an end found to its stage's annotations."""
    own.overlays += end.overlays
    own.notes += end.notes
    own.blocks += end.blocks
    own.tables += end.tables
    own.warnings += end.warnings
    own.findings += end.findings
    mine, theirs = own.ruling, end.ruling
    if mine and theirs and theirs.state == mine.state == "agrees":
        error = max(mine.error or 0.0, theirs.error or 0.0)
        own.ruling = replace(mine, text=mine.text + public(" ") + theirs.text, error=error)
    elif not mine or mine.state not in ("differs", "failed"):
        own.ruling = theirs


def batches_of(args: Sequence[Any], kwargs: Any, batches: Iterable[Any] | None) -> Iterator[Batch]:
    """Yield the batches one at a time, so that a data loader is never held in memory."""
    if not isinstance(kwargs, Mapping):
        raise FxvizError(f"kwargs is a {type(kwargs).__name__}. Pass a dict from names to values.")
    if batches is None:
        yield tuple(args), dict(kwargs)
        return
    if args or hasattr(batches, "shape") or isinstance(batches, Mapping | str):
        raise FxvizError(
            "Pass either inputs or batches=, which is an iterable of tuples of inputs."
        )
    try:
        items = iter(batches)
    except TypeError:
        kind = type(batches).__name__
        raise FxvizError(f"batches is a {kind}. Pass an iterable of tuples of inputs.") from None
    is_empty = True
    for item in items:
        is_empty = False
        if isinstance(item, Mapping):
            yield (), {**item, **kwargs}
        else:
            yield tuple(item) if isinstance(item, tuple | list) else (item,), dict(kwargs)
    if is_empty:
        raise FxvizError("batches is empty, or is an iterator that was used up. Pass a new one.")
