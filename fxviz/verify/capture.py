"""Places a wrong capture: the point at which a graph departs from the eager model.

The eager call is recorded op by op, and both graphs are run. No links are needed between them. A
value of one is sound if the other has it too, and the fault is at the earliest value that is not
sound and that reaches a wrong result.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..fx.sources import read_fx
from ..model.errors import FxvizError
from ..model.finding import user_frame
from ..model.graph import Graph, Node
from ..model.parts import Frame
from ..model.privacy import public
from ..model.request import Request
from ..readers.eager.run import run_once
from ..readers.eager.tracing import cause_of
from . import counterparts
from .blame import evidence
from .distance import widened
from .ends import End
from .results import OutputComparison, compare
from .runner import Batch, Blame, Run
from .stage_run import NodeResult, StageRun
from .tolerance import Tolerance, is_close, is_inexact


class FunctionEnd(End):
    """Any callable. If it is wrong, its ops are recorded too, to see where it departs."""

    def __init__(self, function: Callable[..., Any], recorded: Graph) -> None:
        super().__init__("the built program", function, recorded)
        self.recorded = recorded

    def loses_precision(self, run: Run, expected: Run) -> bool:
        """Tell whether it returns narrower floats than the model, as it does under autocast."""
        mine, theirs = (
            [
                x.element_size()
                for _, x in each.output.results
                if torch.is_tensor(x) and is_inexact(x)
            ]
            for each in (run, expected)
            if each.output
        )
        return min(mine, default=math.inf) < min(theirs, default=0)

    def blame(self, run: Run, comparison: OutputComparison | None, is_first: bool) -> Blame:
        if run.error:
            return Blame(source=next(reversed(cause_of(run.error).frames), None), step="load")
        values = comparison.faults_by_size[0].values if comparison else None
        blame = Blame(self.recorded.nodes[-1].id, blocks=evidence(*values) if values else [])
        if self.lossy:
            return blame._replace(step="quantization")
        eager = StageRun(self.recorded, {}).run(run.batch)
        own = recorded_run(self.function, run.batch)
        if not (own and own.output and eager.output and run.output):
            return blame
        tolerance = Tolerance.of(None, None)
        if compare(own.output, run.output._replace(state={}), tolerance).faults:
            return blame  # It does work that is not made of torch's ops.
        missed = compare(eager.output, own.output, tolerance).faults
        found = _departure(eager, own, (fault.maker for fault in missed))
        return blame._replace(node=found.node.id, step="pass") if found else blame


def recorded_run(model: Callable[..., Any], batch: Batch) -> StageRun | None:
    """Record a call of the eager model, and run that graph for the value of each op."""
    try:
        call = run_once(model, Request(*batch))
        graph: Graph = read_fx(call.graph, Request(), owner=call.owner, convention=call.convention)
        run = StageRun(graph, counterparts.of_reference(graph)).run(batch)
    except FxvizError:
        return None
    return run if run.output else None


def blame_capture(run: StageRun, eager: StageRun | None, comparison: OutputComparison) -> Blame:
    """Blame the captured node that departs from the eager run, and the user's line for it."""
    worst = comparison.faults_by_size[0]
    blocks = evidence(*worst.values) if worst.values else []
    fallback = worst.maker or worst.holder or run.graph.nodes[-1].id
    if eager is None or eager.output is None or run.output is None:
        return Blame(fallback, blocks=blocks)
    missed = compare(eager.output, run.output, Tolerance.of(None, None)).faults
    mine = _departure(run, eager, (fault.maker for fault in comparison.faults))
    theirs = _departure(eager, run, (fault.maker for fault in missed))
    frames = (frame for node in run.graph.walk() for frame in node.source)
    captured = {(frame.file, frame.line) for frame in frames}
    source, text = user_frame([mine.node] if mine else []), ""
    if theirs and (line := user_frame([theirs.node])):
        if captured and (line.file, line.line) not in captured:
            if source not in theirs.node.source:
                lacks = f" The graph lacks the {theirs.node.look.label} that the eager model runs."
                text = comparison.describe() + public(lacks)
            source = line
        source = source or line
    if mine and theirs and mine.actual.shapes == theirs.actual.shapes:
        blocks = evidence(mine.actual.tensors[0], theirs.actual.tensors[0])
    return Blame(mine.node.id if mine else fallback, text, blocks, source=source)


def inner_line(node: Node, line: Frame, eager: Graph) -> Frame:
    """Find a node's line inside the function that `line` calls. Export keeps only `forward`s."""

    def ops_on_line(graph: Graph, label: str) -> list[Node]:
        return [
            each
            for each in graph.walk()
            if each.look.label == label
            and any((frame.file, frame.line) == (line.file, line.line) for frame in each.source)
        ]

    for origin in reversed(node.history()[0].nodes):
        mine, theirs = (ops_on_line(g, origin.look.label) for g in (origin.graph.root, eager))
        if origin in mine and len(mine) == len(theirs):
            return user_frame([theirs[mine.index(origin)]]) or line
    return line


def _departure(run: StageRun, other: StageRun, starts: Iterable[str | None]) -> NodeResult | None:
    """Find the first op of a run that leads to `starts` by values which the other run lacks."""
    known: dict[int, list[tuple[float, torch.Tensor]]] = defaultdict(list)
    for theirs in other.results.values():
        for tensor in theirs.actual.tensors:
            known[tensor.numel()].append((_size(tensor), tensor))

    def is_known(tensor: torch.Tensor) -> bool:
        size = _size(tensor)
        return any(
            is_close(tensor.reshape(each.shape), each)
            for its, each in known[tensor.numel()]
            if math.isclose(size, its, rel_tol=0.02)
        )

    def departs(result: NodeResult) -> bool:
        node = result.node
        is_op = node.op.startswith("call") and not (result.is_weight or node.look.view)
        return is_op and not all(map(is_known, result.actual.tensors[:1]))

    pending, found = [id for id in starts if id], set()
    seen = set(pending)
    for id in pending:
        result = run.results.get(id)
        if result is None or (result.actual.tensors and is_known(result.actual.tensors[0])):
            continue
        found.add(id)
        inside = (ref.node for body in result.node.subgraphs for ref in body.results if ref)
        fresh = {*run.makers(result), *inside} - seen
        pending += fresh
        seen |= fresh
    # A write in place reaches a result by no edge.
    suspects = (each for id, each in run.results.items() if id in found or not found)
    return next(filter(departs, suspects), None)


def _size(tensor: torch.Tensor) -> float:
    return float(widened(tensor).nan_to_num(0, 0, 0).abs().sum())
