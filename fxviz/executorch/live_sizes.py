"""Measures the files that a live program would write, and finds the node of each weight in them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from ..cost.size import keep_size
from ..fx.compat import outside_modes
from ..fx.snapshot import snapshot_of
from ..model.graph import Graph, Node
from ..ops.formulas import static_shape
from ..readers.pt2.sizes import op_using
from . import compat
from .flatbuffer import Blob, Pieces
from .instructions import emitted
from .pte.file import read_program, read_weights
from .pte.sizes import Method, SizeCounter
from .pte.weights import StoredWeight

_COMPARED = 16


def add_size(manager: Any, graphs: Sequence[Graph]) -> None:
    """Measure an ExecutorchProgramManager, whose methods are `graphs`. No weight is copied."""
    program, weights = compat.file_pieces(manager)
    index = read_program(_joined(program), set())
    plans = {plan.name: plan for plan in index.root.execution_plan}
    methods = [Method(plan := plans.pop(g.path[-1]), _Nodes(g, plan).find, {}) for g in graphs]
    methods += [Method(plan, lambda *_: None, {}) for plan in plans.values()]
    files = [
        (f"{tag.removesuffix('.ptd')}.ptd", read_weights(_joined(pieces), set()))
        for tag, pieces in weights.items()
    ]
    keep_size(graphs[0], SizeCounter(index, ".pte", graphs[0], methods).measure(files))


def _joined(pieces: Sequence[Any]) -> Blob:
    blobs = [Blob(p, 0, len(p)) if isinstance(p, bytes) else Blob.of(p) for p in pieces]
    return Blob(Pieces(blobs), 0, sum(map(len, blobs)))


class _Nodes:
    """Finds the nodes of one method's weights. A backend may have reordered or packed a weight."""

    def __init__(self, graph: Graph, plan: Any) -> None:
        self.graph, self.snapshot = graph, snapshot_of(graph)
        self.placeholders = [node for node in graph.nodes if node.op == "placeholder"]
        self.start = cache(self._start)
        # By a delegate's index and a count of elements, its weights of that size.
        self.inside: dict[tuple[int, int], list[Node]] = defaultdict(list)
        steps = zip(plan.chains[0].instructions, emitted(graph).instructions, strict=True)
        for step, instruction in steps:
            for id in instruction.nodes if instruction.kind == "delegate" else ():
                for node in graph.by_id[id].subgraphs[0].nodes:
                    if node.look.form == "weight":
                        self.inside[step.instr_args.delegate_index, _elements(node)].append(node)

    def find(self, weight: StoredWeight, blob: Blob | None) -> Node | None:
        count = math.prod(static_shape(weight.value) or ())
        if weight.delegate is None:
            # The emitter gives the first slots to the placeholders, in order.
            found = self.placeholders[weight.slot : weight.slot + 1]
            return next((n for n in found if n.role != "input" and _elements(n) == count), None)
        found = self.inside[weight.delegate, count]
        if len(found) > 1:
            found = [node for node in found if self._handle(node) in weight.handles] or found
        if len(found) > 1 and blob:
            start = blob.read(0, 8 * _COMPARED)
            return next((n for n in found if start.startswith(self.start(n.id))), None)
        return found[0] if found else None

    def _handle(self, weight: Node) -> Any:
        reader = op_using(weight)
        return reader and self.snapshot.calls[reader.id].debug_handle

    def _start(self, id: str) -> bytes:
        """Read the bytes of a weight's first elements."""
        with outside_modes():
            first = self.snapshot.attributes[id].reshape(-1)[:_COMPARED]
            return bytes(first.contiguous().view(torch.uint8).tolist())


def _elements(node: Node) -> int:
    return math.prod(static_shape(node.outputs[0]) or ()) if node.outputs else 0
