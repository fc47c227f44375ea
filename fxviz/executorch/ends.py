"""The ends of a check that ExecuTorch has: the host's runtime, and a device's ETDump.

Each is a `verify.ends.End`. `ends_after` finds those of a Document, and `program_in` and
`method_for` the one that `fxviz.check` was given.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ..fx.interpreter import RunOutput, runnable
from ..matching.side import Side
from ..model.errors import FxvizError, one_line
from ..model.finding import user_frame
from ..model.graph import Graph, Node
from ..model.parts import Frame
from ..model.privacy import public
from ..ops.backends import backend_name, is_operator
from ..ops.formulas import static_shape
from ..verify.blame import evidence
from ..verify.distance import Sample
from ..verify.ends import End
from ..verify.lossy import is_within_noise
from ..verify.results import OutputComparison
from ..verify.run import NO_BACKEND
from ..verify.runner import Batch, Blame, Failure, Run, Skipped
from ..verify.tolerance import is_close
from . import compat
from .blame import (
    Cause,
    Search,
    kernel_cause,
    readers_of,
    replay,
    unrounded,
    wrong_layout,
    wrong_node,
)
from .etdump.outputs import logged_on_live_stage
from .instructions import Edge, emitted, is_emitted
from .lowering_again import (
    emitted_from,
    instruction_names,
    lowered_like,
    matching_instructions,
    node_in_edge,
    node_in_file,
)
from .program import Misfit, Program
from .pte.xnnpack import XNNPACK

_STALE = public(
    "A second lowering of the model is right, so the file was made from other weights, or by "
    "other code."
)
_BUILD = """def build(module, args):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    program = torch.export.export(module, tuple(args))
    data = to_edge_transform_and_lower(program, partitioner=[{partitioner}]).to_executorch().buffer

    def run(*inputs):
        loaded = Runtime.get().load_program(data)
        results = loaded.load_method("forward").execute(inputs)
        # Inputs that the program writes to come before its results.
        return results[len(results) - program.call_spec.out_spec.num_leaves :]

    return run
