"""Tells whether a run is of a graph. A dump carries no fingerprint, so its events must agree."""

from __future__ import annotations

from ....schema.graph import Graph
from ..instructions import emitted
from .events import Run

CALLS = {"OPERATOR_CALL": "kernel", "DELEGATE_CALL": "delegate"}
_NATIVE = "native_call_"


def executed(run: Run) -> bool:
    """Whether it ran a method, and did not just load one."""
    timed = any(t.name in CALLS or t.delegate_id is not None for t in run.timings)
    return timed or bool(run.outputs)


def misfit(run: Run, graph: Graph) -> str | None:
    """The first way in which they disagree, if there is one."""
    instructions = emitted(graph).instructions
    # An ETRecord does not list instructions that have no debug handle, which may come last.
    complete = graph.kind == "pte" or graph.snapshot is not None
    events = [(t.instruction, t.name, t.delegate_id) for t in run.timings]
    events += [(o.instruction, "", o.delegate_id) for o in run.outputs]
    seen = set()
    for index, name, delegate_id in events:
        kind = "delegate" if delegate_id is not None else CALLS.get(name)
        if kind is None and name and not name.startswith(_NATIVE):
            continue
        if not 0 <= index < len(instructions):
            if complete or index < 0 or kind == "delegate":
                return f"it has instruction {index}, and the program has only {len(instructions)}"
            continue
        own = instructions[index]
        if name in CALLS:
            seen.add(index)
        if kind and kind != own.kind and (own.kind != "unknown" or kind == "delegate"):
            return f"its instruction {index} calls a {kind}, and the program's does not"
        kernel = name.removeprefix(_NATIVE)
        if name.startswith(_NATIVE) and own.name and _op(kernel) != _op(own.name):
            return f"its instruction {index} is {kernel}, and the program's is {own.name}"
    branches = any(node.subgraphs and not node.partition for node in graph.nodes)
    if seen and not branches and all(each.kind != "other" for each in instructions):
        for index, own in enumerate(instructions):
            if index not in seen and own.kind != "unknown":
                return f"it lacks instruction {index} of the program, {own.name or own.kind}"
    return None


def _op(kernel: str) -> str:
    return kernel.rpartition("::")[2].partition(".")[0]
