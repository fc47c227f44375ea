"""`Document.run`: takes each stage through a trial for each batch, and gives the verdict."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from operator import add
from typing import Any

from ..model.annotations import Annotations, annotate
from ..model.bulk import old_objects_frozen
from ..model.contents import Contents
from ..model.errors import FxvizError, one_line, sentence
from ..model.graph import Graph, Node
from ..model.parts import Block, Combine, Note, Overlay
from ..model.privacy import edited, public
from ..model.verdict import StageVerdict, Verdict
from ..quantization.noise import Noise
from . import counterparts
from .blame import blame, blame_failure, evidence
from .distance import weight_statistics
from .results import OutputComparison, Tolerance, compare, listed
from .selection import Batch, Selection, inputs_of
from .stage_run import NodeResult, StageRun

# For each overlay: how batches are merged, how a closed group combines nodes, and its unit.
_OVERLAYS: dict[str, tuple[Callable[[Any, Any], Any], Combine, str]] = {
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


class RunOverlays:
    """Numbers by overlay and node id. It holds no tensor."""

    def __init__(self) -> None:
        self.values: dict[str, dict[str, Any]] = {name: {} for name in _OVERLAYS}

    def add(self, trial: StageRun, result_error: float | None) -> None:
        found = trial.numbers = {name: trial.numbers.get(name, {}).copy() for name in _OVERLAYS}
        reused = trial.reused
        for values in found.values():
            for id in set(values) - reused:
                del values[id]
        errors, local_errors, times = (
            found["max_abs_error"],
            found["local_error"],
            found["eager_ms"],
        )
        for id, reading in trial.readings.items():
            if id in reused:
                continue
            node, sample = reading.node, reading.actual
            if not sample.form or node.look.form in ("weight", "check"):
                continue
            # A value that only passes through a node is counted where it was made.
            if not (node.subgraphs and node.subgraphs[0].kind != "subgraph") and not node.outer:
                for name, number in sample.statistics.items():
                    if name != "nan_count" or node.look.form != "pick":
                        found[name][id] = number
            if reading.seconds is not None and node.op.startswith("call") and not node.subgraphs:
                times[id] = 1000 * reading.seconds
            if reading.expected:
                errors[id] = sample.error(reading.expected)
                if reading.isolated:
                    local_errors[id] = reading.isolated.error(reading.expected)
                if node.look.form == "dequantize":
                    _share_with_quantise(trial, reading, found)
        if result_error is not None:
            errors[trial.graph.nodes[-1].id] = result_error
        for name, values in found.items():
            known, merge = self.values[name], _OVERLAYS[name][0]
            both = {id: merge(old, values[id]) for id, old in known.items() if id in values}
            known |= values
            known |= both

    def add_weights(self, id: str, statistics: list[dict[str, float]]) -> None:
        """For an op, the statistics of each of the weights that it reads."""
        if known := [each for each in statistics if "min" in each]:
            self.values["weight_min"][id] = min(each["min"] for each in known)
            self.values["weight_max"][id] = max(each["max"] for each in known)
            self.values["weight_rms"][id] = max(known, key=lambda each: each["count"])["rms"]

    def overlays(self, tolerance: float) -> list[Overlay]:
        alarms = {"nan_count": 0, "max_abs_error": tolerance}
        return [
            Overlay(name, self.values[name], unit, combine, alarms.get(name))
            for name, (_, combine, unit) in _OVERLAYS.items()
        ]


def _share_with_quantise(
    trial: StageRun, reading: NodeResult, found: dict[str, dict[str, Any]]
) -> None:
    """A quantise node's integers mean what its dequantise node makes of them."""
    source = trial.source_of(reading.step.inputs[0]) if reading.step.inputs else None
    if source and source.node.look.form == "quantize" and source.expected is None:
        for name in ("max_abs_error", "local_error"):
            if reading.node.id in found[name]:
                found[name][source.node.id] = found[name][reading.node.id]


_AUTHOR = "run"


