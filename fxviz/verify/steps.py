"""Works out which kind of step made a wrong stage: a capture, a decomposition or a pass.

A recording names the step. Otherwise torch's own steps are taken again from the stage before, and
one is to blame if it gives the same wrong results.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

from ..fx.isolation import quiet_failures
from ..fx.snapshot import snapshot_of
from ..fx.sources import read_fx
from ..matching.ancestry import ancestors
from ..model.finding import user_frame
from ..model.graph import Graph, Node
from ..model.request import Request
from ..readers.eager.tracing import export
from .results import compare
from .runner import FaultStep
from .selection import is_partition
from .stage_run import StageRun
from .tolerance import Tolerance


def step_of(run: StageRun, node: Node, model: Any = None) -> FaultStep:
    """`model` is the eager model, if the stage before is a fresh capture of it."""
    graph = run.graph
    if is_partition(graph):
        return "delegate"
    if graph.incoming is None or not graph.incoming.before.snapshot:
        return "pass"
    before = graph.incoming.before
    snapshot, earlier = snapshot_of(graph), snapshot_of(before)
    if snapshot.is_reference or (graph.made_by and "decomp" in graph.made_by.name.lower()):
        return "decomposition"
    if snapshot.shares_source(earlier):
        return "pass"
    if model is not None and _is_on_another_path(node, before):
        return "capture"
    program = earlier.levels[""].program
    if program and _gives_the_same(run, program.run_decompositions):
        return "decomposition"
    if isinstance(model, torch.nn.Module) and _is_captured_so(run, node, model):
        return "capture"
    return "decomposition" if _was_decomposed(node) else "pass"


def _is_on_another_path(node: Node, captured: Graph) -> bool:
    """Tell whether a node comes from a line that the model does not run on these inputs."""
    lines = {(frame.file, frame.line) for each in captured.walk() for frame in each.source}
    frame = user_frame([node])
    return bool(lines and frame and (frame.file, frame.line) not in lines)


def _is_captured_so(run: StageRun, node: Node, model: torch.nn.Module) -> bool:
    """Tell whether the tracer that made a stage gives its results with no pass at all."""
    # Only a strict export records this.
    if "source_fn_stack" in snapshot_of(run.graph).calls[node.id].meta:
        request = Request(*run.batch)
        return _gives_the_same(run, lambda: export(model, request, strict=True))
    if any("val" in call.meta for call in snapshot_of(run.graph).calls.values()):
        return False  # `symbolic_trace` records no values.
    # It really runs the ops on buffers, and what it writes is part of its result.
    return _gives_the_same(run, lambda: torch.fx.symbolic_trace(copy.deepcopy(model)))


def _gives_the_same(run: StageRun, build: Callable[[], Any]) -> bool:
    try:
        with quiet_failures():
            other = StageRun(read_fx(build(), Request()), {}).run(run.batch, keep=False).output
    except Exception:  # This step does not take the model, so it did not make the stage.
        return False
    if not (other and run.output and run.reference and run.reference.output):
        return False
    as_stage, as_reference = (
        not compare(other, each, Tolerance.of(None, None)).faults
        for each in (run.output, run.reference.output)
    )
    return as_stage and not as_reference


def _was_decomposed(node: Node) -> bool:
    """Tell whether export traced a node out of another op, as it does with a user's own table.

    A tracer names a node for its op, and a pass that edits the op leaves the name.
    """
    snapshot = snapshot_of(node.graph)
    sources = [each for each in ancestors(snapshot.calls[node.id].from_node) if each.target]
    if not sources or not node.name.startswith(node.look.label.lstrip("_")):
        return False
    is_traced = all(each.pass_name.startswith(("Interpreter_", "Exported")) for each in sources)
    return is_traced and all(
        each.target != snapshot.calls[node.id].target_repr() for each in sources
    )
