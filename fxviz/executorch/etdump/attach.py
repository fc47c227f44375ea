"""Implements `Document.add_etdump`: puts what a dump holds on the graphs that it fits."""

from __future__ import annotations

import math
import numbers
import os
from pathlib import Path
from typing import Any

from ...delegation.summary import summarise_delegation
from ...model.annotations import Annotations, annotate
from ...model.contents import Contents
from ...model.errors import FxvizError
from ...model.graph import Graph
from ...model.privacy import public
from ..instructions import emitted, is_emitted
from ..pte.file import newer_warning
from .events import DumpedRun, parse_etdump
from .fitting import GraphRuns, assign_runs, executed, instructions_run
from .times import times_of

_PREFIX = public("ETDump: ")


def emitted_stages(contents: Contents, which: Any, action: str) -> list[Graph]:
    """List the stages from after `to_executorch()`, latest first. Raise if there are none."""
    stages = [contents.find_graph(which)] if which is not None else contents.graphs[::-1]
    if found := [graph for graph in stages if is_emitted(graph)]:
        return found
    raise FxvizError(
        f"{action} needs a stage from after to_executorch(), and there is none. Load the "
        'ExecutorchProgramManager, or add it: rec.step("emitted", edge.to_executorch()).'
    )


def _read(path: Any, what: str) -> bytes:
    if isinstance(path, bytes | bytearray):
        return bytes(path)
    try:
        return Path(os.path.expanduser(path)).read_bytes()
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", None) or "it is not a path"
        raise FxvizError(
            f"The {what} {path} cannot be read: {cause}. A runtime that was built without event "
            "tracing writes none."
        ) from error


def add_etdump(contents: Contents, path: Any, buffer: Any, which: Any, per_ms: float) -> None:
    if not isinstance(per_ms, numbers.Real) or not 0 < per_ms < math.inf:
        raise FxvizError(f"ticks_per_ms is {per_ms!r}. Pass a positive number, such as 1e6.")
    chosen = None if which is None else emitted_stages(contents, which, "add_etdump()")[0]
    stages = emitted_stages(contents, None, "add_etdump()")
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else "The dump"
    unknown: set[str] = set()
    runs = parse_etdump(_read(path, "ETDump"), name, unknown)
    data = None if buffer is None else _read(buffer, "debug buffer")
    assigned = assign_runs(runs, stages, chosen, name)
    for share in assigned.values():
        share.warnings.extend(newer_warning(public("it"), unknown))
    attach(contents, runs, assigned, assigned, data, per_ms)


def attach(
    contents: Contents,
    runs: list[DumpedRun],
    timed: dict[Graph, GraphRuns],
    logged: dict[Graph, GraphRuns],
    buffer: bytes | None,
    per_ms: float,
    profiled: Any = None,
) -> None:
    """Add times and outputs. `profiled` holds the runs' inputs, where they are known."""
    loads = [run for run in runs if not executed(run)]
    findings, placed, inputs = [], {}, {}
    for graph, share in timed.items():
        instructions = instructions_run(graph, share.runs)
        findings.append((graph, times := times_of(graph, instructions, share.runs, loads, per_ms)))
        times.warnings += [_PREFIX + public(text) for text in dict.fromkeys(share.warnings)]
        has_outputs = any(run.outputs for run in logged[graph].runs)
        if buffer is None and has_outputs:
            times.warnings.append(
                _PREFIX
                + public(
                    "it logs outputs, whose values are in its debug buffer. Only times were "
                    "added. Pass debug_buffer= to see the outputs too."
                )
            )
        elif buffer is not None:
            from .outputs import EAGER, inputs_logged, outputs_of, place_outputs

            last = logged[graph].runs[-1]
            placed[graph] = place_outputs(graph, instructions, last, buffer, "The debug buffer")
            inputs[graph] = inputs_logged(graph, instructions, last, buffer)
            findings += [(graph, outputs_of(placed[graph])), (graph, Annotations(EAGER))]
            if not has_outputs:
                times.warnings.append(
                    _PREFIX
                    + public("it logs no outputs. Load the program with a debug_buffer_size.")
                )
    annotate(contents, findings)
    for graph, logs in placed.items():
        record = emitted(graph)
        record.logged, record.logged_inputs, record.profiled = logs, inputs[graph], profiled
    for graph in timed:
        summarise_delegation(graph)
    compare_outputs(contents)


def compare_outputs(contents: Contents) -> None:
    """Compare logged outputs with eager ones, for each graph that has them and a run's inputs."""
    for graph in contents.graphs:
        examples = contents.examples.get(graph.path)
        if examples and is_emitted(graph) and emitted(graph).logged:
            from .outputs import compare_with_eager

            args, kwargs = emitted(graph).profiled or examples[:2]
            annotate(contents, [(graph, compare_with_eager(graph, args, kwargs, examples[2]))])
