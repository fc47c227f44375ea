"""Runs each stage of a Document with a NIR graph as a `Runner` that steps through time."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...model.contents import Contents
from ...model.errors import FxvizError
from ...model.graph import Graph, Node
from ...model.privacy import public
from ...verify.results import OutputComparison, ResultDifference, Tolerance
from ...verify.runner import (
    AUTHOR,
    Batch,
    Blame,
    Run,
    Runner,
    RunRecord,
    Skipped,
    conclude,
    run_batch,
)
from ..libraries import default_step
from .comparison import TraceComparer, TraceComparison, counterparts, guided
from .counts import Counts
from .dynamics import STATEFUL
from .model import SteppedModel
from .simulator import Simulator
from .stage import NirOrigin, Steppable, Trace, core


def signals_for(network: Simulator, batch: Batch) -> list[Tensor]:
    """Check a batch, and give one (time, batch, ...) tensor for each Input, in order of name."""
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


_RATE = "firing_rate"


class _SimulationRun(Run):
    def __init__(self, inputs: list[Tensor], trace: Trace) -> None:
        self.inputs, self.trace, self.failure = inputs, trace, trace.failure
        # Each layer's signal beside the reference's, once the run has been compared.
        self.layers = TraceComparison({})


class SimulationRunner(Runner[_SimulationRun]):
    """A NIR graph or a torch model, stepped through time. Its batch holds checked signals."""

    def __init__(
        self, stage: Steppable, reference: SimulationRunner | None, dt: float | None
    ) -> None:
        super().__init__(stage.graph.name, stage.graph, reference)
        self.stage, self.dt = stage, dt
        # A conversion is to NIR what a capture is to FX.
        self.record.step = "capture"
        self.record.unchecked |= dict.fromkeys(stage.unchecked)
        self.counts = Counts(stage) if isinstance(stage, Simulator) else None
        # None for the reference.
        self.comparer: TraceComparer | None = None
        self.has_compared_result = False
        # The compared layers that have given no spike yet.
        self.silent: list[str] | None = None

    def run(self, batch: Batch, expected: Run | None) -> _SimulationRun:
        inputs, graph = list(batch[0]), self.stage.graph
        if self.comparer and isinstance(expected, _SimulationRun):
            guides = self.comparer.signals(expected.trace)
            return _SimulationRun(inputs, guided(self.stage, inputs, guides, None))
        trace = self.stage.run(inputs, {}, {})
        if trace.failure:
            id, text = trace.failure
            where = f" at {id!r} ({graph[id].target})" if id else ""
            raise FxvizError(
                f"{graph.name!r} failed{where} on an input of the shape {list(inputs[0].shape)}: "
                f"{text} Check the network, and that the input has time first and then batch."
            )
        return _SimulationRun(inputs, trace)

    def compare(self, run: _SimulationRun, expected: Run, tolerance: Tolerance) -> OutputComparison:
        assert self.comparer is not None and isinstance(expected, _SimulationRun)
        comparer, actual, wanted = self.comparer, run.trace, expected.trace
        # Only a NIR graph can follow another stage through a tie, so here the reference follows.
        if isinstance(self.stage, SteppedModel):
            guides = {b: actual.values[a] for a, b in comparer.theirs.items() if a in actual.values}
            wanted = guided(comparer.reference, run.inputs, guides, wanted)
        run.layers = comparer.compare(run.inputs, actual, wanted)
        if run.failure:
            return OutputComparison([ResultDifference(math.inf)], [])
        unchecked = comparer.unchecked(run.layers, (actual.ties, wanted.ties))
        return OutputComparison(run.layers.differences, unchecked)

    def blame(
        self, run: _SimulationRun, comparison: OutputComparison | None, is_first: bool
    ) -> Blame:
        assert self.comparer is not None
        return self.comparer.blame(run.layers, run.failure, self.dt)

    def measure(self, run: _SimulationRun, comparison: OutputComparison | None) -> None:
        free = run.layers.free
        for name, pairs in (("local_error", run.layers.local), ("max_abs_error", free)):
            self.record.add_values(name, {id: pair.error for id, pair in pairs.items()})
        quiet = [id for id, pair in free.items() if pair.spiking and not pair.actual.any()]
        self.silent = [id for id in quiet if self.silent is None or id in self.silent]
        self.has_compared_result |= any(id in free for id in self.stage.results)
        if self.counts and not run.failure:
            self.counts.add(run.trace)

    def finish(self) -> None:
        record = self.record
        if self.reference and not record.is_bad and not self.has_compared_result:
            record.skip(public("None of its results has a counterpart."))
        for id in () if record.is_bad else self.silent or ():
            text = f"{id!r} never fired, so its dynamics were not tried. Pass a stronger input."
            record.unchecked[text] = None
        if self.counts and self.counts.samples:
            if record.blame.node and record.blame.blocks:  # These show its spikes already.
                self.counts.blocks.pop(record.blame.node, None)
            is_recorded = "recording" in self.stage.graph.annotations
            self.counts.annotate(
                record.annotations, f"{_RATE} ({AUTHOR})" if is_recorded else _RATE
            )

    def link(self, reference: Steppable, theirs: dict[str, str], tolerance: Tolerance) -> None:
        """Pair its layers with the reference's, and have torch models keep their outputs."""
        self.comparer = TraceComparer(self.stage, reference, theirs, tolerance)
        for model, other, ids in (
            (self.stage, reference, theirs),
            (reference, self.stage, {b: a for a, b in theirs.items()}),
        ):
            if not isinstance(model, SteppedModel):
                continue
            model.watched.update(ids)
            for module, (id, *_) in model.calls.items():
                has_state = id in ids and other.graph[ids[id]].target in STATEFUL
                if (
                    has_state
                    and module not in model.neurons
                    and any(True for _ in module.buffers())
                ):
                    text = f"{id!r} is of no library that fxviz knows, so its state was not reset."
                    self.record.unchecked[text] = None


