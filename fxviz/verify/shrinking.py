"""Finds the smallest script that still shows a fault, for `Verdict.reproducer`.

The search starts from the ops of the blamed line, on their real inputs. It takes in their
neighbours until the fault shows, and then leaves out each op that the fault does not need. Every
candidate is a whole script that another process runs, so what is written has been seen to fail,
and a crash costs only that process.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import networkx
import torch

from ..files import check_writable
from ..fx.compat import COMPILER_MODULE, outside_modes
from ..fx.effects import plan
from ..fx.nesting import cloned
from ..fx.snapshot import snapshot_of
from ..matching.side import is_call
from ..model.errors import FxvizError
from ..model.frames import is_library
from ..model.graph import Graph, Node
from ..model.parts import CONVERSIONS, Frame
from ..model.request import Request
from ..readers.eager.capture import capture
from . import spelling
from .ends import EagerEnd
from .excerpt import excerpts
from .fault_script import RAISES, Build, Candidate, built_script, rewrite_script
from .pieces import Piece
from .reproducer import RealValues, script_path, sources_of, write_script
from .runner import Batch, Runner

# Each try may be a compile, so the search stops leaving out ops after this many.
_MOST_TRIES = 32
_BUILD = "def build(module, args):\n    return {}"
# How to build a module, where no end says so.
_EXPORTS = {
    "capture": _BUILD.format("torch.export.export(module, args).module()"),
    "decomposition": _BUILD.format(
        "torch.export.export(module, args).run_decompositions().module()"
    ),
}
_CAPTURE = _BUILD.format('torch.compile(module, backend="eager")')
_WORKER = f"""\
import os, runpy, sys
answers = os.fdopen(os.dup(1), "w", 1)
os.dup2(2, 1)
import torch
for path in sys.stdin:
    try:
        runpy.run_path(path.strip())
        answer = "agrees"
    except AssertionError as error:
        answer = "raises" if str(error) == {RAISES!r} else "differs"
        # The reference itself may assert, deep in torch.
        trace = error.__traceback__
        while trace.tb_next:
            trace = trace.tb_next
        if answer == "differs" and not trace.tb_frame.f_code.co_filename.endswith(
            (path.strip(), "_comparison.py")
        ):
            answer = "broken"
    except Exception:
        answer = "broken"
    if {COMPILER_MODULE!r} in sys.modules:
        torch.compiler.reset()
    print(answer, file=answers)
