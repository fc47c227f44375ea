"""Finds the one node of an ETRecord that each kernel ran, by the name that the dump gives it.

The record knows only a kernel's debug handle, which all the pieces of a decomposition share, and
does not list the kernels of a branch or a loop at all. Where the name does not settle it, a kernel
gets no node.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from ....ops.delegation import is_operator
from ....schema.graph import Graph
from ..instructions import Instruction, emitted, op_name
from .events import Run

NATIVE = "native_call_"
# Emitting adds these by itself, to write a buffer back, resize a view or drive a loop.
_ADDED = {"copy", "view", "sym_size", "et_copy_index"}
_UNLISTED = Instruction("unknown", "", ())


def has_control_flow(graph: Graph) -> bool:
    return any(node.subgraphs and not node.partition for node in graph.nodes)


def instructions_run(graph: Graph, runs: Sequence[Run]) -> dict[int, Instruction]:
    """By index, the graph's instructions, each with only the nodes that it is sure to have run."""
    result = dict(enumerate(emitted(graph).instructions))
    if emitted(graph).is_complete:
        return result
    names, unlisted = _kernel_names(runs), _unlisted(graph)
    alike: dict[tuple[tuple[str, ...], str], list[int]] = defaultdict(list)
    for index in sorted({*names, *result}):
        own = result.get(index, _UNLISTED)
        if own.kind != "delegate" and (index in names or len(own.nodes) > 1):
            alike[own.nodes, op_name(names.get(index, ""))].append(index)
    for (listed, op), indexes in alike.items():
        ids = _named(graph, listed, op) if listed else unlisted.get(op, [])
        # Pieces of one op run in order. Of the ops in branches, any may not have run.
        is_sure = len(ids) == len(indexes) and (bool(listed) or len(ids) == 1)
        for place, index in enumerate(indexes):
            result[index] = Instruction("kernel", op, (ids[place],) if is_sure else ())
    for index, id in _whole_branches(graph, names).items():
        result[index] = Instruction("kernel", op_name(names[index]), (id,))
    return result


def _whole_branches(graph: Graph, names: dict[int, str]) -> dict[int, str]:
    """Jumps set a branch's kernels apart. A stretch of them may spell out just one branch."""
    instructions, found = emitted(graph).instructions, dict[int, str]()
    bodies = [
        [node for node in body.nodes if is_operator(node) and op_name(node.look.label) != "view"]
        for caller in graph.walk()
        for body in caller.subgraphs
    ]
    free = [i for i in sorted(names) if i >= len(instructions) or instructions[i] == _UNLISTED]
    for _, stretch in groupby(enumerate(free), lambda pair: pair[1] - pair[0]):
        indexes = [index for _, index in stretch if op_name(names[index]) != "view"]
        ops = [op_name(names[index]) for index in indexes]
        # A delegate may have taken the rest of any body that has these ops.
        able = [body for body in bodies if set(ops) <= {op_name(n.look.label) for n in body}]
        if len(able) == 1 and ops == [op_name(node.look.label) for node in able[0]]:
            found.update(zip(indexes, (node.id for node in able[0]), strict=True))
    return found


def strangers(graph: Graph, run: Run) -> list[str]:
    """A sentence for each kernel of a run that no node of the record accounts for."""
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


def _kernel_names(runs: Sequence[Run]) -> dict[int, str]:
    timings = (timing for run in runs for timing in run.timings if timing.name.startswith(NATIVE))
    return {timing.instruction: timing.name.removeprefix(NATIVE) for timing in timings}


def _named(graph: Graph, ids: Sequence[str], op: str) -> list[str]:
    return [id for id in ids if op_name(graph.by_id[id].look.label) == op]


def _unlisted(graph: Graph) -> dict[str, list[str]]:
    """By op, the nodes that none of the record's instructions names."""
    listed = {id for each in emitted(graph).instructions for id in each.nodes}
    found: dict[str, list[str]] = {}
    for node in filter(is_operator, graph.walk()):
        if node.id not in listed:
            found.setdefault(op_name(node.look.label), []).append(node.id)
    return found
