"""Makes a live, emitted program for a stage that is none, and finds its nodes in that stage.

Blame needs each instruction's FX node. An edge program has no instructions yet, so a copy of it is
emitted. A `.pte` has neither FX nodes nor source lines, so its model is lowered a second time.
"""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ..fx.nesting import cloned
from ..fx.snapshot import snapshot_of
from ..fx.state import restored
from ..model.graph import Graph, Node
from ..model.request import Request
from ..verify.runner import Batch
from . import compat
from .instructions import Edge, emitted, op_name
from .program import Program
from .pte.xnnpack import XNNPACK
from .readers import LiveProgram


def emitted_from(edge: Graph) -> Program:
    graphs = LiveProgram().read(compat.emitted_copy(edge.extras[Edge].manager), Request())
    return Program(next(graph for graph in graphs if graph.path[-1] == edge.path[-1]))


def lowered_like(file: Program, model: Callable[..., Any], batch: Batch) -> Program | None:
    """Lower a model for a file's backend, with the default options. Give None if that fails."""
    if set(file.backends) - {XNNPACK}:
        return None
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    module = model if isinstance(model, torch.nn.Module) else _Function(model)
    partitioners = [XnnpackPartitioner() for _ in file.backends]
    try:
        with warnings.catch_warnings(), restored(model, batch):
            warnings.simplefilter("ignore")
            exported = torch.export.export(module, *cloned(batch))
            manager = to_edge_transform_and_lower(
                exported, partitioner=partitioners
            ).to_executorch()
    except Exception:  # The user may have needed options of their own to get it through.
        return None
    return Program(LiveProgram().read(manager, Request())[0])


class _Function(torch.nn.Module):
    """A function or a method as a module, which is all that `torch.export` takes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function, self.owner = function, getattr(function, "__self__", None)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def instruction_names(program: Program) -> list[str]:
    return [each.name for each in emitted(program.graph).instructions]


def matching_instructions(first: Program, second: Program) -> dict[int, int]:
    """Match the instructions of two lowerings of one model."""
    names = instruction_names(first), instruction_names(second)
    blocks = difflib.SequenceMatcher(None, *names, autojunk=False).get_matching_blocks()
    return {a + n: b + n for a, b, size in blocks for n in range(size)}


def node_in_edge(node: Node, edge: Graph) -> Node | None:
    """Find a node in the edge program that it was emitted from. Emitting renames nodes."""

    def alike(within: Graph) -> list[Node]:
        key = op_name(node.look.label), node.source, node.role
        return [n for n in within.walk() if (op_name(n.look.label), n.source, n.role) == key]

    mine, theirs = alike(node.graph.root), alike(edge)
    return theirs[mine.index(node)] if len(mine) == len(theirs) else edge.by_id.get(node.id)


def node_in_file(node: Node, live: Program, file: Program) -> Node | None:
    """Find the instruction of a file, or the op in its blob, that stands for a live node."""
    call = node.graph.caller or node
    pairs = matching_instructions(live, file).items()
    own = next((file.node_at(b) for a, b in pairs if live.node_at(a) is call), None)
    handle = str(snapshot_of(live.graph).calls[node.id].debug_handle)
    inside = (each for body in (own.subgraphs if own else ()) for each in body.nodes)
    return next((each for each in inside if each.meta.get("debug_handle") == handle), own)