"""


class Fault(NamedTuple):
    """What a verdict knows of its first fault."""

    step: str | None
    node: Node | None
    source: Frame | None
    # Whether the program raised or crashed. Otherwise its results differ.
    fails: bool
    # The eager model, and how it was built. Either is None if it is not known.
    model: Any
    build: Build | None
    batch: Batch
    # The inputs of the blamed stage. One that was not run on the batch has its own, recorded ones.
    stage_batch: Batch


def fault_of(
    runners: Sequence[Runner[Any]], step: str | None, node: Node | None, source: Frame | None
) -> Fault:
    """Describe the first runner that differs or fails."""
    wrong = next((each for each in runners if each.record.is_bad and each.batch), None)
    if wrong is None or wrong.batch is None or wrong.record.verdict is None:
        raise FxvizError("This verdict found no fault, so there is nothing to reproduce.")
    model = next((each.function for each in runners if isinstance(each, EagerEnd)), None)
    ends = (each.rebuild_source() for each in runners if hasattr(each, "rebuild_source"))
    graph, verdict = wrong.record.graph, wrong.record.verdict
    is_exported = graph is not None and graph.kind == "exported_program"
    code = _EXPORTS.get(step or "") if is_exported else None
    code = next(filter(None, ends), None) or code or (_CAPTURE if step == "capture" else None)
    build = Build(code, "gradient" in verdict.text) if code else None
    was_run = any(each.record.graph is graph and not each.record.is_end for each in runners)
    batches = wrong.batch, wrong.batch if was_run else ((), {})
    return Fault(step, node, source, verdict.state == "failed", model, build, *batches)


def write_reproducer(fault: Fault, path: Any) -> None:
    script_path(path, "reproducer")
    sources = [*(sources_of(fault.node.graph) if fault.node else ())]
    sources += [fault.source.file] if fault.source else []
    check_writable(path, sources)
    ways = [_from_ops, _from_rewrite, _from_python]
    made_by = fault.node.graph.root.made_by if fault.node else None
    if fault.step == "pass" and made_by and made_by.where and not is_library(made_by.where):
        ways = [_from_rewrite]  # A new process does not have the user's pass.
    elif fault.step == "capture":
        ways = [_from_python, _from_ops]
    elif fault.step == "quantization":
        ways = [_from_rewrite]
    with outside_modes(), _Worker(fault.fails) as worker:
        found = next(filter(None, (way(fault, worker) for way in ways)), None)
    if found is None:
        raise FxvizError(
            "No script shows this fault in a new process, so none was written. It may need "
            "something that only this process has, such as a hook, a custom op, a patch or a "
            "setting. Graph.extract writes the blamed ops alone."
        )
    write_script(path, found.text(found.text() in worker.crashed), found.saved, sources)


class _Worker(contextlib.ExitStack):
    """A process that runs candidates one after another, so that torch is imported once."""

    def __init__(self, fails: bool) -> None:
        super().__init__()
        self._wanted = ("raises", "crashes") if fails else ("differs",)
        self._folder = self.enter_context(tempfile.TemporaryDirectory(prefix="fxviz-"))
        self._process: subprocess.Popen[str] | None = None
        self.tries = 0
        self.crashed: set[str] = set()

    def shows(self, candidate: Candidate) -> bool:
        self.tries += 1
        path = Path(self._folder, f"try{self.tries}.py")
        write_script(path, candidate.text(), candidate.saved)
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        print(path.name, file=process.stdin, flush=True)
        answer = process.stdout.readline().strip() or "crashes"
        path.with_suffix(".pt").unlink(missing_ok=True)
        if answer == "crashes":
            self._process = None
            self.crashed.add(candidate.text())
        return answer in self._wanted

    def _start(self) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [sys.executable, "-c", _WORKER],
            cwd=self._folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.enter_context(open(os.devnull, "wb")),  # noqa: SIM115
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process


def _from_python(fault: Fault, worker: _Worker) -> Candidate | None:
    if fault.model is None or not fault.build or not fault.source:
        return None
    return next(
        filter(worker.shows, excerpts(fault.model, fault.batch, fault.source, fault.build)), None
    )


def _from_ops(fault: Fault, worker: _Worker) -> Candidate | None:
    """Shrink the ops that the eager model runs, which no tracer or decomposition has touched."""
    if fault.model is None or not (build := fault.build):
        return None
    args, kwargs = cloned(fault.batch)
    graph = capture(fault.model, Request(args, kwargs, capture="run"))
    real, ops = RealValues(fault.batch), _repeatable(graph)

    def write(ids: Sequence[str], is_random: bool = False) -> Candidate:
        return built_script(_piece(graph, ids), real, build, is_random)

    def shows(ids: Sequence[str], is_random: bool = False) -> bool:
        with contextlib.suppress(FxvizError):
            return worker.shows(write(ids, is_random))
        return False

    found = _shrink(graph, ops, _starts(ops, fault), shows)
    # Random inputs need no second file, and give away none of the user's data.
    return write(found, shows(found, is_random=True)) if found else None


def _from_rewrite(fault: Fault, worker: _Worker) -> Candidate | None:
    """Shrink the blamed stage's own ops, beside those that they replaced."""
    if not fault.node or not (graph := fault.node.graph.root).incoming:
        return None
    real = RealValues(fault.stage_batch)

    def write(ids: Sequence[str]) -> Candidate:
        return rewrite_script(*_sides(graph, ids), real, fault.step == "quantization")

    def shows(ids: Sequence[str]) -> bool:
        with contextlib.suppress(FxvizError):
            return worker.shows(write(ids))
        return False

    ops = [node for node in graph.walk() if _is_op(node) and node.graph is fault.node.graph]
    found = _shrink(fault.node.graph, ops, [[fault.node.id]], shows)
    return write(found) if found else None


def _is_op(node: Node) -> bool:
    is_glue = node.look.form in ("pick", "check", "scratch") or node.look.label == "after_write"
    return is_call(node) and not is_glue


