"""Tells which graph a run is of. A dump carries no fingerprint, so its events must agree.

A *misfit* proves that a run is not of a graph. A *doubt* is a disagreement that a pass could also
explain, since an ETRecord's graph is from before the last passes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ....schema.errors import FxvizError
from ....schema.graph import Graph
from ....schema.parts import Value
from ..instructions import emitted, op_name
from .events import Logged, Run
from .kernels import NATIVE, has_control_flow, strangers

CALLS = {"OPERATOR_CALL": "kernel", "DELEGATE_CALL": "delegate"}


class Fit(NamedTuple):
    misfit: str | None
    doubts: Sequence[str] = ()


class Share(NamedTuple):
    """The runs of a dump that are of one graph, and what the user should know about them."""

    runs: list[Run]
    warnings: list[str]


def executed(run: Run) -> bool:
    """Whether it ran a method, and did not just load one."""
    timed = any(t.name in CALLS or t.delegate_id is not None for t in run.timings)
    return timed or bool(run.outputs)


def share_out(
    runs: list[Run], stages: list[Graph], chosen: Graph | None, name: str
) -> dict[Graph, Share]:
    """Gives each run to the stage that it fits best. With `chosen`, other stages' are left out."""
    result: dict[Graph, Share] = {}
    elsewhere: dict[str, None] = {}
    loads = sum(t.name == "Method::init" for run in runs for t in run.timings)
    for run in filter(executed, runs):
        fits = {graph: _fit(run, graph) for graph in stages}
        doubts = {graph: len(fit.doubts) for graph, fit in fits.items() if not fit.misfit}
        if not doubts:
            raise FxvizError(
                f"{name} is not of this program: {fits[chosen or stages[0]].misfit}. "
                "Pass the dump of this very program."
            )
        least = min(doubts.values())
        best = [graph for graph, count in doubts.items() if count == least]
        graph = chosen or best[0]
        if graph not in best:
            elsewhere[repr(best[0].name)] = None
            continue
        rivals = ", ".join(repr(other.name) for other in best if other.path != graph.path)
        if rivals and not chosen:
            names = ", ".join(repr(each.name) for each in best)
            raise FxvizError(f"{name} fits several methods. Pass graph= one of {names}.")
        share = result.setdefault(graph, Share([], []))
        share.runs.append(run)
        if rivals and loads > 1:
            share.warnings.append(
                f"several methods were loaded, and the runs of {graph.name!r} cannot be told from "
                f"those of {rivals}. If both ran, their times are mixed: write one dump for each."
            )
        if least:
            share.warnings.append(
                f"it may not be of this program: {fits[graph].doubts[0]}. Either it is of another "
                f"model, or a pass changed the graph after {graph.name!r} was recorded."
            )
    if elsewhere and chosen and not result:
        raise FxvizError(
            f"{name} holds no run of {chosen.name!r}, only of {', '.join(elsewhere)}. "
            "Pass that as graph=, or leave graph= out."
        )
    if not result:
        raise FxvizError(
            f"{name} holds no run of a method. Execute the method before writing the dump, with a "
            "runtime that was built with event tracing."
        )
    return result


def _fit(run: Run, graph: Graph) -> Fit:
    if misfit := _misfit(run, graph):
        return Fit(misfit)
    shapes = _other_shapes(run, graph)
    if emitted(graph).is_complete:
        return Fit(shapes[0] if shapes and graph.snapshot else None, shapes)
    kernels = strangers(graph, run)
    if 2 * len(kernels) > len({t.instruction for t in run.timings if t.name in CALLS}):
        return Fit(kernels[0])
    return Fit(None, kernels + shapes)


def _misfit(run: Run, graph: Graph) -> str | None:
    """The first way in which their instructions disagree, if there is one."""
    instructions, complete = emitted(graph).instructions, emitted(graph).is_complete
    # An ETRecord does not list the delegates in a branch or a loop.
    hides_delegates = not complete and has_control_flow(graph)
    events = [(t.instruction, t.name, t.delegate_id) for t in run.timings]
    events += [(o.instruction, "", o.delegate_id) for o in run.outputs]
    seen = set()
    for index, name, delegate_id in events:
        kind = "delegate" if delegate_id is not None else CALLS.get(name)
        if kind is None and name and not name.startswith(NATIVE):
            continue
        must_be_listed = kind == "delegate" and not hides_delegates
        if not 0 <= index < len(instructions):
            if complete or index < 0 or must_be_listed:
                return f"it has instruction {index}, and the program has only {len(instructions)}"
            continue
        own = instructions[index]
        if name in CALLS:
            seen.add(index)
        if kind and kind != own.kind and (own.kind != "unknown" or must_be_listed):
            return f"its instruction {index} calls a {kind}, and the program's does not"
        kernel = name.removeprefix(NATIVE)
        if name.startswith(NATIVE) and own.name and op_name(kernel) != op_name(own.name):
            return f"its instruction {index} is {kernel}, and the program's is {own.name}"
    for index, own in enumerate(instructions if seen else ()):
        if own.kind == "other":  # It may be a jump, after which an instruction need not run.
            break
        if index not in seen and own.kind != "unknown":
            return f"it lacks instruction {index} of the program, {own.name or own.kind}"
    return None


def _other_shapes(run: Run, graph: Graph) -> list[str]:
    """The logged results whose shapes are not those of their nodes."""
    logged: dict[int, list[Logged]] = defaultdict(list)
    for output in run.outputs:
        if output.delegate_id is None:
            logged[output.instruction] += output.tensors
    found = []
    for index, own in enumerate(emitted(graph).instructions):
        if index not in logged or len(own.nodes) != 1 or not own.is_exact:
            continue
        node = graph.by_id[own.nodes[0]]
        expected = [value for value in node.outputs if value.kind == "tensor"]
        # A `.pte` says under "shape" that a node's sizes are only upper bounds.
        if not 0 < len(expected) <= len(logged[index]) or "shape" in node.meta:
            continue
        if not has_shape(last := logged[index][-1], expected[-1]):
            found.append(
                f"its instruction {index} made a tensor of shape {list(last.sizes)}, and "
                f"{node.id!r} makes {expected[-1]}"
            )
    return found


def has_shape(logged: Logged, value: Value) -> bool:
    """Whether a logged tensor could be this value. A symbolic size fits any."""
    shape = value.shape or ()
    sizes = zip(logged.sizes, shape, strict=False)
    return len(logged.sizes) == len(shape) and all(isinstance(b, str) or a == b for a, b in sizes)
