"""Module paths from `nn_module_stack`, which each tracer spells in its own way."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from torch import fx

from ...schema.assembler import Assembler
from ...schema.parts import Scope

# In a decorator's frame, the module is one of `*args`.
_VARIABLE = re.compile(r"\b[LG]\['(\w+)'\](?:(?<='args'\])\[(\d+)\])?")
_GETATTR = re.compile(r"getattr\(([^()]*), '([^']*)'\)")
_ITEM = re.compile(r"(?:\._(?:modules|parameters|buffers))?\[(?:'([^']*)'|(-?\d+))\]")


def module_stack(meta: Mapping[str, Any]) -> Any:
    # A backward node names the module of the forward node that it differentiates.
    return meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack")


def class_name(kind: Any) -> str:
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__qualname__}"


def _name(variable: re.Match[str]) -> str:
    return variable[1] + (variable[2] or "")


class ScopeReader:
    def __init__(self, graph: fx.Graph, builder: Assembler) -> None:
        self._graph, self._builder = graph, builder
        self._by_stack: dict[Any, Scope | None] = {}

    def read(self, meta: Mapping[str, Any]) -> Scope | None:
        stack = module_stack(meta)
        return self._scope(tuple(stack.items())) if stack else None

    def _scope(self, entries: tuple[Any, ...]) -> Scope | None:
        if not entries:
            return None
        scope = self._by_stack.get(entries)
        if scope is None:
            parent = self._scope(entries[:-1])
            key, (raw, kind) = entries[-1]
            # A module that is reached through a global or a closure has no path in the model.
            outside = raw.startswith("G[") or ".__closure__" in raw
            if parent is not None and outside:
                scope = parent
            else:
                path = self.path(raw)
                scope = self._builder.called_scope(parent, path, class_name(kind), str(key))
            self._by_stack[entries] = scope
        return scope

    def path(self, raw: str) -> str:
        """Dynamo's `L['self']._modules['layers'][0]` as `layers.0`."""
        variable = _VARIABLE.search(raw) if "[" in raw else None
        if variable is None:
            return raw
        path, count = raw.replace(variable[0], _name(variable), 1), 1
        while count:
            path, count = _GETATTR.subn(r"\1.\2", path)
        path = _ITEM.sub(lambda item: f".{item[1] or item[2]}", path)
        # A function that calls several modules has no root, so each keeps its variable's name.
        rooted = variable[1] == "self" or len(self._variables) <= 1
        return path.partition(".")[2] if rooted else path

    @cached_property
    def _variables(self) -> set[str]:
        stacks = filter(None, (module_stack(node.meta) for node in self._graph.nodes))
        found = (_VARIABLE.search(next(iter(stack.values()))[0]) for stack in stacks)
        return {_name(variable) for variable in found if variable}