"""


class _LoggingEnd(End):
    """An end whose results can be computed again with some values changed, and judged again."""

    def __init__(self, name: str, graph: Graph) -> None:
        super().__init__(name, lambda: None, graph)
        self.graph = graph
        self.current: Batch = ((), {})

    def accepts(self, output: RunOutput) -> bool:
        run = Run()
        run.output, run.batch = output, self.current
        return self._judged is not None and self.agrees(run)

    def loses_precision(self, run: Run, expected: Run) -> bool:
        """Beside a quantised reference, allow only as much error as its own rounding makes."""
        if not super().loses_precision(run, expected):
            return False
        smooth = unrounded(self.graph, run.batch) if self.graph.snapshot else None
        if not (smooth and run.output and expected.output):
            return True
        values = (
            [x for _, x in each.results if torch.is_tensor(x)]
            for each in (run.output, smooth, expected.output)
        )
        return all(
            not theirs.is_floating_point()
            or is_close(mine, theirs)
            or _is_noise(mine, near, theirs)
            for mine, near, theirs in zip(*values, strict=False)
        )

    def give_up(self, why: str) -> Skipped:
        """Skip this end without making the verdict wrong."""
        self.record.is_excused = True
        return Skipped(why)

    def blamed(self, cause: Cause, node: Node | None) -> Blame:
        pair = cause.values if cause.values and all(map(torch.is_tensor, cause.values)) else None
        blocks = evidence(*pair) if pair else []
        source = _line_of(cause.node) if cause.node else None
        return Blame(node.id if node else None, cause.text, blocks, cause.step, source)


class RuntimeEnd(_LoggingEnd):
    """A method in the host's runtime. `graph` is of an edge program, an emitted one or a `.pte`.

    Unless it `must_run`, a program that the host cannot run is only noted. `place` checks a
    program against the model, to place a fault that the second lowering's graph has too.
    """

    def __init__(
        self,
        graph: Graph,
        must_run: bool,
        weights: Sequence[Path] = (),
        place: Callable[[Any, Batch], Any] | None = None,
    ) -> None:
        super().__init__("the ExecuTorch runtime", graph)
        self.must_run, self.place = must_run, place
        self.program = Program(graph, weights) if is_emitted(graph) else None

    def _skip(self, why: str) -> Skipped:
        return Skipped(why) if self.must_run else self.give_up(why)

    def run(self, batch: Batch, expected: Run | None) -> Run:
        run = Run()
        run.batch = self.current = batch
        self._need_backends()
        try:
            self.program = program = self.program or emitted_from(self.graph)
        except Exception as error:
            if not self.must_run:
                raise self.give_up(public("It cannot be emitted: ") + one_line(error)) from None
            run.failure, run.error = Failure.at(_named_in(error, self.graph), error), error
            return run
        try:
            inputs = program.inputs(batch)
            execution = program.execute(inputs)
        except Misfit as misfit:
            if self.must_run:
                raise
            raise self.give_up(str(misfit)) from None
        self.state = expected.output.state if expected and expected.output else {}
        if execution.error:
            self.index = program.failing_instruction(execution, inputs)
            run.failure = Failure(None, program.failure(execution, self.index))
        else:
            run.output = program.output(execution.results, inputs, batch, self.state)
        return run

    def _need_backends(self) -> None:
        backends = dict.fromkeys(node.backend for node in self.graph.walk() if node.backend)
        try:
            missing = [backend_name(each) for each in backends if not compat.has_backend(each)]
        except FxvizError as error:
            raise self._skip(str(error)) from None
        if missing:
            raise self._skip(public(f"The host cannot run {' or '.join(missing)}."))

    def finish(self) -> None:
        self.state = {}
        stage = None if self.record.is_skipped else self.parent
        while stage:
            stage.record.unchecked.pop(NO_BACKEND, None)
            stage = stage.parent
        super().finish()

    def blame(self, run: Run, comparison: OutputComparison | None, is_first: bool) -> Blame:
        program, batch = self.program, run.batch
        if program is None:
            return Blame(run.failure.node if run.failure else None, step="load")
        if not is_first and not run.failure:
            return Blame()
        inputs = program.inputs(batch)

        def agrees_on(others: list[Any]) -> bool:
            found = program.execute(others)
            return not found.error and self.accepts(
                program.output(found.results, inputs, batch, self.state)
            )

        if cause := wrong_layout(program, inputs, agrees_on):
            return self.blamed(cause, self._shown(cause.node))
        live = program if program.graph.snapshot else lowered_like(program, self._model(), batch)
        if run.failure:
            return self._blame_refusal(program, live, batch)
        found = live and self._blame_numbers(program, live, batch)
        return found or self._blame_result(run, program, comparison)

    def _model(self) -> Any:
        if isinstance(self.reference, End):
            return self.reference.function
        stage = self.reference.record.graph if self.reference else None
        assert stage is not None
        return runnable(stage).to_fx(stage)

    def _blame_numbers(self, program: Program, live: Program, batch: Batch) -> Blame | None:
        is_stale = live is not program and self._is_right(live, batch)
        if live is not program and (found := self._blame_graph(live, batch)):
            return found
        if instruction_names(live) != instruction_names(program):
            if is_stale:
                return None
            program = live  # The file was made with other options, and goes wrong without them too.
        if not (cause := Search(program, live, batch, self.accepts).cause()):
            return None
        cause = cause._replace(text=cause.text + public(" ") + _STALE) if is_stale else cause
        return self.blamed(cause, self._shown(cause.node, live))

    def _blame_result(
        self, run: Run, program: Program, comparison: OutputComparison | None
    ) -> Blame:
        """Where no instruction was found wrong, blame what makes the worst result."""
        values = comparison.faults_by_size[0].values if comparison else None
        calls = [node for node in program.graph.nodes if node.partition == node.id]
        node = calls[0] if len(program.steps) == len(calls) == 1 else program.graph.nodes[-1]
        own = replay(program.graph, run.batch, {}).output if program.graph.snapshot else None
        if own and run.output and values:
            pairs = zip(own.results, run.output.results, strict=False)
            maker = next((id for (id, _), (_, x) in pairs if x is values[0]), None)
            node = program.graph[Side(program.graph).maker(maker)] if maker else node
        is_delegate = node.backend or (calls and node.op == "output")
        cause = Cause(node, "delegate" if is_delegate else "kernel", "", values)
        return self.blamed(cause, self._shown(node))

    def _blame_refusal(self, program: Program, live: Program | None, batch: Batch) -> Blame:
        own, index = program.node_at(self.index), None
        if live and self.index is not None:
            index = matching_instructions(program, live).get(self.index)
        if not live or not (node := live.node_at(index)):
            return self.blamed(Cause(None, "load"), self._shown(own))
        cause = Cause(node, "load")
        if node.partition and instruction_names(live) == instruction_names(program):
            cause = Search(program, live, batch, self.accepts).inside(node, {})
        return self.blamed(cause, self._shown(cause.node, live) or own)

    def _is_right(self, live: Program, batch: Batch) -> bool:
        found = live.execute(inputs := live.inputs(batch))
        return not found.error and self.accepts(
            live.output(found.results, inputs, batch, self.state)
        )

    def _blame_graph(self, live: Program, batch: Batch) -> Blame | None:
        """Place a fault that the second lowering has before any kernel runs."""
        output = replay(live.graph, batch, {}).output
        if not self.place or (output and self.accepts(output)):
            return None
        verdict = self.place(live.manager, batch)
        texts = [ruling.text for _, ruling in verdict.rulings if ruling.state == "differs"]
        if not texts:
            return None
        text = public("A second lowering goes wrong before it reaches the runtime. ") + texts[0]
        return Blame(self.graph.nodes[-1].id, text, (), verdict.step, verdict.source)

    def _shown(self, node: Node | None, live: Program | None = None) -> Node | None:
        """Find the node of this end's stage that stands for one of a live program."""
        if node is None or node.graph.root is self.graph:
            return node
        if self.graph.snapshot or not (live and self.program):
            return node_in_edge(node, self.graph)
        return node_in_file(node, live, self.program)

    def rebuild_source(self) -> str:
        backends = set(self.program.backends) if self.program else set()
        if backends - {XNNPACK}:
            return ""
        # A kernel's fault would go unseen if XNNPACK took the op.
        blamed = self.graph.by_id.get(self.record.blame.node or "")
        is_delegated = backends and not (blamed and blamed.status == "fallback")
        return _BUILD.format(partitioner="XnnpackPartitioner()" if is_delegated else "")