class _Stage:
    """All that is known of one stage after the batches so far. It holds no tensor."""

    def __init__(self, graph: Graph, reference: Graph) -> None:
        self.graph, self.reference, self.is_reference = graph, reference, graph is reference
        self.findings, self.extra = RunOverlays(), Annotations(_AUTHOR)
        self.noise = Noise()
        self.ruling: StageVerdict | None = None
        self.blocks: list[Block] = []
        self.error = 0.0
        self.unchecked: dict[str, None] = {}
        # The branches that no batch has taken.
        self.untaken = [
            body for node in graph.walk() if node.look.label == "cond" for body in node.subgraphs
        ]

    @property
    def is_stopped(self) -> bool:
        return self.ruling is not None and self.ruling.state in ("failed", "skipped")

    def skip(self, why: str, warn: bool = True) -> None:
        self.ruling = StageVerdict("skipped", why)
        if warn:
            self.extra.warnings.append(public(f"run(): {self.graph.name!r} was not run. ") + why)

    def annotations(self, tolerance: Tolerance) -> Annotations:
        found, reference = self.extra, self.reference
        # An open viewer is coloured by the last overlay, so the most telling ones come last.
        found.overlays += self.findings.overlays(tolerance.absolute)
        self.noise.annotate(found)
        if self.ruling is None and self.is_reference:
            text = "The other stages are compared with this one."
            self.ruling = public(
                StageVerdict("reference", text if reference.outgoing else "It was run alone.")
            )
        elif self.ruling is None:
            text = f"It agrees with {reference.name!r} to within {self.error:.3g}."
            self.ruling = public(StageVerdict("agrees", text))
        found.ruling, found.leads = self.ruling, True
        if self.ruling.node and self.ruling.state == "differs":
            text = public(f"The stage differs from {reference.name!r} because of this node. ")
            text += edited(
                self.ruling.text, lambda t: t.replace("Its result", "The stage's result")
            )
            found.notes.append((self.ruling.node, Note("Wrong numbers", text, "error")))
        found.blocks += [(self.ruling.node, block) for block in self.blocks if self.ruling.node]
        return found


@old_objects_frozen()
def run(
    contents: Contents, selection: Selection, batches: Iterable[Batch], tolerance: Tolerance
) -> Verdict:
    """On an error, or Ctrl + C, the Document is left as it was."""
    parts = {
        first: [_Pipeline(graphs, tolerance, {}) for graphs in groups]
        for first, groups in selection.parts.items()
    }
    pipelines = [_Pipeline(graphs, tolerance, parts) for graphs in selection.pipelines]
    for batch in batches:
        for pipeline in pipelines:
            pipeline.run(batch)
    stages = [stage for each in pipelines for stage in each.all_stages()]
    findings = [(stage.graph, stage.annotations(tolerance)) for stage in stages]
    annotate(contents, [*findings, *((g, Annotations(_AUTHOR)) for g in selection.earlier)])
    first = pipelines[0].stages[0].graph
    assert first.snapshot is not None
    args, kwargs = first.snapshot.copied(batch)
    contents.examples[first.path] = (args, kwargs, tolerance.absolute)
    return _verdict(stages, selection.unchecked)


def _verdict(stages: list[_Stage], unchecked: list[str]) -> Verdict:
    rulings = [(stage.graph, stage.ruling) for stage in stages if stage.ruling]
    bad = [(graph, r) for graph, r in rulings if r.state not in ("reference", "agrees")]
    notes = [f"{g.name!r} was not compared. {r.text}" for g, r in bad if r.state != "differs"]
    notes += [f"{stage.graph.name!r}: {text}" for stage in stages for text in stage.unchecked]
    for stage in stages:
        if stage.untaken and stage.ruling and stage.ruling.state in ("agrees", "differs"):
            names = listed([repr(body.prefix.rstrip("/")) for body in stage.untaken])
            notes.append(f"{stage.graph.name!r}: No input took the branch {names}.")
    if len(stages) == 1:
        notes.append("There is only one stage, so nothing was compared.")
    graph, ruling = bad[0] if bad else (None, None)
    node = graph[ruling.node] if graph and ruling and ruling.node else None
    error = max(stage.error for stage in stages)
    named = [(each.name, found) for each, found in rulings]
    return Verdict(not bad, graph, node, error, notes + unchecked, named)


