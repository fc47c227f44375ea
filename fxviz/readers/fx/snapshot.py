"""What a stage keeps of its live graph, which passes go on to change in place."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import fx

from ...schema.graph import Graph, Node
from .roles import fetch
from .targets import schema_of


class Call(NamedTuple):
    """A node's call as it was. FX never edits `args` or `kwargs`: it assigns new ones."""

    target: Any
    args: Any
    kwargs: Any
    from_node: tuple[Any, ...]
    debug_handle: Any

    def defaults(self) -> dict[str, Any]:
        schema = schema_of(self.target)
        arguments = schema.arguments if schema else ()
        return {a.name: a.default_value for a in arguments if a.has_default_value()}

    def target_repr(self) -> str:
        """The target as `from_node` spells it."""
        return str(self.target)


class Level(NamedTuple):
    # Held, so that no other graph can take its id(), by which `from_node` names it.
    source: fx.Graph
    owner: torch.nn.Module | None
    program: Any


class Snapshot:
    def __init__(self) -> None:
        # By each graph's `prefix`.
        self.levels: dict[str, Level] = {}
        self.calls: dict[str, Call] = {}

    def add_level(
        self, graph: Graph, source: fx.Graph, owner: torch.nn.Module | None, program: Any
    ) -> None:
        self.levels[graph.prefix] = Level(source, owner, program)

    def add_node(self, node: Node, live: fx.Node) -> None:
        meta = live.meta
        origins = meta.get("from_node")
        self.calls[node.id] = Call(
            live.target,
            live.args,
            live.kwargs,
            tuple(origins) if isinstance(origins, list) else (),
            meta.get("debug_handle"),
        )

    def weights_differ(self, mine: Node, theirs: Node) -> bool:
        """Whether a node of this stage and one of another hold different weights."""
        first, second = self._weights(mine), theirs.graph.root.snapshot._weights(theirs)
        return len(first) != len(second) or any(
            a is not b and not a.is_meta and not (a.shape == b.shape and torch.equal(a, b))
            for a, b in zip(first, second, strict=True)
        )

    def _weights(self, node: Node) -> list[torch.Tensor]:
        owner = self.levels[node.graph.prefix].owner
        if node.op == "call_module" and owner is not None:
            return list(fetch(owner, node.target).parameters(recurse=False))
        used = (node.graph.by_id.get(id) for id in node.inputs)
        found = (fetch(owner, input.target) for input in used if input and input.op == "get_attr")
        return [tensor for tensor in found if isinstance(tensor, torch.Tensor)]
