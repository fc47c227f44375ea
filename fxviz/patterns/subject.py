"""Keeps the graph that a pattern is searched in, as it was at that moment.

Users often run their pass next, before they look at the results. FX replaces a node's `args` and
never edits them, so keeping references is enough to rebuild the graph as it was.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from ..fx.graph import GraphReader
from ..fx.interpreter import RunnableSnapshot
from ..fx.snapshot import FxSnapshot
from ..fx.sources import is_fx, owning_module, read_fx
from ..fx.weights import hold
from ..model.errors import FxvizError
from ..model.graph import Graph
from ..model.request import Request

_CALL = operator.attrgetter("name", "op", "target", "args", "kwargs", "meta")


class SearchedGraph:
    def __init__(self, graph: fx.Graph, source: Any) -> None:
        """Remember an FX graph's nodes.

        `source` is its fxviz Graph, or an object to read one from.
        """
        self.graph, self.source = graph, source
        self.nodes: list[fx.Node] = list(graph.nodes)
        self._calls = [] if isinstance(source, Graph) else list(map(_CALL, self.nodes))

    def read(self) -> Graph:
        if isinstance(self.source, Graph):
            return self.source
        if _is_unchanged(self.graph, self.nodes, self._calls):
            return read_fx(self.source, Request())
        owner = owning_module(self.source)
        program = self.source if isinstance(self.source, torch.export.ExportedProgram) else None
        twin = _rebuilt(self.nodes, self._calls, owner)
        graph = Graph("forward", "exported_program" if program else "fx_graph", ("forward",))
        graph.snapshot = RunnableSnapshot()
        GraphReader(graph, twin, {}, None).read(twin, owner, program)
        return graph


def subject_of(source: Any, load: Callable[[Any], Graph]) -> SearchedGraph:
    if is_fx(source):
        return SearchedGraph(source if isinstance(source, fx.Graph) else source.graph, source)
    graph = source if isinstance(source, Graph) else load(source)
    snapshot = graph.root.snapshot
    if not isinstance(snapshot, FxSnapshot):
        raise FxvizError(
            f"The graph {graph.name!r} is not a live FX graph, and a matcher needs one. Pass the "
            "GraphModule or the ExportedProgram itself."
        )
    # A subgraph that was loaded alone has lost its prefix, so it is found by its nodes.
    prefix, level = next(
        (prefix, level)
        for prefix, level in snapshot.levels.items()
        if level.source is graph.nodes[-1].live.graph
    )
    nodes = [node.live for node in graph.nodes]
    kept = [snapshot.calls[prefix + node.name] for node in graph.nodes]
    calls = [
        (node.name, node.op, call.target, call.args, call.kwargs, call.meta)
        for node, call in zip(graph.nodes, kept, strict=True)
    ]
    if _is_unchanged(level.source, nodes, calls):
        return SearchedGraph(level.source, graph)
    owner = torch.nn.Module()
    for name, op, target, *_ in calls:
        if op in ("get_attr", "call_module"):
            hold(owner, target, snapshot.attributes.get(prefix + name))
    return SearchedGraph(_rebuilt(nodes, calls, owner), graph)


def _is_unchanged(graph: fx.Graph, nodes: list[fx.Node], calls: Sequence[Any]) -> bool:
    return list(graph.nodes) == nodes and all(
        (node.name, node.op) == call[:2]
        and node.target is call[2]
        and node.args is call[3]
        and node.kwargs is call[4]
        for node, call in zip(nodes, calls, strict=True)
    )


def _rebuilt(nodes: list[fx.Node], calls: Iterable[Any], owner: Any) -> fx.Graph:
    graph = fx.Graph()
    made: dict[fx.Node, fx.Node] = {}
    for node, (name, op, target, args, kwargs, meta) in zip(nodes, calls, strict=True):
        args, kwargs = fx.map_arg((args, kwargs), made.__getitem__)
        made[node] = graph.create_node(op, target, args, kwargs, name)
        made[node].name, made[node].meta = name, dict(meta)
    # Set the owner last, or its hooks would be called for each new node.
    graph.owning_module = owner
    return graph
