"""Copies of graphs, so that one Document can take in another's without changing them."""

from __future__ import annotations

from copy import copy as shallow_copy

from msgspec.structs import replace

from .arguments import map_refs
from .change import Change
from .contents import Contents
from .graph import Graph, Node
from .parts import Ref


def copy_contents(contents: Contents) -> Contents:
    copies = {id(graph): copy_graph(graph) for graph in contents.graphs}
    for graph in contents.graphs:  # A ruling is about the other stages, so only these keep it.
        copies[id(graph)].ruling = graph.ruling
    changes = [
        Change(
            copies[id(c.before)],
            copies[id(c.after)],
            c.links if c.linked else None,
            provenance=c.provenance,
            linker=c.linker,
        )
        for c in contents.changes
    ]
    return Contents(copies.values(), changes, contents.warnings, contents.outline)


def copy_graph(graph: Graph) -> Graph:
    """A subgraph becomes a graph of its own, and its ids lose their prefix."""
    cut, root = len(graph.prefix), graph.root

    def moved(ref: Ref) -> Ref:
        return Ref(ref.node[cut:], ref.output)

    def copy(source: Graph, caller: Node | None) -> Graph:
        twin = Graph(source.name, source.kind, source.path, caller)
        twin.results = [ref and moved(ref) for ref in source.results] if caller else []
        for node in source.nodes:
            new = replace(node, graph=twin, subgraphs=[])
            if cut:
                new.id, new.users = node.id[cut:], [user[cut:] for user in node.users]
                new.args = map_refs(node.args, moved)
                new.refs = [(arg, moved(ref)) for arg, ref in node.refs]
                new.outer = moved(node.outer) if caller and node.outer else None
            new.subgraphs = [copy(subgraph, new) for subgraph in node.subgraphs]
            twin.nodes.append(new)
        return twin

    result = copy(graph, None)
    result.ranges, result.lines, result.warnings = root.ranges, root.lines, graph.warnings[:]
    result.snapshot, result.seconds = graph.snapshot, graph.seconds
    result.made_by, result.read_from = graph.made_by, root.read_from
    result.keeps_decisions, result.user_overlays = graph.keeps_decisions, set(root.user_overlays)
    if not cut:
        result.extras = {kind: shallow_copy(record) for kind, record in graph.extras.items()}
        result.annotations = dict(graph.annotations)
    result.inherits_status = graph.inherits_status
    result.summary = dict(graph.summary)
    for name, overlay in root.overlays.items():
        inside = {id[cut:]: value for id, value in overlay.values.items() if id in graph.by_id}
        result.overlays[name] = replace(
            overlay, values=inside, shared={} if cut else overlay.shared
        )
    return result
