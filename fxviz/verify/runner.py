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
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from operator import add
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from ..fx.interpreter import RunOutput
from ..model.annotations import Annotations, annotate
from ..model.contents import Contents
from ..model.errors import FxvizError, one_line, sentence
from ..model.finding import Finding, FindingKind
from ..model.graph import Graph
from ..model.parts import Block, Combine, Frame, Overlay, StageVerdict
from ..model.privacy import edited, public
from .results import OutputComparison, Tolerance, compare

# The positional and keyword inputs of one call.
Batch: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

# Where a program first goes wrong.
FaultStep: TypeAlias = Literal[
    "capture", "decomposition", "pass", "quantization", "kernel", "delegate", "load"
]

AUTHOR = "run"
# For each overlay: how batches are merged, how a closed group combines nodes, and its unit.
# An open viewer is coloured by the last overlay, so the most useful ones come last.
OVERLAYS: dict[str, tuple[Callable[[Any, Any], Any], Combine, str]] = {
    "nan_count": (add, "sum", ""),
    "min": (min, "min", ""),
    "max": (max, "max", ""),
    "eager_ms": (min, "sum", "ms"),
    "weight_min": (min, "min", ""),
    "weight_max": (max, "max", ""),
    "weight_rms": (max, "max", ""),
    "local_error": (max, "max", ""),
    "max_abs_error": (max, "max", ""),
}


class Failure(NamedTuple):
    """An exception that ended a run, and the id of the node that raised it, if that is known."""

    node: str | None
    text: str

    @classmethod
    def at(cls, node: str | None, error: Exception) -> Failure:
        return cls(node, sentence(one_line(error)))


class Run:
    """One call of a runner on one batch. A subclass adds the values of its nodes."""

    output: RunOutput | None = None
    failure: Failure | None = None
    # The exception behind the failure, where a runner keeps it.
    error: Exception | None = None
    batch: Batch = ((), {})


class Blame(NamedTuple):
    """The id of the node that caused a wrong result or a failure, with the evidence."""

    node: str | None = None
    # What that node does wrong, as a sentence. Without it, the verdict describes the worst result.
    text: str = ""
    blocks: Sequence[Block] = ()
    # These replace the runner's own step, the node's own line and the runner's own graph.
    step: FaultStep | None = None
    source: Frame | None = None
    graph: Graph | None = None


class Skipped(Exception):
    """Raised by `Runner.run` to give up one runner, while the others go on."""

    def __init__(self, why: str, warn: bool = False) -> None:
        super().__init__(why)
        self.why, self.warn = why, warn


class StageRecord:
    """All that is known of one runner after the batches so far. It holds no tensor."""

    def __init__(self, name: str, graph: Graph | None) -> None:
        # The graph gets the verdict and the overlays. Node ids in this record are that graph's.
        self.name, self.graph = name, graph
        # It stays None while all is well, until `conclude`.
        self.verdict: StageVerdict | None = None
        self.blame = Blame()
        self.error = 0.0
        self.step: FaultStep = "pass"
        # An end is no stage. It only lends its verdict to `graph`.
        self.is_end = False
        # Whether its fault does not count, since what really runs agrees with the model.
        self.is_excused = False
        # Sentences on what was not compared, as an ordered set.
        self.unchecked: dict[str, None] = {}
        self.annotations = Annotations(AUTHOR, leads=True)
        self._values: dict[str, dict[str, Any]] = {name: {} for name in OVERLAYS}

    @property
    def is_bad(self) -> bool:
        is_well = self.verdict is None or self.verdict.state in ("reference", "agrees")
        return not (is_well or self.is_excused)

    @property
    def is_stopped(self) -> bool:
        return self.verdict is not None and self.verdict.state in ("failed", "skipped")

    def add_values(self, overlay: str, values: Mapping[str, Any]) -> None:
        """Merge one batch's numbers, given by node id, into one of the `OVERLAYS`."""
        known, merge = self._values[overlay], OVERLAYS[overlay][0]
        merged = {id: merge(old, values[id]) for id, old in known.items() if id in values}
        known.update(values)
        known.update(merged)

    def skip(self, why: str, warn: bool = False) -> None:
        self.verdict = StageVerdict("skipped", why)
        if warn:
            title = public(f"run(): {self.name!r} was not run.")
            self.annotations.add(Finding("unchecked", "warning", title, why, graph=self.graph))

    def fail(self, failure: Failure, blame: Blame) -> None:
        self.graph = blame.graph or self.graph
        where = f" at {failure.node!r}" if failure.node else ""
        text = public(f"It failed{where} with ") + failure.text
        text = blame.text + public(" ") + text if blame.text else text
        self.verdict, self.blame = StageVerdict("failed", text, blame.node), blame
        title = public(f"run(): {self.name!r} failed{where}: ") + failure.text
        self._add_error("failure", "Failed to run", failure.node, title, in_warnings=True)
        if blame.node != failure.node:
            self._add_error("failure", "Causes a failure", blame.node, text)

    def differ(self, comparison: OutputComparison, blame: Blame) -> None:
        self.verdict = StageVerdict("differs", blame.text or comparison.describe(), blame.node)
        self.blame, self.graph = blame, blame.graph or self.graph

    def add_overlays(self, tolerance: Tolerance) -> None:
        alarms = {"nan_count": 0, "max_abs_error": tolerance.absolute}
        self.annotations.overlays += [
            Overlay(name, self._values[name], unit, combine, alarms.get(name))
            for name, (_, combine, unit) in OVERLAYS.items()
        ]

    def close(self, reference: str | None, has_followers: bool) -> None:
        """Word the verdict of a stage in which nothing went wrong, and mark the node to blame."""
        if self.verdict is None and reference is None:
            text = "The other stages are compared with this one."
            text = text if has_followers else "It was run alone."
            self.verdict = public(StageVerdict("reference", text))
        elif self.verdict is None:
            text = f"It agrees with {reference!r} to within {self.error:.3g}."
            self.verdict = public(StageVerdict("agrees", text))
        self.annotations.ruling, node = self.verdict, self.verdict.node
        if node and self.verdict.state == "differs":
            text = public(f"The stage differs from {reference!r} because of this node. ")
            text += edited(
                self.verdict.text, lambda t: t.replace("Its result", "The stage's result")
            )
            self._add_error("numbers", "Wrong numbers", node, text)
        self.annotations.blocks += [(node, block) for block in self.blame.blocks if node]

    def _add_error(
        self, kind: FindingKind, label: str, id: str | None, title: str, in_warnings: bool = False
    ) -> None:
        graph = self.graph
        nodes = [graph[id]] if graph and id else []
        self.annotations.add(
            Finding(
                kind, "error", title, graph=graph, nodes=nodes, label=label, in_warnings=in_warnings
            )
        )


