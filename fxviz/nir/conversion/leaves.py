"""Traces a module down to the layers that NIR has, and names them as the converters do."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ...model.arguments import map_refs
from ...model.errors import FxvizError, one_line
from ...model.graph import Graph, Node
from ...model.parts import Look, Ref, Scope

if TYPE_CHECKING:
    from torch import fx, nn


def fx_name(path: str) -> str:
    """Return the name that FX gives the first call of a module, which nirtorch keeps."""
    name = re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])([A-Z])", r"_\1", path).lower())
    return f"_{name}" if name[0].isdigit() else name


def imported_name(name: str) -> str:
    """Return the name that `nir_to_torch` gives the module for a NIR node."""
    return f"nir_node_{name}" if keyword.iskeyword(name) else name.replace(".", "_")


def named_paths(paths: Collection[str], nir: Graph) -> set[str]:
    """Find the module paths that NIR nodes are named after, directly or through FX's names."""
    by_fx_name = {fx_name(path): path for path in paths if path}
    found = set()
    for name in (node.name for node in nir.nodes if node.role is None):
        # snnTorch writes a recurrent neuron as `path.lif` and `path.w_rec`.
        by_path = (path for path in (name, name.rpartition(".")[0]) if path in paths)
        # FX adds a number to a name that is taken, or that is one of Python's own.
        by_name = (by_fx_name.get(key) for key in (name, re.sub(r"_\d+$", "", name)))
        if path := next(filter(None, (*by_path, *by_name)), None):
            found.add(path)
    parents = {path.rsplit(".", up)[0] for path in found for up in range(1, path.count(".") + 1)}
    return found - parents


def trace_for_nir(
    model: nn.Module, nir: Graph | None, module_map: Mapping[Any, Any] | None
) -> fx.GraphModule:
    """Trace a model, keeping as leaves the modules that `nir` names or `module_map` lists."""
    from .tracer import as_one_call, is_primitive, trace_to_leaves

    modules = dict(model.named_modules(remove_duplicate=False))
    classes = tuple(module_map or ())
    leaves = named_paths(modules, nir) if nir else set()
    leaves |= {path for path, module in modules.items() if path and isinstance(module, classes)}
    alone = nir is not None and 1 in (len(modules), len(nir.nodes))
    if type(model) in classes or is_primitive(model) or alone:
        return as_one_call(model)
    try:
        return trace_to_leaves(model, leaves)
    except Exception as error:
        if nir is not None and not leaves:
            return as_one_call(model)
        raise FxvizError(
            f"{type(model).__name__} could not be traced symbolically: {one_line(error)} "
            "Pass the module that computes one time step, with no branch or loop on a tensor, "
            "or a GraphModule that you traced yourself."
        ) from error


def fold_modules(fx: Graph, nir: Graph) -> tuple[Graph, dict[str, list[Node]]]:
    """Collapse the ops of each module that `nir` names into one `call_module` node.

    Return the collapsed graph, and a map from each new call's id to the nodes of `fx` that it
    replaces.
    """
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