def _evidence(trial: StageRun, node: Node) -> list[Block]:
    """For the first of a node's values that is not the reference's, if there is one."""
    reading = trial.readings.get(node.id)
    if not reading or not reading.expected:
        return []
    pairs = zip(reading.actual.tensors, reading.expected.tensors, strict=False)
    return next((evidence(a, b) for a, b in pairs if a.dtype != b.dtype or not a.equal(b)), [])


def _is_untaken(branch: Graph, trial: StageRun) -> bool:
    """A `cond` in the body of a loop is not watched, so nothing is known of its branches."""
    is_watched = branch.caller is not None and branch.caller.id in trial.readings
    return is_watched and not any(node.id in trial.readings for node in branch.nodes)


def _reference_of(graph: Graph, first: Graph) -> Graph:
    while graph is not first and graph.incoming:
        graph = graph.incoming.before
        if graph.snapshot and graph.snapshot.is_reference:
            break
    return graph


class _Pipeline:
    """A reference, and the stages that were made from it."""

    def __init__(
        self, graphs: list[Graph], tolerance: Tolerance, parts: dict[Graph, list[_Pipeline]]
    ) -> None:
        self.parts = parts
        self.stages = [_Stage(graph, _reference_of(graph, graphs[0])) for graph in graphs]
        self.tolerance = tolerance
        checksums: dict[Any, int] = {}
        weights: dict[Any, dict[str, float]] = {}
        last = next(graph for graph in reversed(graphs) if graph.snapshot)
        for stage in self.stages:
            snapshot = stage.graph.snapshot
            if snapshot is None:
                stage.skip(public("It is not a live FX graph, so it cannot be run."), warn=False)
            elif changed := snapshot.changed_weight(checksums, last=stage.graph is last):
                stage.skip(
                    public(
                        f"The weights of {changed!r} were changed in place after it was captured, "
                        "so it can no longer be run as it was."
                    )
                )
            else:
                for id, held in snapshot.weights_read(stage.graph):
                    for key, tensor in held.items():
                        if key not in weights:
                            weights[key] = weight_statistics(tensor)
                    stage.findings.add_weights(id, [weights[key] for key in held])
                if any(n.subgraphs and n.subgraphs[0].kind == "partition" for n in stage.graph):
                    stage.unchecked["Its partitions ran as their graphs, not on a backend."] = None

    def _parts_of(self, stage: _Stage) -> list[tuple[Graph, _Pipeline]]:
        """The pipelines inside a stage's partitions, each with its partition's first stage."""
        firsts = (change.after for change in stage.graph.outgoing)
        return [(first, part) for first in firsts for part in self.parts.get(first, ())]

    def all_stages(self) -> Iterator[_Stage]:
        for stage in self.stages:
            yield stage
            for _, part in self._parts_of(stage):
                yield from part.stages

    def _run_parts(self, stage: _Stage, trial: StageRun | None) -> None:
        for first, part in self._parts_of(stage):
            inputs = inputs_of(first, trial) if trial else None
            try:
                if inputs is None:
                    raise FxvizError("The values that flow into its partition are not known.")
                part.run((inputs, {}))
            except FxvizError as error:
                for each in part.stages:
                    each.skip(str(error), warn=False)

    def run(self, batch: Batch) -> None:
        first = self.stages[0]
        assert first.graph.snapshot is not None
        first.graph.snapshot.check_inputs(*batch)
        known = {first.graph: counterparts.of_reference(first.graph)}
        needed = {stage.reference for stage in self.stages}
        references: dict[Graph, StageRun] = {}
        earlier: StageRun | None = None
        for stage in self.stages:
            graph, reference = stage.graph, references.get(stage.reference)
            if earlier and reference not in (earlier, earlier.reference):
                earlier = reference
            if graph.incoming and not stage.is_reference:
                before = graph.incoming.before
                is_last = before.outgoing[-1].after is graph
                theirs = known.pop(before) if is_last else known[before]
                known[graph] = counterparts.advance(theirs, graph.incoming)
            if stage.is_stopped:
                self._run_parts(stage, None)
                continue
            try:
                trial = StageRun(graph, known[graph], reference, earlier)
                earlier = trial.run(*batch, keep=len(self.stages) > 1 or bool(self.parts))
            except FxvizError as error:
                stage.skip(str(error))
                self._run_parts(stage, None)
                continue
            self._judge(stage, trial, batch)
            self._run_parts(stage, trial)
            if graph in needed:
                known[graph] = counterparts.of_reference(graph)
                if reference:  # A reference's own readings must have no errors.
                    earlier = StageRun(graph, known[graph], None, trial).run(*batch)
                references[graph] = earlier

    def _judge(self, stage: _Stage, trial: StageRun, batch: Batch) -> None:
        expected = trial.reference.outcome if trial.reference else None
        found = (
            compare(trial.outcome, expected, self.tolerance) if trial.outcome and expected else None
        )
        stage.findings.add(trial, found.error if found else None)
        stage.untaken = [body for body in stage.untaken if _is_untaken(body, trial)]
        if found and "quantization" in stage.graph.overlays:
            stage.noise.add(trial)
        if trial.failure:
            failed, text = trial.failure.node, sentence(one_line(trial.failure.cause))
            stage.extra.notes.append((failed.id, Note("Failed to run", text, "error")))
            stage.extra.warnings.append(
                public(f"run(): {stage.graph.name!r} failed at {failed.id!r}: ") + text
            )
            cause = blame_failure(trial, failed)
            stage.ruling = StageVerdict(
                "failed", public(f"It failed at {failed.id!r} with ") + text, cause.id
            )
            stage.blocks = _evidence(trial, cause)
            if cause is not failed:
                text = f"Its shape or dtype is not the reference's, and {failed.id!r} fails on it."
                stage.extra.notes.append(
                    (cause.id, public(Note("Causes a failure", text, "error")))
                )
        elif found:
            stage.unchecked |= dict.fromkeys(found.unchecked)
            if found.faults and (stage.ruling is None or found.error > stage.error):
                self._disagrees(stage, trial, found, batch)
            stage.error = max(stage.error, found.error)
        elif not stage.is_reference:
            stage.skip(public("It ran, but its reference did not."), warn=False)

    def _disagrees(
        self, stage: _Stage, trial: StageRun, found: OutputComparison, batch: Batch
    ) -> None:
        faults = sorted(found.faults, key=lambda fault: -fault.error)
        more = (
            f" So are {len(faults) - 1} more of its results and writes." if len(faults) > 1 else ""
        )
        text = faults[0].text + public(more.replace("So are 1 more of", "So is another of"))
        first_bad = next((each for each in self.stages if each.ruling), stage)
        if self.stages.index(first_bad) < self.stages.index(stage):
            stage.ruling = StageVerdict("differs", text)  # Its error may be only that stage's.
            return
        node = self._cause(trial, found, batch)
        values = faults[0].values
        stage.ruling = StageVerdict("differs", text, node.id)
        stage.blocks = _evidence(trial, node) or (evidence(*values) if values else [])

    def _cause(self, trial: StageRun, found: OutputComparison, batch: Batch) -> Node:
        def error_without(id: str) -> float:
            again = StageRun(trial.graph, trial.counterparts, trial.reference, trial, id).run(
                *batch
            )
            expected = trial.reference.outcome if trial.reference else None
            if not again.outcome or not expected:
                return math.inf
            return compare(again.outcome, expected, self.tolerance).error

        return blame(trial, found, error_without)