R = TypeVar("R", bound=Run)


class Runner(ABC, Generic[R]):
    """Something that can be called on a batch, and may give a value for each node.

    `reference` is the runner that it must agree with. `graph` is None if it has no nodes to show.
    """

    def __init__(self, name: str, graph: Graph | None, reference: Runner[Any] | None) -> None:
        self.record, self.reference = StageRecord(name, graph), reference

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
        return compare(run.output, expected.output, tolerance)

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
        if not runner.record.is_stopped:
            expected = kept.get(runner.reference)
            try:
                run = runner.run(batch, expected)
                _record(runner, run, expected, tolerance, is_first)
                if runner in references:
                    kept[runner] = runner.as_reference(run)
            except Skipped as skipped:
                runner.record.skip(skipped.why, skipped.warn)
        is_first = is_first and not runner.record.is_bad


def _record(
    runner: Runner[R], run: R, expected: Run | None, tolerance: Tolerance, is_first: bool
) -> None:
    """Add one run to its runner's record. A stage that differs is blamed on its worst batch."""
    record = runner.record
    comparison = runner.compare(run, expected, tolerance) if expected else None
    runner.measure(run, comparison)
    if run.failure:
        record.fail(run.failure, runner.blame(run, comparison, is_first))
    elif comparison is None and runner.reference:
        record.skip(public("It ran, but its reference did not."))
    elif (
        comparison and comparison.faults and (not record.is_bad or comparison.error > record.error)
    ):
        record.differ(comparison, runner.blame(run, comparison, is_first))
    if comparison:
        record.unchecked |= dict.fromkeys(comparison.unchecked)
        record.error = max(record.error, comparison.error)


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
    for runner in runners:
        runner.record.add_overlays(tolerance)
        runner.finish()
        reference = runner.reference.record.name if runner.reference else None
        runner.record.close(reference, runner in references)
    stages = [runner.record for runner in runners]
    written = {graph: Annotations(AUTHOR) for graph in not_run}
    for stage in stages:
        if stage.graph and stage.is_end and stage.graph in written:
            _merge(written[stage.graph], stage.annotations)
        elif stage.graph:
            written[stage.graph] = stage.annotations
    annotate(contents, written.items())
    notes = [f"{stage.name!r}: {text}" for stage in stages for text in stage.unchecked]
    if len(stages) == 1:
        notes.append("There is only one stage, so nothing was compared.")
    return RunRecord(stages, [*notes, *unchecked], runners)


def _merge(own: Annotations, end: Annotations) -> None:
    """Add what an end found to its stage's annotations."""
    own.overlays += end.overlays
    own.notes += end.notes
    own.blocks += end.blocks
    own.tables += end.tables
    own.warnings += end.warnings
    if not own.ruling or own.ruling.state in ("reference", "agrees"):
        own.ruling = end.ruling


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
