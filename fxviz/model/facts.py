"""What a source knew about a graph's weights, sizes and memory, and its nodes do not show."""

from __future__ import annotations

from msgspec import Struct

from .file_size import FileSize
from .graph import Graph
from .parts import Role, Value
from .privacy import Public

# In the `meta` of a recorded op whose result outlived the call, as a gradient or a cache does.
KEPT_KEY = "kept_after_call"


class Placement(Struct, frozen=True, array_like=True):
    """Where a memory plan puts one of a node's results."""

    node: Public[str]
    output: Public[int]
    arena: Public[int]
    offset: Public[int]
    bytes: Public[int]
    # The ids of the first and last node that it is kept for, where the source gives them.
    lifetime: Public[tuple[str, str] | None] = None


class SourceFacts(Struct, omit_defaults=True):
    """A reader fills this in `Graph.extras`, and it is saved with the graph."""

    # By its dotted name, each parameter and buffer that may have no node.
    weights: Public[dict[str, tuple[Role, Value]]] = {}
    # Each later name of a tied weight, with its first name.
    ties: Public[dict[str, str]] = {}
    # The class of every module, by its path, if the model was at hand. `weights` is then complete.
    classes: Public[dict[str, str]] = {}
    # The value that each symbolic size had in the example inputs.
    sizes: Public[dict[str, int]] = {}
    plan: Public[list[Placement]] = []
    # What fills the files of the program whose first method this is.
    file_size: Public[FileSize | None] = None


def facts_of(graph: Graph) -> SourceFacts:
    """Get a graph's facts, to read them or to add to them."""
    facts: SourceFacts = graph.root.extras.setdefault(SourceFacts, SourceFacts())
    return facts
