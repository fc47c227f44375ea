"""Builds a Graph from a tree of NIR nodes, with the tables that describe each node and the network.

The graph also keeps its nodes' parameters, so that they can be compared with a model's later.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from ..model.contents import Contents
from ..model.errors import FxvizError, one_line
from ..model.graph import Graph, Node
from ..model.order import in_flow
from ..model.parts import Block, Code, Histogram, Look, Note, Ref, Table, Value
from ..model.privacy import public
from ..ops.builder import GraphBuilder
from .arrays import Summary
from .edges import Names, connect, infer_shapes, mark_unreachable, ports
from .fields import (
    PRIMITIVES,
    TIME_CONSTANTS,
    Fields,
    is_graph,
    metadata_rows,
    read_fields,
    type_of,
)
from .hdf5 import Tree
from .live import LIVE
from .shapes import Shapes, connections


@dataclass(frozen=True)
class Network:
    """The fields and shapes of a NIR graph's nodes, by node id."""

    fields: dict[str, Fields]
    shapes: dict[str, Shapes]
    # The time step that the graph was loaded with, in seconds.
    dt: float | None


def network_of(graph: Graph) -> Network | None:
    """Return a graph's Network, or None if it came from a saved document, which has none."""
    network: Network | None = graph.root.extras.get(Network)
    return network


_ROLES: dict[str, Literal["input", "output"]] = {"Input": "input", "Output": "output"}


def check_time_step(dt: float | None) -> None:
    if dt is not None and not (isinstance(dt, Real) and 0 < float(dt) < math.inf):
        raise FxvizError(f"dt is {dt!r}. Pass the time step in seconds, such as dt=1e-3.")


def build(tree: Tree, dt: float | None) -> Contents:
    check_time_step(dt)
    if not is_graph(tree):
        if type_of(tree) == "NIRGraph":
            raise FxvizError("The NIRGraph has no table of nodes.")
        tree = {"nodes": {type_of(tree).lower(): tree}, "edges": []}
    graph = Graph("nir", "nir", ("forward",))
    fields: dict[str, Fields] = {}
    levels = list(_add_nodes(GraphBuilder(graph, "The graph has"), tree, fields))
    names = Names(graph)
    warnings = [problem for level, edges in levels for problem in connect(level, edges, names)]
    shapes = infer_shapes(graph, fields)
    mark_unreachable(graph)
    for node in in_flow(graph):
        _describe(node, fields[node.id], shapes, None if dt is None else float(dt))
        warnings += [public(f"{note.title} at {node.id!r}. ") + note.text for note in node.notes]
    for level, _ in levels:  # Edges may cross levels, so they were added after the builders closed.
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
    """Add a tree's nodes, and yield each graph, nested ones too, with its unconnected edges."""
    builder.expect(len(tree["nodes"]))
    yield builder.graph, tree.get("edges")
    # A file lists nodes by name. Sorting gives a live graph the same order.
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
        # An OSError means that the whole file is damaged, and not only this node.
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


def node_blocks(fields: Fields, shapes: Shapes, dt: float | None) -> Iterator[Block]:
    if fields.type in PRIMITIVES:
        yield public(Code("Equation", PRIMITIVES[fields.type].equation))
    takes, gives = ("unknown" if shape is None else str(list(shape)) for shape in shapes)
    yield public(Table("Shapes", (("input", takes), ("output", gives))))
    parameters = fields.parameters
    if parameters:
        rows = tuple((name, _values(p), _extent(name, p)) for name, p in parameters.items())
        yield public(Table("Parameters", rows))
    taus = [name for name in TIME_CONSTANTS if name in parameters]
    if dt is not None and taus:
        rows = tuple(row for name in taus for row in _decays(name, parameters[name], dt))
        yield public(Table("Decay per step", rows))
    for name, summary in parameters.items():
        if summary.counts:
            yield Histogram(name, summary.low, summary.high, summary.counts)
    if fields.metadata:
        yield Table("Metadata", fields.metadata)


def range_text(low: float, high: float) -> str:
    if low == high:
        return f"{low:.6g}"
    digits = next(n for n in range(4, 18) if f"{low:.{n}g}" != f"{high:.{n}g}")
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _values(summary: Summary) -> str:
    parts = [range_text(summary.low, summary.high)] if summary.low <= summary.high else []
    odd = ((summary.nans, "NaN"), (summary.infinities, "infinite"))
    return ", ".join(parts + [f"{count:,} {word}" for count, word in odd if count]) or "empty"


def _extent(name: str, summary: Summary) -> str:
    shape = str(list(summary.shape))
    if name != "weight" or not summary.size:
        return shape
    share = summary.zeros / summary.size
    if 0 < share < 0.001 or 0.999 < share < 1:
        return f"{shape}, {summary.zeros:,} of {summary.size:,} zeros"
    return f"{shape}, {100 * share:.3g}% zeros"


def _decays(name: str, tau: Summary, dt: float) -> Iterator[tuple[str, str, str]]:
    """Yield the decay per step by forward Euler (snnTorch, Norse) and exactly (Sinabs)."""
    euler = exact = "undefined"
    if not (tau.nans or tau.infinities) and 0 < tau.low <= tau.high:
        # Without rounding, float32 error would show a decay of zero as a tiny number.
        low, high = (round(1 - dt / each, 7) + 0.0 for each in (tau.low, tau.high))
        euler = range_text(low, high) + (f", as dt is longer than {name}" if low < 0 else "")
        exact = range_text(math.exp(-dt / tau.low), math.exp(-dt / tau.high))
    yield name, euler, f"1 − dt/{name}, dt = {dt:g} s"
    yield "if exact", exact, f"exp(−dt/{name})"


def network_table(fields: dict[str, Fields], shapes: dict[str, Shapes]) -> Table:
    """Count the network's neurons, synapses and parameters.

    A synapse is a connection, so a convolution's weight counts once for each place where it is
    used.
    """
    neurons, unsized, synapses, nonzero, unplaced, parameters = 0, 0, 0, 0, 0, 0
    for id, own in fields.items():
        known, shape = PRIMITIVES.get(own.type), shapes[id][1]
        # A Threshold has no state: it is the firing half of the integrator before it.
        if known and known.family == "neuron" and own.type != "Threshold":
            neurons += math.prod(shape) if shape else 0
            unsized += not shape
        if known and "weight" in own.parameters:
            counted = connections(own, shapes[id])
            weight = own.parameters["weight"]
            every, used = counted or (weight.size, weight.size - weight.zeros)
            synapses, nonzero, unplaced = synapses + every, nonzero + used, unplaced + (not counted)
        parameters += sum(summary.size for summary in own.parameters.values())
    rows = (
        ("Neurons", f"at least {neurons:,}" if unsized else f"{neurons:,}"),
        ("Synapses", f"{'at least ' * bool(unplaced)}{synapses:,}"),
        ("Non-zero synapses", f"{'at least ' * bool(unplaced)}{nonzero:,}"),
        ("Parameters", f"{parameters:,}"),
    )
    return public(Table("Network", rows))
