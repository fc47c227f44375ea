"""Builds a Graph from a tree of NIR nodes, and keeps their fields to hold against a model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from ..model.contents import Contents
from ..model.errors import FxvizError, one_line
from ..model.graph import Graph, Node
from ..model.order import in_flow
from ..model.parts import Look, Note, Ref, Table, Value
from ..model.privacy import public
from ..ops.builder import GraphBuilder
from .blocks import network_table, node_blocks
from .edges import Names, connect, infer_shapes, mark_unreachable, ports
from .fields import PRIMITIVES, Fields, is_graph, metadata_rows, read_fields, type_of
from .hdf5 import Tree
from .live import LIVE
from .shapes import Shapes

if TYPE_CHECKING:
    from ..model.graph import Graph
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


_ROLES: dict[str, Literal["input", "output"]] = {"Input": "input", "Output": "output"}


def build(tree: Tree, dt: float | None) -> Contents:
    if dt is not None and not (isinstance(dt, Real) and 0 < float(dt) < math.inf):
        raise FxvizError(f"dt is {dt!r}. Pass the time step in seconds, such as dt=1e-3.")
    if not is_graph(tree):
        if type_of(tree) == "NIRGraph":
            raise FxvizError("The NIRGraph has no table of nodes.")
        tree = {"nodes": {type_of(tree).lower(): tree}, "edges": []}
    graph = Graph("nir", "nir", ("forward",))
    fields: dict[str, Fields] = {}
    levels = list(_add_nodes(GraphBuilder.filling(graph, "The graph has"), tree, fields))
    names = Names(graph)
    warnings = [problem for level, edges in levels for problem in connect(level, edges, names)]
    shapes = infer_shapes(graph, fields)
    mark_unreachable(graph)
    for node in in_flow(graph):
        _describe(node, fields[node.id], shapes, None if dt is None else float(dt))
        warnings += [public(f"{note.title} at {node.id!r}. ") + note.text for note in node.notes]
    for level, _ in levels:  # Edges may cross levels, so they came after the builders closed.
        level.link_users()
    graph.summary["Network"] = network_table(fields, shapes)
    if rows := metadata_rows(tree.get("metadata")):
        graph.summary["Metadata"] = Table("Metadata", rows)
    graph.extras[Network] = Network(fields, shapes, None if dt is None else float(dt))
    return Contents([graph], warnings=dict.fromkeys(warnings))


def _members(nodes: Tree, prefix: str = "") -> Iterator[tuple[str, Tree]]:
    for name, tree in nodes.items():
        if not isinstance(tree, dict):
            yield prefix + name, {"value": tree}
        elif tree and not is_graph(tree) and all(isinstance(v, dict) for v in tree.values()):
            # HDF5 saves a node named "a/b" as a group within a group.
            yield from _members(tree, f"{prefix}{name}/")
        else:
            yield prefix + name, tree


def _add_nodes(
    builder: GraphBuilder, tree: Tree, fields: dict[str, Fields]
) -> Iterator[tuple[Graph, Any]]:
    """Gives the builder's graph and each graph in it, with the edges that are still to be made."""
    builder.expect(len(tree["nodes"]))
    yield builder.graph, tree.get("edges")
    # A file lists nodes by name and forgets any other order. A live graph has to match it.
    for name, member in sorted(_members(tree["nodes"]), key=lambda pair: pair[0]):
        own = _fields(member)
        node = builder.add(name, "nir", own.type, Look("op", own.type))
        fields[node.id] = own
        # Edges find a node by its NIR name, even where its id had to differ.
        node.name, node.role = name, _ROLES.get(own.type)
        node.refs, node.notes, node.live = [], tuple(own.problems), member.get(LIVE)
        if is_graph(member):
            yield from _add_nodes(builder.nest(node, name, "nested"), member, fields)
    builder.close()


def _fields(tree: Tree) -> Fields:
    try:
        return read_fields(tree)
    except OSError:
        # The file is damaged, which is more than one odd node.
        raise
    except Exception as error:
        return Fields(type_of(tree), problems=[Note("Unreadable node", one_line(error))])


def _describe(node: Node, fields: Fields, shapes: dict[str, Shapes], dt: float | None) -> None:
    refs = [ref for _, ref in node.refs]
    if refs:
        node.args["input"] = refs if len(refs) > 1 else refs[0]
    for name, value in fields.settings.items():
        node.args["input (field)" if name == "input" else name] = value
    node.meta = {name: public(summary.digest) for name, summary in fields.parameters.items()}
    node.blocks = tuple(node_blocks(fields, shapes[node.id], dt))
    results = ports(node, "output")
    node.outputs = [Value("tensor", shape=shapes[each.id][1]) for each in results or [node]]
    for subgraph in node.subgraphs:
        subgraph.results = [Ref(result.id) for result in results]
    for port in ports(node, "input"):
        port.outer = refs[0] if refs else None
    node.look = Look(
        _ROLES.get(fields.type, "op"),
        fields.type,
        caption=public(node.name),
        family=PRIMITIVES[fields.type].family if fields.type in PRIMITIVES else "",
        weights=tuple(
            (name, Value("tensor", summary.dtype, summary.shape))
            for name, summary in fields.parameters.items()
            if name in ("weight", "bias")
        ),
        sums=len(refs) > 1,
    )
