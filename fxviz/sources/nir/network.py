"""What a NIR graph keeps of its nodes' fields, to hold them against a model later."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...schema.graph import Graph
    from .fields import Fields
    from .shapes import Shapes


@dataclass(frozen=True)
class Network:
    """By node id."""

    fields: dict[str, Fields]
    shapes: dict[str, Shapes]
    # The time step that the graph was loaded with, in seconds.
    dt: float | None


def network_of(graph: Graph) -> Network | None:
    """None for a graph from a saved document, which keeps no parameters."""
    network: Network | None = graph.root.extras.get(Network)
    return network
