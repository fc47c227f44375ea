"""Implements `Document.add_etdump`, and `Document.profile`, which runs the program for a dump."""

from __future__ import annotations

import math
import numbers
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...delegation.summary import summarise_delegation
from ...model.annotations import Annotations, annotate
from ...model.contents import Contents
from ...model.errors import FxvizError, one_line
from ...model.graph import Graph
from ...model.privacy import public
from ..compat import importing
from ..instructions import emitted, is_emitted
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
    runs = parse_etdump(_read(path, "ETDump"), name)
    data = None if buffer is None else _read(buffer, "debug buffer")
    assigned = assign_runs(runs, stages, chosen, name)
    _attach(contents, runs, assigned, assigned, data, per_ms)


def _attach(
    contents: Contents,
    runs: list[DumpedRun],
    timed: dict[Graph, GraphRuns],
    logged: dict[Graph, GraphRuns],
    buffer: bytes | None,
    per_ms: float,
) -> None:
    loads = [run for run in runs if not executed(run)]
    findings, placed = [], {}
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
            from .outputs import EAGER, outputs_of, place_outputs

            last = logged[graph].runs[-1]
            placed[graph] = place_outputs(graph, instructions, last, buffer, "The debug buffer")
            findings += [(graph, outputs_of(placed[graph])), (graph, Annotations(EAGER))]
            if not has_outputs:
                times.warnings.append(
                    _PREFIX
                    + public("it logs no outputs. Load the program with a debug_buffer_size.")
                )
    annotate(contents, findings)
    for graph in timed:
        emitted(graph).logged = placed.get(graph, emitted(graph).logged)
        summarise_delegation(graph)
    compare_outputs(contents)


def compare_outputs(contents: Contents) -> None:
    """Compare logged outputs with eager ones, for each graph that has them and a run's inputs."""
    for graph in contents.graphs:
        examples = contents.examples.get(graph.path)
        if examples and is_emitted(graph) and emitted(graph).logged:
            from .outputs import compare_with_eager

            annotate(contents, [(graph, compare_with_eager(graph, *examples))])


def profile(
    contents: Contents,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    method: str | None,
    runs: int,
) -> None:
    if not isinstance(runs, numbers.Integral):
        raise FxvizError(f"runs is {runs!r}. Pass a whole number, such as 10.")
    stages = emitted_stages(contents, None, "profile()")
    live = [graph for graph in stages if emitted(graph).manager]
    paths = list(dict.fromkeys(graph.path[0] for graph in live))
    method = method or (paths[0] if len(paths) == 1 else "forward")
    graph = next((graph for graph in live if graph.path == (method,)), None)
    if graph is None:
        raise FxvizError(
            f"profile() needs the live ExecutorchProgramManager, with a method {method!r}. "
            f"This document has {paths or 'only files'}."
        )
    from ...fx.snapshot import snapshot_of

    inputs = list(snapshot_of(graph).levels[""].signature.bind(args, kwargs).values())
    # Logging tensors slows each instruction, so times come from runs that log none. A loaded method
    # keeps its mutated buffers, so a stateful one is reloaded for each run.
    has_state = snapshot_of(graph).levels[""].program.graph_signature.buffers_to_mutate
    loads = [1] * max(runs, 1) if has_state else [max(runs, 1)]
    timed = [run for count in loads for run in _execute(graph, inputs, count, 0)[0]]
    loops = any(
        body.kind == "subgraph"
        for n in graph.nodes
        for body in n.subgraphs
        if n.look.label != "cond"
    )
    logged, buffer = (timed, None) if loops else _execute(graph, inputs, 1, _buffer_size(graph))
    assigned = [assign_runs(each, [graph], graph, "The runtime's dump") for each in (timed, logged)]
    _attach(contents, timed, assigned[0], assigned[1], buffer, 1e6)


def _buffer_size(graph: Graph) -> int:
    """Choose a debug buffer size with room for every node's inputs and outputs.

    The runtime aborts the process if the buffer is too small.
    """
    from ...fx.snapshot import snapshot_of
    from ...fx.values import leaves

    def size(id: str) -> int:
        specs = leaves(snapshot_of(graph).calls[id].meta.get("spec"))
        return sum(spec.nbytes() + 128 for spec in specs if hasattr(spec, "nbytes"))

    return 2**20 + sum(
        2 * size(n.id) + sum(size(ref.node) for _, ref in n.refs) for n in graph.walk()
    )


def _execute(
    graph: Graph, inputs: list[Any], runs: int, size: int
) -> tuple[list[DumpedRun], bytes]:
    from ...fx.nesting import cloned

    with importing("Profiling"):
        from executorch.runtime import Runtime

    with tempfile.TemporaryDirectory() as folder:
        dump, buffer = Path(folder, "dump"), Path(folder, "buffer")
        try:
            program = Runtime.get().load_program(
                emitted(graph).manager.buffer, enable_etdump=True, debug_buffer_size=size
            )
            method = program.load_method(graph.path[0])
            for _ in range(runs):
                method.execute(cloned(inputs))
            program.write_etdump_result_to_file(str(dump), str(buffer))
        except Exception as error:
            raise FxvizError(
                f"The ExecuTorch runtime could not run {graph.name!r}: {one_line(error)} Check the "
                "inputs, and that the host's runtime has each backend and kernel that it uses."
            ) from error
        data = dump.read_bytes() if dump.exists() else b""
        return parse_etdump(
            data, "The runtime's dump"
        ), buffer.read_bytes() if buffer.exists() else b""
