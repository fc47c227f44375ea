"""Implements `Document.profile`: runs a program in the host's runtime for an ETDump."""

from __future__ import annotations

import numbers
from typing import Any

from ..fx.nesting import cloned
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.finding import user_frame
from ..model.graph import Graph
from ..ops.backends import backend_name
from ..report import Name, Quantity, Report, Reported, Rows, counted
from ..verify.runner import Batch
from . import compat
from .blame import layout_text
from .etdump.attach import attach, emitted_stages
from .etdump.events import parse_etdump
from .etdump.fitting import assign_runs
from .host import Execution, execute
from .instructions import emitted
from .program import Program

_DUMP = "The runtime's dump"
_MOST_ROWS = 10


class Profile(Reported):
    """What `Document.profile` returns. It prints as a report.

    Attributes:
        total_ms: The time of all the method's instructions.
        slowest: Each kernel's or delegate call's Node with its time in ms, slowest first.
        verdict: The Verdict on the same inputs, which includes the runtime's results.
    """

    def __init__(self, graph: Graph, notes: list[str], verdict: Any) -> None:
        times = graph.overlays["time_ms"].values if "time_ms" in graph.overlays else {}
        ran = {id for each in emitted(graph).instructions for id in each.nodes if id in times}
        self.slowest = sorted(((graph[id], float(times[id])) for id in ran), key=lambda r: -r[1])
        self.total_ms = sum(ms for _, ms in self.slowest)
        self.verdict, self._name, self._notes = verdict, graph.name, notes

    def report(self) -> Report:
        rows = [
            (
                Name(node.id),
                backend_name(node.backend) if node.backend else Name(node.look.label),
                Quantity(ms, "ms"),
                Quantity(ms / (self.total_ms or 1), "share"),
            )
            for node, ms in self.slowest[:_MOST_ROWS]
        ]
        title = (
            f"{self._name!r} takes {Quantity(self.total_ms, 'ms')} on this host, "
            f"in {counted(len(self.slowest), 'instruction')}."
        )
        table = Rows(rows, ("node", "runs", "time", "share"))
        return Report(title, [*self._notes, table, *map(str.strip, repr(self.verdict).split("\n"))])


def profile(
    contents: Contents, batch: Batch, method: str | None, runs: int
) -> tuple[Graph, list[str]]:
    """Attach a run's times and outputs. Return the stage that ran, and notes on its inputs."""
    if not isinstance(runs, numbers.Integral):
        raise FxvizError(f"runs is {runs!r}. Pass a whole number, such as 10.")
    program = Program(graph := _stage(contents, method))
    if missing := [backend_name(b) for b in program.backends if not compat.has_backend(b)]:
        raise FxvizError(
            f"The host cannot run {' or '.join(missing)}. Run the program on a device, and pass "
            "its dump to add_etdump()."
        )
    inputs, runs = program.inputs(batch), max(runs, 1)
    notes = [layout_text(n, inputs[n], order) for n, order in program.other_layouts(inputs).items()]
    # Logging tensors slows each instruction, so times come from runs that log none. A loaded method
    # keeps its buffers, so one that writes to them is loaded again for each run.
    loads = [1] * runs if program.buffers else [runs]
    execution = execute(program.binary, program.method, inputs, loads, log_bytes=0)
    if execution.error:
        raise _refusal(program, execution, inputs, notes)
    logged = timed = [run for dump, _ in execution.dumps for run in parse_etdump(dump, _DUMP)]
    buffer = None
    # A loop would log more than the buffer holds.
    if not program.has_loop and not (execution := program.execute_logged(inputs)).error:
        dump, buffer = execution.dumps[0]
        logged = parse_etdump(dump, _DUMP)
    times, outputs = (assign_runs(each, [graph], graph, _DUMP) for each in (timed, logged))
    attach(contents, timed, times, outputs, buffer, 1e6, cloned(batch))
    return graph, notes


def _stage(contents: Contents, method: str | None) -> Graph:
    stages = emitted_stages(contents, None, "profile()")
    live = [graph for graph in stages if emitted(graph).manager]
    paths = list(dict.fromkeys(graph.path[0] for graph in live))
    method = method or (paths[0] if len(paths) == 1 else "forward")
    if graph := next((graph for graph in live if graph.path == (method,)), None):
        return graph
    raise FxvizError(
        f"profile() needs the live ExecutorchProgramManager, with a method {method!r}. "
        f"This document has {paths or 'only files'}."
    )


def _refusal(
    program: Program, execution: Execution, inputs: list[Any], notes: list[str]
) -> FxvizError:
    index = program.failing_instruction(execution, inputs)
    node = program.node_at(index)
    where = f" at {node.id!r}" if node else ""
    if frame := user_frame([node] if node else []):
        where += f", from {frame.file}:{frame.line},"
    text = f"{program.graph.name!r} failed in the ExecuTorch runtime{where} with "
    return FxvizError(" ".join([text + program.failure(execution, index), *notes]))
