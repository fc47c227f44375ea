"""Reads a networkx DiGraph, including the attributes that `Graph.to_networkx` writes."""

from __future__ import annotations

import sys
from typing import Any

from ..model.errors import FxvizError
from ..model.graph import Graph, Node
from ..model.parts import Form, Frame, Look, Ref, Value
from ..model.request import Request
from ..ops.builder import GraphBuilder
from .reader import Reader

_FORMS: dict[Any, Form] = {"input": "input", "output": "output"}
_ROLES = ("input", "output", "parameter", "buffer", "constant")
_STATUSES = ("delegated", "fallback", "partial", "unknown")
_READ = {
    "name",
    "op",
    "target",
    "role",
    "outputs",
    "module",
    "source",
    "status",
    "subgraphs",
    "args",
}


def read_networkx(source: Any) -> Graph:
    if not source.is_directed():
        raise FxvizError("This networkx graph is undirected. Pass a DiGraph or a MultiDiGraph.")
    graph = Graph(str(source.name or "graph"), "networkx", ("forward",))
    builder = GraphBuilder(graph, "This networkx graph has")
    builder.expect(len(source))
    # Edges may form cycles, so add them after every node has its id.
    nodes = {key: _node(builder, str(key), data) for key, data in source.nodes(data=True)}
    edges: dict[Any, dict[str, list[Ref]]] = {}
    for maker, key, edge in source.in_edges(data=True):
        output = edge.get("output", 0)
        ref = Ref(nodes[maker].id, output if type(output) is int and output >= 0 else None)
        edges.setdefault(key, {}).setdefault(str(edge.get("arg", "input")), []).append(ref)
    for key, by_arg in edges.items():
        args = {arg: refs[0] if len(refs) == 1 else refs for arg, refs in by_arg.items()}
        builder.set_arguments(nodes[key], args)
    return builder.close()


def _node(builder: GraphBuilder, name: str, data: dict[Any, Any]) -> Node:
    node = builder.add(name, str(data.get("op", "node")), "")
    node.target = target = str(data.get("target", data.get("label", node.id)))
    node.role = data.get("role") if data.get("role") in _ROLES else None
    if node.role:
        node.look = Look(_FORMS.get(node.role, "weight"), node.id)
    else:
        parts = target.split(".")
        builder.set_look(node, parts[1] if len(parts) == 3 and "target" in data else target)
    node.outputs = _listed(data.get("outputs"), Value)
    node.source = _listed(data.get("source"), Frame)
    node.status = data.get("status") if data.get("status") in _STATUSES else None
    node.scope = builder.scope(str(data.get("module") or ""))
    node.meta = {str(k): str(v)[:400] for k, v in data.items() if k not in _READ and v is not None}
    return node


def _listed(items: Any, kind: type) -> list[Any]:
    return [item for item in items if isinstance(item, kind)] if isinstance(items, list) else []


class DiGraph(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, getattr(sys.modules.get("networkx"), "Graph", ()))

    def read(self, source: Any, request: Request) -> Graph:
        return read_networkx(source)