class DumpEnd(_LoggingEnd):
    """The values that a run elsewhere logged. The graph computes those that it did not log."""

    def __init__(self, graph: Graph) -> None:
        super().__init__("the ETDump", graph)

    def run(self, batch: Batch, expected: Run | None) -> Run:
        self.current = batch
        for stage, ids in logged_on_live_stage(self.graph):
            self.stage, self.ids = stage, ids
            self.logged = {id: emitted(self.graph).logged[own] for id, own in ids.items()}
            run = Run()
            run.batch, run.output = batch, replay(stage, batch, self.logged).output
            if run.output and self.logged:
                self._need_same_inputs(stage, batch)
                return run
        raise self.give_up(public("Its values fit no stage that can be run."))

    def _need_same_inputs(self, stage: Graph, batch: Batch) -> None:
        given = runnable(stage).levels[""].signature.bind(*batch).values()
        nodes = (node for node in self.graph.nodes if node.role == "input")
        for node, value in zip(nodes, given, strict=False):
            logged = emitted(self.graph).logged_inputs.get(node.id)
            if logged is not None and Sample(logged).error(mine := Sample(value)) > mine.noise:
                raise self.give_up(public("It is of a run on other inputs."))

    def blame(self, run: Run, comparison: OutputComparison | None, is_first: bool) -> Blame:
        found = wrong_node(self.stage, run.batch, self.logged, self.accepts) if is_first else None
        if not found:
            return Blame()
        node, values = self.graph[self.ids[found[0].id]], found[1]
        if not node.backend:
            cause = kernel_cause(node, values)
        else:
            error = Sample(values[0]).error(Sample(values[1]))
            text = f"What {backend_name(node.backend)} logged here is off by {error:.3g}."
            cause = Cause(node, "delegate", public(text), values)
        doubt = public(" That holds if the dump is of a run on these inputs.")
        is_sure = bool(emitted(self.graph).logged_inputs)
        return self.blamed(cause._replace(text=cause.text + ("" if is_sure else doubt)), node)


