"""Works out which graph each run in an ETDump belongs to, and which node each kernel ran.

A dump names neither. A *mismatch* proves that a run is not of a graph. A *doubt* is a disagreement
that a pass could also explain, since an ETRecord's graph is from before the last passes.

An ETRecord knows only a kernel's debug handle, which all the ops of a decomposition share. It does
not list the kernels of a branch or a loop. If a kernel's name does not identify one node, it gets
none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from ...model.errors import FxvizError
from ...model.graph import Graph
from ...model.parts import Value
from ...ops.backends import is_operator
from ..instructions import UNLISTED, Instruction, emitted, op_name
from .events import DumpedRun, Logged

NATIVE = "native_call_"
# The emitter adds these kernels itself, to write a buffer back, resize a view or drive a loop.
_ADDED = {"copy", "view", "sym_size", "et_copy_index"}


def has_control_flow(graph: Graph) -> bool:
    return any(node.subgraphs and not node.partition for node in graph.nodes)


def instructions_run(graph: Graph, runs: Sequence[DumpedRun]) -> dict[int, Instruction]:
    """Map each instruction's index to the instruction, keeping only nodes that it surely ran."""
    result = dict(enumerate(emitted(graph).instructions))
    if emitted(graph).is_complete:
        return result
    names, unlisted = _kernel_names(runs), _unlisted(graph)
    alike: dict[tuple[tuple[str, ...], str], list[int]] = defaultdict(list)
    for index in sorted({*names, *result}):
        own = result.get(index, UNLISTED)
        if own.kind != "delegate" and (index in names or len(own.nodes) > 1):
            alike[own.nodes, op_name(names.get(index, ""))].append(index)
    for (listed, op), indexes in alike.items():
        ids = _named(graph, listed, op) if listed else unlisted.get(op, [])
        # The ops of one decomposition run in order. An op in a branch may not have run at all.
        is_sure = len(ids) == len(indexes) and (bool(listed) or len(ids) == 1)
        for place, index in enumerate(indexes):
            result[index] = Instruction("kernel", op, (ids[place],) if is_sure else ())
    for index, id in _match_branches(graph, names).items():
        result[index] = Instruction("kernel", op_name(names[index]), (id,))
    return result


def _match_branches(graph: Graph, names: dict[int, str]) -> dict[int, str]:
    """Map instruction indexes to node ids where consecutive kernels match exactly one branch."""
    instructions, found = emitted(graph).instructions, dict[int, str]()
    bodies = [
        [node for node in body.nodes if is_operator(node) and op_name(node.look.label) != "view"]
        for caller in graph.walk()
        for body in caller.subgraphs
    ]
    free = [i for i in sorted(names) if i >= len(instructions) or instructions[i] == UNLISTED]
    for _, stretch in groupby(enumerate(free), lambda pair: pair[1] - pair[0]):
        indexes = [index for _, index in stretch if op_name(names[index]) != "view"]
        ops = [op_name(names[index]) for index in indexes]
        # A delegate may have taken the rest of any body that has these ops.
        candidates = [body for body in bodies if set(ops) <= {op_name(n.look.label) for n in body}]
        if len(candidates) == 1 and ops == [op_name(node.look.label) for node in candidates[0]]:
            found.update(zip(indexes, (node.id for node in candidates[0]), strict=True))
    return found


def unmatched_kernels(graph: Graph, run: DumpedRun) -> list[str]:
    """Describe each kernel of a run that matches no node of the ETRecord."""
    instructions, unlisted, found = emitted(graph).instructions, _unlisted(graph), []
    has_loops = any(n.subgraphs and not n.partition and n.look.label != "cond" for n in graph.nodes)
    for index, kernel in _kernel_names([run]).items():
        op = op_name(kernel)
        listed = instructions[index].nodes if index < len(instructions) else ()
        if op in _ADDED or (_named(graph, listed, op) if listed else op in unlisted or has_loops):
            continue
        labels = ", ".join(dict.fromkeys(graph.by_id[id].look.label for id in listed))
        found.append(f"its instruction {index} is {kernel}, and the record has {labels or 'none'}")
    return found


