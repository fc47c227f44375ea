"""What follows from the edges: each node's shapes, and whether any input reaches it."""

from __future__ import annotations

from collections import deque

from ...schema.graph import Graph, Node
from ...schema.parts import Note
from ...schema.privacy import public
from .fields import Fields
from .shapes import Shape, Shapes, bias_problem, scalar_problem, shapes_of


def ports(node: Node, role: str) -> list[Node]:
    """The Input or Output nodes of the graph that `node` holds."""
    return [inner for graph in node.subgraphs for inner in graph.nodes if inner.role == role]


def _feeds(node: Node) -> list[str]:
    caller = node.graph.caller
    return node.inputs + (_feeds(caller) if caller and node.role == "input" else [])


def _readers(graph: Graph) -> dict[str, list[Node]]:
    readers: dict[str, list[Node]] = {id: [] for id in graph.by_id}
    for node in graph.walk():
        for id in _feeds(node) + [port.id for port in ports(node, "output")]:
            readers[id].append(node)
    return readers


def infer_shapes(graph: Graph, fields: dict[str, Fields]) -> dict[str, Shapes]:
    """By node id. Each mismatch becomes a note on the node that it arrives at."""
    shapes: dict[str, Shapes] = dict.fromkeys(graph.by_id, (None, None))
    problems: dict[str, str | None] = {}
    readers, waiting = _readers(graph), deque(graph.walk())
    while waiting:
        node = waiting.popleft()
        if shapes[node.id][1] is not None:
            continue
        known = (shapes[id][1] for id in _feeds(node))
        arriving = next((shape for shape in known if shape is not None), None)
        if node.subgraphs:
            shapes[node.id] = None, next((shapes[p.id][1] for p in ports(node, "output")), None)
        else:
            try:
                shapes[node.id] = shapes_of(fields[node.id], arriving)
                problems[node.id] = bias_problem(fields[node.id])
            except ValueError as error:
                shapes[node.id], problems[node.id] = (arriving, None), str(error)
        if shapes[node.id][1] is not None:
            waiting += readers[node.id]
    for node in graph.walk():
        if len(inputs := ports(node, "input")) == 1:
            shapes[node.id] = shapes[inputs[0].id][0], shapes[node.id][1]
        for problem in (problems.get(node.id), *_mismatches(node, shapes)):
            if problem:
                node.notes += (Note("Shape mismatch", problem),)
        # A layer that nothing feeds has its size from the nodes that read it.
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
    """A graph with no Input, such as a single node, has nothing to be reached from."""
    waiting = [node for node in graph.nodes if node.role == "input"]
    if not waiting:
        return
    readers, reached = _readers(graph), {node.id for node in waiting}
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