def ends_after(stages: Sequence[Graph], is_one_batch: bool) -> list[End]:
    """List what can be run of the last ExecuTorch program among some stages, and of their dumps."""
    programs = [each for each in stages if Edge in each.extras or _is_runnable(each)]
    # A pass may have changed an earlier edge program in place.
    last = [each for each in programs[-1:] if is_emitted(each) or not each.outgoing]
    dumped = [each for each in stages if is_emitted(each) and emitted(each).logged]
    dumps = [DumpEnd(each) for each in dumped if is_one_batch and not emitted(each).profiled]
    return [*(RuntimeEnd(each, must_run=False) for each in last), *dumps]


def _is_runnable(graph: Graph) -> bool:
    return is_emitted(graph) and bool(emitted(graph).manager or emitted(graph).stored)


def program_in(built: Any) -> tuple[Any, list[Path]] | None:
    """Find a program manager or a file's path in `built`, with the paths of any `.ptd` after it."""
    exir = sys.modules.get("executorch.exir")
    if exir and isinstance(built, exir.EdgeProgramManager | exir.ExecutorchProgramManager):
        return built, []
    parts = built if isinstance(built, tuple | list) else [built]
    if not parts or not all(isinstance(each, str | os.PathLike) for each in parts):
        return None
    program, *weights = (Path(os.path.expanduser(each)) for each in parts)
    if missing := [each for each in weights if not each.is_file()]:
        raise FxvizError(f"{missing[0]} does not exist. Pass the .ptd that goes with the program.")
    return program, weights


def method_for(model: Any, graphs: Sequence[Graph], batch: Batch, method: str | None) -> Graph:
    """Pick the method that stands for the model, by its name or else by its inputs."""
    by_name = {each.path[-1]: each for each in graphs if Edge in each.extras or _is_runnable(each)}
    if not by_name:
        raise FxvizError(
            "The file holds no ExecuTorch program. Pass a .pte, or load what it holds."
        )
    if method is not None and method not in by_name:
        raise FxvizError(f"There is no method {method!r}. Pass method= one of {list(by_name)}.")
    if (name := method or getattr(model, "__name__", None)) in by_name:
        return by_name[name]
    fitting = [name for name, graph in by_name.items() if _takes(graph, batch)] or list(by_name)
    if len(fitting) > 1 and "forward" not in fitting:
        raise FxvizError(f"The program has several methods. Pass method= one of {fitting}.")
    return by_name["forward" if "forward" in fitting else fitting[0]]


def _takes(graph: Graph, batch: Batch) -> bool:
    try:
        if is_emitted(graph):
            Program(graph).inputs(batch)
            return True
        given = runnable(graph).levels[""].signature.bind(*batch)
    except FxvizError:
        return False
    shapes = (
        (static_shape(graph.find(live).outputs[0]), x)
        for live, x in given.items()
        if torch.is_tensor(x)
    )
    return all(shape is None or tuple(shape) == x.shape for shape, x in shapes)


def _is_noise(actual: torch.Tensor, smooth: torch.Tensor, expected: torch.Tensor) -> bool:
    # Two runs that each round in their own way are further apart than either is from no rounding.
    return actual.shape == expected.shape and is_within_noise(
        actual, expected + 1.5 * (smooth - expected), expected
    )


def _named_in(error: Exception, graph: Graph) -> str | None:
    """Find the first op that an error of the emitter names, such as one with no out variant."""
    ops = (node for node in graph.nodes if is_operator(node))
    return next((node.id for node in ops if f"::{node.look.label}" in str(error)), None)


def _line_of(node: Node) -> Frame | None:
    """Find the user's line that made a node or, for an input, that first reads it."""
    return user_frame([node, *readers_of(node)] if node.op == "placeholder" else [node])
