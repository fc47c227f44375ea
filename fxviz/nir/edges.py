"""Connects NIR nodes by their edges, and then infers shapes and finds unreachable nodes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from ..model.errors import suggest
from ..model.graph import Graph, Node
from ..model.parts import Note, Ref
from ..model.privacy import public
from .fields import Fields
from .hdf5 import text
from .shapes import Shape, Shapes, bias_problem, scalar_problem, shapes_of

# Looking for a near name takes time in proportion to the graph, for every broken edge.
_MOST_SUGGESTED = 200


class Names:
    """Finds a node by its NIR name, or by a dotted path into nested graphs."""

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
    """Add the edges to a graph.

    Note a broken edge on its node, or yield a warning if it has none.
    """
    where = f"The graph {graph.caller.id!r}" if graph.caller else "The graph"
    if not _is_sequence(edges):
        yield public(f"{where} has no list of edges.")
        return
    for edge in edges:
        if not _is_sequence(edge) or len(edge) != 2:
            problem = public(f"{where} has an edge that is not a pair of names: ")
            yield problem + text(edge)[:80] + public(".")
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
            yield public(f"{where} has an edge from {start!r} to {end!r}, and neither node exists.")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def ports(node: Node, role: str) -> list[Node]:
    """List the Input or Output nodes of the graph that is nested in `node`."""
    return [inner for graph in node.subgraphs for inner in graph.nodes if inner.role == role]


def _source_ids(node: Node) -> list[str]:
    caller = node.graph.caller
    return node.inputs + (_source_ids(caller) if caller and node.role == "input" else [])


def _users_by_id(graph: Graph) -> dict[str, list[Node]]:
    readers: dict[str, list[Node]] = {id: [] for id in graph.by_id}
    for node in graph.walk():
        for id in _source_ids(node) + [port.id for port in ports(node, "output")]:
            readers[id].append(node)
    return readers


def infer_shapes(graph: Graph, fields: dict[str, Fields]) -> dict[str, Shapes]:
    """Return the input and output shape of each node by id, and add a note for each mismatch."""
    shapes: dict[str, Shapes] = dict.fromkeys(graph.by_id, (None, None))
    problems: dict[str, str | None] = {}
    readers, waiting = _users_by_id(graph), deque(graph.walk())
    while waiting:
        node = waiting.popleft()
        if shapes[node.id][1] is not None:
            continue
        known = (shapes[id][1] for id in _source_ids(node))
        arriving = next((shape for shape in known if shape is not None), None)
        if node.subgraphs:
            shapes[node.id] = None, next((shapes[p.id][1] for p in ports(node, "output")), None)
        else:
            try:
                shapes[node.id] = shapes_of(fields[node.id], arriving)
                problems[node.id] = public(bias_problem(fields[node.id]))
            except ValueError as error:
                shapes[node.id], problems[node.id] = (arriving, None), str(error)
        if shapes[node.id][1] is not None:
            waiting += readers[node.id]
    for node in graph.walk():
        if len(inputs := ports(node, "input")) == 1:
            shapes[node.id] = shapes[inputs[0].id][0], shapes[node.id][1]
        for problem in (problems.get(node.id), *public(_mismatches(node, shapes))):
            if problem:
                node.notes += (Note("Shape mismatch", problem),)
        # A layer with no input takes its size from the nodes that read it.
        sizes = (shapes[node.id][0], *(shapes[each.id][0] for each in readers[node.id]))
        if problem := scalar_problem(fields[node.id], next(filter(None, sizes), None)):
            node.notes += (public(Note("Scalar parameters", problem)),)
    return shapes


def _mismatches(node: Node, shapes: dict[str, Shapes]) -> list[str]:
    takes = shapes[node.id][0]
    given: dict[str, Shape | None] = {id: shapes[id][1] for id in node.inputs}
    return [
        f"It takes {list(takes)}, but {id!r} gives {list(shape)}.{_advice(takes, shape)}"
        for id, shape in given.items()
        if takes is not None and shape is not None and shape != takes
    ]


def _advice(takes: Shape, given: Shape) -> str:
    if takes and (given[-len(takes) :] == takes or takes[-len(given) :] == given):
        return " NIR's shapes have no batch or time dimension, and the export may have kept one."
    return ""


def mark_unreachable(graph: Graph) -> None:
    """Add a note to each node that no Input leads to. Skip a graph that has no Input."""
    waiting = [node for node in graph.nodes if node.role == "input"]
    if not waiting:
        return
    readers, reached = _users_by_id(graph), {node.id for node in waiting}
    while waiting:
        for reader in readers[waiting.pop().id]:
            if reader.id not in reached:
                reached.add(reader.id)
                waiting.append(reader)

    def mark(nodes: list[Node]) -> None:
        for node in nodes:
            inside = (inner.id for subgraph in node.subgraphs for inner in subgraph.walk())
            if node.id not in reached and reached.isdisjoint(inside):
                node.notes += (public(Note("Unreachable", "No path leads to it from an input.")),)
            elif ports(node, "input") or not node.inputs:
                for subgraph in node.subgraphs:
                    mark(subgraph.nodes)

    mark(graph.nodes)
