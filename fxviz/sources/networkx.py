"""A networkx DiGraph. Attributes that `Graph.to_networkx` writes are read back."""

from __future__ import annotations

import sys
from typing import Any

from ..ops.looks import family_of
from ..schema.contents import unique_name
from ..schema.errors import FxvizError
from ..schema.graph import Graph, Node
from ..schema.limits import check_limit
from ..schema.parts import Form, Frame, Look, Ref, Scope, Value
from ..schema.reading import Reader
from ..schema.request import Request
from . import System

_FORMS: dict[Any, Form] = {"input": "input", "output": "output"}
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
    check_limit("NODES", len(source), "This networkx graph has")
    graph = Graph(str(source.name or "graph"), "networkx", ("forward",))
    taken: set[str] = set()
    ids: dict[Any, str] = {}
    for key in source:  # 1 and "1" are two nodes.
        taken.add(ids.setdefault(key, unique_name(str(key), taken)))
    for key, data in source.nodes(data=True):
        node = _node(ids[key], data, graph)
        by_arg: dict[str, list[Ref]] = {}
        for maker, _, edge in source.in_edges(key, data=True):
            output = edge.get("output", 0)
            ref = Ref(ids[maker], output if type(output) is int and output >= 0 else None)
            by_arg.setdefault(str(edge.get("arg", "input")), []).append(ref)
        node.args = {arg: refs[0] if len(refs) == 1 else refs for arg, refs in by_arg.items()}
        node.refs = [(arg, ref) for arg, refs in by_arg.items() for ref in refs]
        graph.nodes.append(node)
    graph.link_users()
    return graph


def _node(id: str, data: dict[Any, Any], graph: Graph) -> Node:
    target = str(data.get("target", data.get("label", id)))
    role = (
        data.get("role")
        if data.get("role") in ("input", "output", "parameter", "buffer", "constant")
        else None
    )
    form = _FORMS.get(role, "weight") if role else "op"
    parts = target.split(".")
    label = id if role else parts[1] if len(parts) == 3 and "target" in data else target
    node = Node(
        id,
        id,
        graph,
        str(data.get("op", "node")),
        target,
        Look(form, label, family=family_of(form, label)),
        role,
    )
    node.outputs = _listed(data.get("outputs"), Value)
    node.source = _listed(data.get("source"), Frame)
    node.status = data.get("status") if data.get("status") in _STATUSES else None
    names = str(data.get("module") or "").split(".")[:64]
    for depth in range(len(names) if names[0] else 0):
        node.scope = Scope(node.scope, ".".join(names[: depth + 1]))
    node.meta = {str(k): str(v)[:400] for k, v in data.items() if k not in _READ and v is not None}
    return node


def _listed(items: Any, kind: type) -> list[Any]:
    return [item for item in items if isinstance(item, kind)] if isinstance(items, list) else []


class DiGraph(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, getattr(sys.modules.get("networkx"), "Graph", ()))

    def read(self, source: Any, request: Request) -> Graph:
        return read_networkx(source)


SYSTEM = System(DiGraph())
