"""Notes what only the live objects say about weights: which are tied, and which have no node."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from ..model.facts import facts_of
from ..model.graph import Graph
from ..model.parts import Role, Value
from .bodies import fetch
from .compat import BUFFERS, MODULES, PARAMETERS, table
from .origins import class_name
from .snapshot import snapshot_of
from .values import ValueReader

_Named = tuple[str, Role, torch.Tensor]


def note_weights(graph: Graph, owner: torch.nn.Module | None, program: Any) -> None:
    """Note the ties of an FX graph, and the weights inside the modules that it calls."""
    facts, reader, snapshot = facts_of(graph), ValueReader(), snapshot_of(graph)
    if program:
        held = {**program.state_dict, **program.constants}.items()
        facts.ties = _ties((name, _memory_of(weight)) for name, weight in held)
    elif isinstance(owner, torch.nn.Module):
        facts.ties = _ties(
            (name, id(tensor)) for name, _, tensor in named_weights(modules_by_path(owner))
        )
    for key in snapshot.weights:
        if isinstance(called := snapshot.called_module(key), torch.nn.Module):
            for name, role, tensor in named_weights(
                modules_by_path(called, graph.by_id[key].module)
            ):
                facts.weights[name] = role, reader.tensor(tensor)


def note_model(graph: Graph, model: Any) -> None:
    """Note every module and weight of the model that a graph was captured from."""
    model = getattr(model, "__self__", model)
    if not isinstance(model, torch.nn.Module):
        return
    facts, reader, modules = facts_of(graph), ValueReader(), list(modules_by_path(model))
    weights = list(named_weights(modules))
    facts.classes = {path: class_name(type(module)) for path, module in modules}
    facts.ties = _ties((name, id(tensor)) for name, _, tensor in weights)
    facts.weights = {}
    for name, role, each in weights:
        # A lazy weight was reset after the call, but the graph holds what it became.
        held = fetch(snapshot_of(graph).levels[""].owner, name) if is_lazy(each) else each
        is_known = held is not None and not is_lazy(held)
        facts.weights[name] = role, reader.tensor(held) if is_known else Value("tensor")


def modules_by_path(root: torch.nn.Module, path: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    """List a shared module under each of its paths. `named_modules` would not end on a cycle."""
    pending: list[tuple[str, torch.nn.Module, tuple[int, ...]]] = [(path, root, (id(root),))]
    while pending:
        path, module, above = pending.pop()
        yield path, module
        for name, child in reversed(table(module, MODULES).items()):
            if child is not None and id(child) not in above:
                pending.append((f"{path}.{name}" if path else name, child, (*above, id(child))))


def named_weights(modules: Iterable[tuple[str, torch.nn.Module]]) -> Iterator[_Named]:
    tables: dict[str, Role] = {PARAMETERS: "parameter", BUFFERS: "buffer"}
    for path, module in modules:
        for kind, role in tables.items():
            for name, tensor in table(module, kind).items():
                if isinstance(tensor, torch.Tensor):
                    yield f"{path}.{name}" if path else name, role, tensor


def _memory_of(weight: Any) -> Hashable:
    """Identify a weight by its memory, since a loaded program has an object for each name."""
    if type(weight) not in (torch.Tensor, torch.nn.Parameter) or weight.layout != torch.strided:
        return id(weight)
    return weight.untyped_storage(), weight.storage_offset(), weight.shape, weight.stride()


def _ties(weights: Iterable[tuple[str, Hashable]]) -> dict[str, str]:
    first: dict[Hashable, str] = {}
    return {name: first[key] for name, key in weights if first.setdefault(key, name) != name}
