"""Steps each stage through each batch, and gives the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...model.annotations import Annotations, annotate
from ...model.contents import Contents
from ...model.errors import FxvizError
from ...model.graph import Graph, Node
from ...model.parts import Block, Note, Overlay
from ...model.privacy import edited, public
from ...model.verdict import StageVerdict, Verdict
from ...verify.results import Tolerance
from ...verify.selection import Batch
from ..libraries import default_step
from .comparison import Judge, TraceComparison, counterparts, describe, guided
from .counts import Counts
from .dynamics import STATEFUL
from .model import Model
from .simulator import Simulator
from .stage import NirOrigin, Stage, Trace, core


def signals_for(network: Simulator, batch: Batch) -> list[Tensor]:
    """One (time, batch, ...) tensor of floats for each Input, in order of name."""
    (args, kwargs), names = batch, [node.name for node in network.inputs]
    if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
        given = f"{len(args)}" + (f" and the keywords {list(kwargs)}" if kwargs else "")
        raise FxvizError(
            f"{network.graph.name!r} takes the inputs {names}, but was given {given}. Pass one "
            "tensor for each, with time first and then batch."
        )
    values = [*args, *(kwargs[name] for name in names[len(args) :])]
    signals = [_signal(node, value) for node, value in zip(network.inputs, values, strict=True)]
    check_shapes(network, signals)
    return [signal.to(signals[0].dtype) for signal in signals]


def _signal(node: Node, value: Any) -> Tensor:
    try:
        signal = value.detach() if isinstance(value, Tensor) else torch.tensor(np.array(value))
    except (TypeError, ValueError, RuntimeError):
        raise FxvizError(
            f"The input {node.name!r} is a {type(value).__name__}, and not an array of numbers. "
            "Pass a tensor, with time first and then batch."
        ) from None
    signal = signal.to_dense()
    if signal.is_complex() or not signal.isfinite().all():
        raise FxvizError(f"The input {node.name!r} is not all real and finite. Pass one that is.")
    return signal if signal.dtype == torch.float64 else signal.float()


def check_shapes(network: Simulator, signals: list[Tensor]) -> None:
    if len(signals) != len(network.inputs):
        raise FxvizError(
            f"{network.graph.name!r} has {len(network.inputs)} Input nodes, but the run has "
            f"{len(signals)} inputs. Compare graphs that take the same inputs."
        )
    for node, signal in zip(network.inputs, signals, strict=True):
        shape = network.takes(node)
        # An Input may have kept dimensions of one from the sample that it was exported with.
        rank = 2 + (shape is None or len(shape) > 0)
        fits = signal.dim() >= rank and (shape is None or core(signal.shape[2:]) == core(shape))
        if not fits or not signal.numel() or signal.shape[:2] != signals[0].shape[:2]:
            wanted = ", ".join(["steps", "batch", *map(str, ["..."] if shape is None else shape)])
            same = ", with the same steps and batch for all inputs" if len(signals) > 1 else ""
            raise FxvizError(
                f"The input has the shape {list(signal.shape)}, which does not fit {node.id!r} of "
                f"{network.graph.name!r}. Pass [{wanted}], with time first{same}."
            )


_AUTHOR, _RATE = "run", "firing_rate"


class _Report:
    """All that is known of one stage after the batches so far. It holds no signal."""

    def __init__(self, graph: Graph, stage: Stage | None) -> None:
        self.graph, self.stage = graph, stage
        self.counts = Counts(stage) if isinstance(stage, Simulator) else None
        self.judge: Judge | None = None
        self.ruling: StageVerdict | None = None
        self.blocks: list[Block] = []
        self.error = 0.0
        self.errors: dict[str, dict[str, float]] = {"local_error": {}, "max_abs_error": {}}
        self.unchecked = dict.fromkeys(stage.unchecked if stage else ())
        # The compared layers that have given no spike yet.
        self.silent: list[str] | None = None

    def add(self, found: TraceComparison, trace: Trace, dt: float | None) -> None:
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
        self.ruling = StageVerdict("failed" if trace.failure else "differs", text, blamed)

    def annotations(self, reference: Graph, tolerance: Tolerance) -> Annotations:
        found = Annotations(_AUTHOR, leads=True)
        if self.ruling is None and self.graph is reference:
            text = "The other stages are compared with this one."
            self.ruling = public(
                StageVerdict("reference", text if reference.outgoing else "It was run alone.")
            )
        elif self.ruling is None:
            text = f"It agrees with {reference.name!r} to within {self.error:.3g}."
            self.ruling = public(StageVerdict("agrees", text))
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
        report.ruling = public(StageVerdict("skipped", "It holds no weights, so it cannot be run."))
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
            report.ruling = public(
                StageVerdict("skipped", "None of its results has a counterpart.")
            )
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