def _kernel_names(runs: Sequence[DumpedRun]) -> dict[int, str]:
    timings = (timing for run in runs for timing in run.timings if timing.name.startswith(NATIVE))
    return {timing.instruction: timing.name.removeprefix(NATIVE) for timing in timings}


def _named(graph: Graph, ids: Sequence[str], op: str) -> list[str]:
    return [id for id in ids if op_name(graph.by_id[id].look.label) == op]


def _unlisted(graph: Graph) -> dict[str, list[str]]:
    """Map each op name to the nodes that no instruction of the ETRecord lists."""
    listed = {id for each in emitted(graph).instructions for id in each.nodes}
    found: dict[str, list[str]] = {}
    for node in filter(is_operator, graph.walk()):
        if node.id not in listed:
            found.setdefault(op_name(node.look.label), []).append(node.id)
    return found


CALLS = {"OPERATOR_CALL": "kernel", "DELEGATE_CALL": "delegate"}


class Fit(NamedTuple):
    mismatch: str | None
    doubts: Sequence[str] = ()


class GraphRuns(NamedTuple):
    """The runs in a dump that belong to one graph, and the warnings about them."""

    runs: list[DumpedRun]
    warnings: list[str]


def executed(run: DumpedRun) -> bool:
    """Whether a run executed a method, and did not only load one."""
    timed = any(t.name in CALLS or t.delegate_id is not None for t in run.timings)
    return timed or bool(run.outputs)


def assign_runs(
    runs: list[DumpedRun], stages: list[Graph], chosen: Graph | None, name: str
) -> dict[Graph, GraphRuns]:
    """Assign each run to the stage that it fits best. With `chosen`, drop other stages' runs."""
    result: dict[Graph, GraphRuns] = {}
    elsewhere: dict[str, None] = {}
    loads = sum(t.name == "Method::init" for run in runs for t in run.timings)
    for run in filter(executed, runs):
        fits = {graph: _fit(run, graph) for graph in stages}
        doubts = {graph: len(fit.doubts) for graph, fit in fits.items() if not fit.mismatch}
        if not doubts:
            raise FxvizError(
                f"{name} is not of this program: {fits[chosen or stages[0]].mismatch}. "
                "Pass a dump that this program wrote."
            )
        least = min(doubts.values())
        best = [graph for graph, count in doubts.items() if count == least]
        graph = chosen or best[0]
        if graph not in best:
            elsewhere[repr(best[0].name)] = None
            continue
        others = ", ".join(repr(other.name) for other in best if other.path != graph.path)
        if others and not chosen:
            names = ", ".join(repr(each.name) for each in best)
            raise FxvizError(f"{name} fits several methods. Pass graph= one of {names}.")
        share = result.setdefault(graph, GraphRuns([], []))
        share.runs.append(run)
        if others and loads > 1:
            share.warnings.append(
                f"several methods were loaded, and the runs of {graph.name!r} cannot be told from "
                f"those of {others}. If both ran, their times are mixed: write one dump for each."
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


def _fit(run: DumpedRun, graph: Graph) -> Fit:
    if mismatch := _mismatch(run, graph):
        return Fit(mismatch)
    shapes = _shape_mismatches(run, graph)
    if emitted(graph).is_complete:
        return Fit(shapes[0] if shapes and graph.snapshot else None, shapes)
    kernels = unmatched_kernels(graph, run)
    if 2 * len(kernels) > len({t.instruction for t in run.timings if t.name in CALLS}):
        return Fit(kernels[0])
    return Fit(None, kernels + shapes)


def _mismatch(run: DumpedRun, graph: Graph) -> str | None:
    """Describe the first disagreement between a run's instructions and a graph's, if any."""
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


def _shape_mismatches(run: DumpedRun, graph: Graph) -> list[str]:
    """Describe each logged result whose shape differs from its node's."""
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
        # In a `.pte` graph, meta["shape"] marks a node whose sizes are only upper bounds.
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