def _repeatable(graph: Graph) -> list[Node]:
    """List the ops that a script can call, and that draw no random numbers."""
    plans, calls, found = plan(graph), snapshot_of(graph).calls, []
    for node in filter(_is_op, graph.nodes):
        may_draw = torch.Tag.nondeterministic_seeded in getattr(calls[node.id].target, "tags", ())
        if spelling.is_built_in(node) and not (may_draw and plans[node.id][0].key is None):
            found.append(node)
    return found


def _starts(ops: Sequence[Node], fault: Fault) -> list[list[str]]:
    """Give the eager op that is most like the blamed node, and then all those of its line."""
    node, source = fault.node, fault.source
    line = (source.file, source.line) if source else None
    near = [op for op in ops if any((f.file, f.line) == line for f in op.source)] or list(ops)
    near = [op for op in near if node and op.module == node.module] or near
    alike = [op.id for op in near if node and op.look.label == node.look.label]
    return [alike[:1], [op.id for op in near]]


def _piece(graph: Graph, ids: Sequence[str]) -> Piece:
    """Take some ops, with the nodes that pick their results apart."""
    users = (graph[user] for id in ids for user in graph[id].users)
    return Piece(graph, [*ids, *(user.id for user in users if user.look.form == "pick")])


def _sides(graph: Graph, ids: Sequence[str]) -> tuple[Piece, Piece]:
    """Pair some ops with those before the rewrite. Each side takes in the ops that only it has."""
    change = graph.incoming
    assert change is not None
    new = [each for id in ids for each in change.by_after[id].after]
    for id in new:  # A value that is rounded is compared once it is a float again.
        rounding = (each for each in graph[id].users if graph[each].look.form in CONVERSIONS)
        new += [each for each in rounding if each not in new]
    after = _widened(_piece(graph, new), lambda id: not change.by_after[id].before)
    old = [id for node in after.calls for id in change.by_after[node.id].before]
    before = _widened(_piece(change.before, old), lambda id: not change.by_before[id].after)
    unpaired = (n for n in after.results if not change.by_after[n.id].before)
    if not before.calls or any(node.look.form not in (*CONVERSIONS, "pick") for node in unpaired):
        raise FxvizError("A result has no counterpart before the rewrite.")
    return before, after


def _widened(piece: Piece, is_alone: Callable[[str], bool]) -> Piece:
    while more := [node.id for node in piece.inputs if is_call(node) and is_alone(node.id)]:
        piece = _piece(piece.graph, [*piece.own, *more])
    return piece


def _shrink(
    graph: Graph,
    ops: Sequence[Node],
    starts: Sequence[Sequence[str]],
    shows: Callable[[Sequence[str]], bool],
) -> list[str] | None:
    """Grow a set of ops until it shows the fault, and then make it as small as possible."""
    tried: dict[frozenset[str], bool] = {frozenset(): False}

    def test(ids: Sequence[str]) -> bool:
        if frozenset(ids) not in tried:
            tried[frozenset(ids)] = shows(ids)
        return tried[frozenset(ids)]

    distances = _distances(graph, ops, starts[-1])
    kept = next(filter(test, itertools.chain(starts, _rings(ops, distances))), None)
    if kept is None:
        return None
    # The furthest ops go first, in ever smaller groups.
    kept = sorted(kept, key=lambda id: -distances.get(id, len(graph.by_id)))
    size = len(kept) // 2
    while size:
        for group in [kept[i : i + size] for i in range(0, len(kept), size)]:
            rest = [id for id in kept if id not in group]
            if len(tried) <= _MOST_TRIES and test(rest):
                kept = rest
        size = min(size, len(kept)) // 2
    return kept


def _distances(graph: Graph, ops: Sequence[Node], start: Sequence[str]) -> dict[str, float]:
    """Count the ops from `start` to each node. Two ops that read one value are neighbours."""
    links: networkx.Graph[str] = networkx.Graph()
    links.add_nodes_from(start)
    counted = {op.id for op in ops}
    for node in graph.nodes[:-1]:
        for _, ref in node.refs:
            links.add_edge(ref.node, node.id, weight=len(counted & {ref.node, node.id}) / 2)
    return dict(networkx.multi_source_dijkstra_path_length(links, set(start))) if start else {}


def _rings(ops: Sequence[Node], distances: dict[str, float]) -> Iterator[list[str]]:
    for reach in (1, 2, 4, 16):
        yield [op.id for op in ops if distances.get(op.id, reach + 1) <= reach]
    yield [op.id for op in ops]
