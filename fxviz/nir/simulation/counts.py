"""Measures what a network did: firing rates, silent and saturated layers, synaptic operations."""

from __future__ import annotations

from collections import Counter

import torch
from torch import Tensor

from ...model.annotations import Annotations
from ...model.parts import Block, Note, Overlay, Table
from ...model.privacy import public
from ..fields import NEURONS
from ..observables import observe
from ..recordings import SATURATION
from .dynamics import WEIGHTED, stateless
from .simulator import Simulator
from .stage import Trace

# These give whole numbers of spikes, if they are given them.
_COUNTING = ("SumPool2d", "Flatten", "Identity", "Delay", "Input", "Output", "NIRGraph")


def _figure(number: float) -> str:
    return f"{number:.3g}" if number < 100 else f"{number:,.0f}"


class Counts:
    """Totals over all batches. It holds no tensor."""

    def __init__(self, network: Simulator) -> None:
        self.network = network
        self.samples = 0
        self.spikes: dict[str, float] = dict.fromkeys(network.spiking, 0.0)
        self.operations: dict[str, float] = {}
        # Neurons times steps times samples.
        self.chances = Counter[str]()
        self.blocks: dict[str, Block] = {}

    def add(self, trace: Trace) -> None:
        network, spike_counts = self.network, set(self.network.spiking)
        for id, sources in network.feeds.items():
            kind = network.graph[id].target
            if kind in _COUNTING and sources and spike_counts.issuperset(sources):
                spike_counts.add(id)
        for id, value in trace.values.items():
            kind = network.graph[id].target
            if id in network.spiking:
                self.spikes[id] += int(value.count_nonzero())
                self.chances[id] += value.numel()
            if kind in NEURONS and id not in self.blocks:
                name = "spikes" if id in network.spiking else "voltage"
                data = value.reshape(*value.shape[:2], -1).transpose(0, 1)
                data = data.bool() if id in network.spiking else data
                self.blocks[id] = observe(name, {"data": data.numpy(), "dt": network.dt}).block
            for source in network.feeds[id] if kind in WEIGHTED else ():
                signal = trace.values[source]
                events = (signal if source in spike_counts else signal != 0).sum((0, 1), True)
                self.operations[id] = self.operations.get(id, 0) + self._reached(id, events)
        self.samples += next(iter(trace.values.values())).shape[1]

    def _reached(self, id: str, events: Tensor) -> float:
        """Count the non-zero weights that the events at all inputs pass through."""
        node, weight = self.network.graph[id], self.network.parameters[id]["weight"]
        spread = stateless(node.target, {"weight": weight != 0}, node.args)
        return float(spread(events.to(torch.float64)).sum())

    def annotate(self, found: Annotations, rate_name: str) -> None:
        network, dt = self.network, self.network.dt
        shares = {id: self.spikes[id] / count for id, count in self.chances.items()}
        rates = {id: share / dt for id, share in shares.items()} if dt else {}
        operations = {id: total / self.samples for id, total in self.operations.items()}
        # First, since an open viewer is coloured by the last overlay, and errors matter more.
        found.overlays[:0] = [
            Overlay("synaptic_ops", {**operations}, "", "sum"),
            Overlay(rate_name, {**rates}, "Hz", "mean"),
        ]
        found.blocks += self.blocks.items()
        rows = []
        for id in network.feeds:
            share, state = shares.get(id), ""
            if share == 0:
                state, text = "Silent", "No neuron of this layer spiked in the run."
            elif share is not None and share >= SATURATION:
                state, text = (
                    "Saturated",
                    f"Its neurons give {share:.2f} spikes a step, on average.",
                )
            if state:
                found.notes.append((id, public(Note(state, text))))
            if share is not None or id in operations:
                rate = _figure(rates[id]) if id in rates else ""
                work = f"{operations[id]:,.0f}" if id in operations else ""
                rows.append((id, f"{rate} {state.lower()}".strip(), work))
        if rows:
            rows.insert(0, ("All", "", f"{sum(operations.values()):,.0f}"))
            header = ("Layer", "Rate, Hz", "Synaptic ops a sample")
            found.tables.append(public(Table("Activity", tuple(rows), header)))
        for id, tau in network.overshoots.items():
            text = (
                f"A time constant of {tau:.3g} s is shorter than dt = {dt:g} s, so each step "
                "overshoots. Check the units of both."
            )
            found.notes.append((id, public(Note("Step too long", text))))
            found.warnings.append(f"run(): {id!r} of {network.graph.name!r}: {text}")
