"""What a NIR graph and a torch model have in common, as stages that are stepped through time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from ....schema.graph import Graph

# By node id. Each is (time, batch, ...).
Signals = Mapping[str, Tensor]


@dataclass
class Trace:
    """Each layer's own output at each step, as far as the stage got."""

    values: dict[str, Tensor] = field(default_factory=dict)
    # The node at which it stopped, if that is known, and the reason.
    failure: tuple[str | None, str] | None = None
    # For each layer, how many times rounding would have decided a spike and the guide did.
    ties: dict[str, int] = field(default_factory=dict)


class Stage(Protocol):
    graph: Graph
    # The ids that each node reads, with the nodes in the order of flow.
    feeds: dict[str, list[str]]
    results: list[str]
    spiking: set[str]
    # Stateless nodes that only carry a layer's output back to it. Simulators differ on whether
    # they work at the end of one step or at the start of the next.
    feedback: set[str]
    unchecked: list[str]

    def run(self, inputs: Sequence[Tensor], forced: Signals, guides: Signals) -> Trace:
        """Step through the inputs from a fresh state.

        A node's readers get its signal in `forced`, if it has one, in place of its own output. A
        neuron whose voltage is within rounding of its threshold does what it does in `guides`.
        """


def core(shape: Sequence[int]) -> list[int]:
    """A shape without its ones, which exporters add and drop freely."""
    return [size for size in shape if size != 1]


def fitted(signal: Tensor | None, like: Tensor) -> Tensor | None:
    """`signal` in the shape of `like`, if the two differ only by dimensions of one."""
    if signal is None or core(signal.shape) != core(like.shape):
        return None
    return signal.reshape(like.shape).to(like)
