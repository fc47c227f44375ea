"""Steps each stage through each batch, and gives the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ....numerics.results import Tolerance
from ....numerics.selection import Batch
from ....schema.annotations import Annotations, annotate
from ....schema.contents import Contents
from ....schema.errors import FxvizError
from ....schema.graph import Graph
from ....schema.overlay import Overlay
from ....schema.parts import Block, Note
from ....schema.privacy import edited, public
from ....schema.verdict import Ruling, Verdict
from ..libraries import default_step
from .comparison import Comparison, Judge, counterparts, guided
from .counts import Counts
from .dynamics import STATEFUL
from .evidence import describe
from .inputs import check_shapes, signals_for
from .model import Model
from .origins import NirOrigin
from .simulator import Simulator
from .trace import Stage, Trace

_AUTHOR, _RATE = "run", "firing_rate"


class _Report:
    """All that is known of one stage after the batches so far. It holds no signal."""

    def __init__(self, graph: Graph, stage: Stage | None) -> None:
        self.graph, self.stage = graph, stage
        self.counts = Counts(stage) if isinstance(stage, Simulator) else None
        self.judge: Judge | None = None
        self.ruling: Ruling | None = None
        self.blocks: list[Block] = []
        self.error = 0.0
        self.errors: dict[str, dict[str, float]] = {"local_error": {}, "max_abs_error": {}}
        self.unchecked = dict.fromkeys(stage.unchecked if stage else ())
        # The compared layers that have given no spike yet.
        self.silent: list[str] | None = None

    def add(self, found: Comparison, trace: Trace, dt: float | None) -> None:
        assert self.judge is not None
        self.error = max(self.error, found.error)
        for worst, pairs in zip(self.errors.values(), (found.local, found.free), strict=True):
            worst.update((id, max(pair.error, worst.get(id, 0))) for id, pair in pairs.items())
        quiet = [id for id, pair in found.free.items() if pair.spiking and not pair.actual.any()]
        self.silent = [id for id in quiet if self.silent is None or id in self.silent]
        if self.ruling or not (found.faults or trace.failure):
            return
        text, blamed = "", found.blamed
        names = self.judge.reference.graph.name, self.graph.name
        for pairs, lead in ((found.local, "Given the reference's input, "), (found.free, "")):
            if blamed in pairs and not pairs[blamed].agrees:
                clause, self.blocks = describe(pairs[blamed], names, dt, self.judge.tolerance)
                text = public(f"{lead}{blamed!r} {clause}.")
                break
        if trace.failure:
            where = f" at {trace.failure[0]!r}" if trace.failure[0] else ""
            text = edited(text + public(f" It failed{where}: ") + trace.failure[1], str.strip)
        self.ruling = Ruling("failed" if trace.failure else "differs", text, blamed)

    def annotations(self, reference: Graph, tolerance: Tolerance) -> Annotations:
        found = Annotations(_AUTHOR, leads=True)
        if self.ruling is None and self.graph is reference:
            text = "The other stages are compared with this one."
            self.ruling = public(
                Ruling("reference", text if reference.outgoing else "It was run alone.")
            )
        elif self.ruling is None:
            text = f"It agrees with {reference.name!r} to within {self.error:.3g}."
            self.ruling = public(Ruling("agrees", text))
            for id in self.silent or ():
                text = f"{id!r} never fired, so its dynamics were not tried. Pass a stronger input."
                self.unchecked[text] = None
        found.ruling, blamed = self.ruling, self.ruling.node
        if self.counts and self.counts.samples:
            if self.blocks and blamed:
                self.counts.blocks.pop(blamed, None)
            recorded = "recording" in self.graph.annotations
            self.counts.annotate(found, f"{_RATE} ({_AUTHOR})" if recorded else _RATE)
        # An open viewer is coloured by the last overlay, so the most telling ones come last.
        for name, values in self.errors.items():
            found.overlays.append(Overlay(name, {**values}, "", "max", tolerance.absolute))
        if blamed:
            title = "Failed to run" if self.ruling.state == "failed" else "Wrong numbers"
            found.notes.append((blamed, Note(title, self.ruling.text, "error")))
            found.blocks += [(blamed, block) for block in self.blocks]
        return found


def run(
    contents: Contents,
    batches: Iterable[Batch],
    tolerance: Tolerance,
    baseline: Graph | str | int | None,
) -> Verdict:
    """On an error, or Ctrl + C, the Document is left as it was."""
    graphs = [_reference(contents, baseline)]
    for graph in graphs:
        graphs += [change.after for change in graph.outgoing]
    stages = _stages(graphs)
    reports = [_Report(graph, stages.get(graph)) for graph in graphs]
    for report in reports[1:]:
        _link(report, stages, graphs[0], tolerance)
    networks = [stage for stage in stages.values() if isinstance(stage, Simulator)]
    if not networks:
        raise FxvizError(
            f"No NIR stage from {graphs[0].name!r} on holds its weights, so there is none to run. "
            "Call run() on a document made from a NIRGraph or a .nir file."
        )
    dt = next((network.dt for network in networks if network.dt), None)
    for batch in batches:
        inputs = signals_for(networks[0], batch)
        for network in networks[1:]:
            check_shapes(network, inputs)
        with torch.no_grad():
            _run_batch(reports, inputs, dt)
    others = [graph for graph in contents.graphs if graph not in graphs]
    findings = [(report.graph, report.annotations(graphs[0], tolerance)) for report in reports]
    # A recording that came after the last run took over that run's overlay of rates.
    recorded = {g: g.overlays.get(_RATE) for g in contents.graphs if "recording" in g.annotations}
    annotate(contents, [*findings, *((graph, Annotations(_AUTHOR)) for graph in others)])
    for graph, rates in recorded.items():
        graph.overlays.update({_RATE: rates} if rates else {})
    return _verdict(reports, others)


def _reference(contents: Contents, baseline: Graph | str | int | None) -> Graph:
    live = [graph for graph in contents.graphs if graph.snapshot or NirOrigin in graph.extras]
    if not live:
        raise FxvizError(
            "This document was read from a file which holds no weights, and cannot be run. "
            "Call run() on a document made from a NIRGraph or a .nir file."
        )
    graph = live[0] if baseline is None else contents.find_graph(baseline)
    if graph not in live:
        raise FxvizError(f"The baseline {graph.name!r} holds no weights. Pick a live stage.")
    return graph


def _stages(graphs: list[Graph]) -> dict[Graph, Stage]:
    models = {graph: Model(graph) for graph in graphs if graph.snapshot}
    step = default_step(module for model in models.values() for module in model.neurons)
    hint = ", such as dt=1e-3" if step is None else f". The model's library assumes dt={step:g}"
    origins = {graph: graph.extras[NirOrigin] for graph in graphs if NirOrigin in graph.extras}
    return {
        **models,
        **{graph: Simulator(graph, origin, hint) for graph, origin in origins.items()},
    }


def _link(report: _Report, stages: dict[Graph, Stage], first: Graph, tolerance: Tolerance) -> None:
    stage, reference = report.stage, stages[first]
    if stage is None:
        report.ruling = public(Ruling("skipped", "It holds no weights, so it cannot be run."))
        return
    theirs = counterparts(stages, report.graph, first)
    report.judge = Judge(stage, reference, theirs, tolerance)
    for model, other, ids in (
        (stage, reference, theirs),
        (reference, stage, {b: a for a, b in theirs.items()}),
    ):
        if not isinstance(model, Model):
            continue
        model.watched.update(ids)
        for module, (id, *_) in model.calls.items():
            has_state = id in ids and other.graph[ids[id]].target in STATEFUL
            if has_state and module not in model.neurons and any(True for _ in module.buffers()):
                text = f"{id!r} is of no library that fxviz knows, so its state was not reset."
                report.unchecked[text] = None


def _run_batch(reports: list[_Report], inputs: Sequence[Tensor], dt: float | None) -> None:
    first = reports[0]
    assert first.stage is not None
    plain = first.stage.run(inputs, {}, {})
    if plain.failure:
        id, text = plain.failure
        where = f" at {id!r} ({first.graph[id].target})" if id else ""
        raise FxvizError(
            f"{first.graph.name!r} failed{where} on an input of the shape {list(inputs[0].shape)}: "
            f"{text} Check the network, and that the input has time first and then batch."
        )
    if first.counts:
        first.counts.add(plain)
    for report in reports[1:]:
        stage, judge, expected = report.stage, report.judge, plain
        if stage is None or judge is None or (report.ruling and report.ruling.state == "failed"):
            continue
        actual = guided(stage, inputs, judge.signals(plain), None)
        if isinstance(stage, Model):  # Only a NIR graph can follow another stage through a tie.
            guides = {b: actual.values[a] for a, b in judge.theirs.items() if a in actual.values}
            expected = guided(first.stage, inputs, guides, plain)
        found = judge.compare(inputs, actual, expected)
        report.add(found, actual, dt)
        if actual.failure:
            continue
        report.unchecked |= dict.fromkeys(judge.unchecked(found, (actual.ties, expected.ties)))
        if report.ruling is None and not any(id in found.free for id in stage.results):
            report.ruling = public(Ruling("skipped", "None of its results has a counterpart."))
        if report.counts:
            report.counts.add(actual)


def _verdict(reports: list[_Report], others: list[Graph]) -> Verdict:
    rulings = [(report.graph, report.ruling) for report in reports if report.ruling]
    bad = [(graph, r) for graph, r in rulings if r.state not in ("reference", "agrees")]
    notes = [f"{g.name!r} was not compared. {r.text}" for g, r in bad if r.state == "skipped"]
    notes += [f"{report.graph.name!r}: {text}" for report in reports for text in report.unchecked]
    notes += [
        f"{graph.name!r} did not come from the reference, and did not run." for graph in others
    ]
    if len(reports) == 1:
        notes.append("There is only one stage, so nothing was compared.")
    graph, ruling = bad[0] if bad else (None, None)
    node = graph[ruling.node] if graph and ruling and ruling.node else None
    error = max(report.error for report in reports)
    return Verdict(not bad, graph, node, error, notes, [(g.name, r) for g, r in rulings])
