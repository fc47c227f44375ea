"""Folds back into one call each module that NIR has and a tracer went inside."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from ....schema.arguments import map_refs
from ....schema.graph import Graph, Node
from ....schema.parts import Look, Ref, Scope
from .names import fx_name, named_paths


def fold_modules(fx: Graph, nir: Graph) -> tuple[Graph, dict[str, list[Node]]]:
    """A stand-in for `fx`, and the nodes of `fx` behind each of its calls that is new."""
    paths = named_paths({scope.path for node in fx.nodes for scope in _scopes(node)}, nir)
    calls: dict[Scope, list[Node]] = {}
    for node in fx.nodes:
        scope = next((scope for scope in _scopes(node) if scope.path in paths), None)
        is_leaf = scope and node.op == "call_module" and node.target == scope.path
        if scope and node.op.startswith("call") and not is_leaf:
            calls.setdefault(scope, []).append(node)
    if not calls:
        return fx, {}
    home = {node.id: nodes[-1].id for nodes in calls.values() for node in nodes}
    members = {nodes[-1].id: nodes for nodes in calls.values()}
    for node in fx.nodes:
        users = {home.get(user) for user in node.users}
        if node.look.form == "weight" and len(users) == 1 and (id := users.pop()):
            home[node.id] = id
            members[id].insert(0, node)

    def moved(ref: Ref) -> Ref:
        return Ref(home.get(ref.node, ref.node))

    stand_ins, seen = {}, Counter[str]()
    for scope, nodes in calls.items():
        last, base = nodes[-1], fx_name(scope.path)
        read = dict.fromkeys(moved(ref) for node in nodes for _, ref in node.refs)
        outside = [r for r in read if r.node != last.id and fx[r.node].look.form != "weight"]
        name = f"{base}_{seen[base]}" if seen[base] else base
        seen[base] += 1
        look = Look("op", (scope.type or "").rpartition(".")[2])
        refs = [("input", ref) for ref in outside]
        stand_ins[last.id] = Node(last.id, name, fx, "call_module", scope.path, look, refs=refs)
    folded = Graph(fx.name, fx.kind)
    for node in fx.nodes:
        if node.id in stand_ins:
            folded.nodes.append(stand_ins[node.id])
        elif node.id not in home:
            refs = [(name, moved(ref)) for name, ref in node.refs]
            folded.nodes.append(replace(node, args=map_refs(node.args, moved), refs=refs, users=[]))
    folded.link_users()
    return folded, members


def _scopes(node: Node) -> Iterator[Scope]:
    scope = node.scope
    while scope:
        yield scope
        scope = scope.parent
