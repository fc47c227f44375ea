"""NIR's edges as references, with a note for each one that leads nowhere."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...schema.errors import suggest
from ...schema.graph import Graph, Node
from ...schema.parts import Note, Ref
from ...schema.privacy import public
from .hdf5 import text

# Looking for a near name takes time in proportion to the graph, for every broken edge.
_MOST_SUGGESTED = 200


class Names:
    """Finds what a NIR name means: the node of that name, or else a dotted path to one."""

    def __init__(self, root: Graph) -> None:
        self.nodes = {(node.graph, node.name): node for node in root.walk()}

    def find(self, graph: Graph, name: str) -> Node | None:
        if node := self.nodes.get((graph, name)):
            return node
        for dot in (i for i, character in enumerate(name) if character == "."):
            caller = self.nodes.get((graph, name[:dot]))
            for subgraph in caller.subgraphs if caller else ():
                if node := self.find(subgraph, name[dot + 1 :]):
                    return node
        return None


def connect(graph: Graph, edges: Any, names: Names) -> Iterator[str]:
    """Gives the problems that have no node to be marked on."""
    where = f"The graph {graph.caller.id!r}" if graph.caller else "The graph"
    if not _is_sequence(edges):
        yield f"{where} has no list of edges."
        return
    for edge in edges:
        if not _is_sequence(edge) or len(edge) != 2:
            yield f"{where} has an edge that is not a pair of names: {text(edge)[:80]}."
            continue
        start, end = map(text, edge)
        source, target = names.find(graph, start), names.find(graph, end)
        if source and target:
            assert isinstance(target.refs, list)
            target.refs.append(("input", Ref(source.id)))
        elif present := source or target:
            way, missing = ("goes to", end) if source else ("comes from", start)
            few = len(graph.nodes) <= _MOST_SUGGESTED
            hint = suggest(missing, (node.name for node in graph.nodes)) if few else ""
            note = public(
                Note("Missing node", f"An edge {way} {missing!r}, which does not exist.{hint}")
            )
            if note not in present.notes:
                present.notes += (note,)
        else:
            yield f"{where} has an edge from {start!r} to {end!r}, and neither node exists."


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