class _WithoutWeights(Runner[Run]):
    """A stage that was read from a file which holds only its structure."""

    def run(self, batch: Batch, expected: Run | None) -> Run:
        raise Skipped(public("It holds no weights, so it cannot be run."))


def simulate(
    contents: Contents,
    batches: Iterable[Batch],
    tolerance: Tolerance,
    baseline: Graph | str | int | None,
) -> RunRecord:
    """Step every stage through each batch. An error, or Ctrl + C, leaves the Document as it was."""
    graphs = [_reference(contents, baseline)]
    for graph in graphs:
        graphs += [change.after for change in graph.outgoing]
    stages = _stages(graphs)
    networks = [stage for stage in stages.values() if isinstance(stage, Simulator)]
    if not networks:
        raise FxvizError(
            f"No NIR stage from {graphs[0].name!r} on holds its weights, so there is none to run. "
            "Call run() on a document made from a NIRGraph or a .nir file."
        )
    dt = next((network.dt for network in networks if network.dt), None)
    first = SimulationRunner(stages[graphs[0]], None, dt)
    runners: list[Runner[Any]] = [first]
    for graph in graphs[1:]:
        if graph in stages:
            runners.append(runner := SimulationRunner(stages[graph], first, dt))
            runner.link(first.stage, counterparts(stages, graph, graphs[0]), tolerance)
        else:
            runners.append(_WithoutWeights(graph.name, graph, first))
    for batch in batches:
        inputs = signals_for(networks[0], batch)
        for network in networks[1:]:
            check_shapes(network, inputs)
        with torch.no_grad():
            run_batch(runners, (tuple(inputs), {}), tolerance)
    others = [graph for graph in contents.graphs if graph not in graphs]
    unchecked = [f"{g.name!r} did not come from the reference, and did not run." for g in others]
    # A recording that came after the last run took over that run's overlay of rates.
    recorded = {g: g.overlays.get(_RATE) for g in contents.graphs if "recording" in g.annotations}
    record = conclude(contents, runners, tolerance, others, unchecked)
    for graph, rates in recorded.items():
        graph.overlays.update({_RATE: rates} if rates else {})
    return record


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


def _stages(graphs: list[Graph]) -> dict[Graph, Steppable]:
    models = {graph: SteppedModel(graph) for graph in graphs if graph.snapshot}
    step = default_step(module for model in models.values() for module in model.neurons)
    hint = ", such as dt=1e-3" if step is None else f". The model's library assumes dt={step:g}"
    origins = {graph: graph.extras[NirOrigin] for graph in graphs if NirOrigin in graph.extras}
    return {
        **models,
        **{graph: Simulator(graph, origin, hint) for graph, origin in origins.items()},
    }
