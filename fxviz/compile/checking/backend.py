"""The two ends of one recorded compile: the user's function, and the backend's callable.

A compile's stages take the inputs of one frame and return what its graph does, so neither end can
be held against them. Each brings its own eager reference.
"""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from ...fx.interpreter import RunOutput
from ...fx.nesting import copy_of
from ...model.errors import FxvizError
from ...model.graph import Graph
from ...model.privacy import public
from ...verify.distance import is_dense
from ...verify.ends import EagerEnd, End
from ...verify.forked import Crash, forked, has_process_group, portable
from ...verify.results import OutputComparison, values_of
from ...verify.runner import Batch, Blame, Failure, FaultStep, Run, Runner, Skipped
from ...verify.tolerance import Tolerance
from ..kernels.scheduling import Schedule
from ..live.backends import BackendCall, copy_module
from ..live.inputs import size_of
from ..live.running import is_freed
from . import capture, compat, kernels
from .graphs import beginning, gap, is_op, largest_gap

# A cause must explain at least this share of the error.
_LEAST_SHARE = 0.01


def code_of(backend: Any) -> str:
    name = compat.backend_name(backend)
    return "Inductor's code" if name == "inductor" else f"the code of the backend {name!r}"


def fixed_draws() -> contextlib.AbstractContextManager[None]:
    """Make the common random ops give each element a number that depends only on its index.

    A compiler may reorder these ops or give their results another layout. The same seed then puts
    other numbers in each place, though nothing is wrong.
    """

    def shares(tensor: torch.Tensor) -> torch.Tensor:
        steps, generator = 2**20, torch.Generator().manual_seed(0)
        return torch.randint(1, steps, tensor.shape, generator=generator) / steps

    def bernoulli(x: torch.Tensor, p: Any = 0.5, generator: Any = None) -> torch.Tensor:
        return x.copy_(shares(x) < p)

    def uniform(x: torch.Tensor, low: float = 0, high: float = 1, generator: Any = None) -> Any:
        return x.copy_(low + (high - low) * shares(x))

    def normal(x: torch.Tensor, mean: float = 0, std: float = 1, generator: Any = None) -> Any:
        return x.copy_(mean + std * torch.special.ndtri(shares(x)))

    masks = dict.fromkeys(("bernoulli_.float", "bernoulli_.Tensor"), bernoulli)
    return compat.replacing_kernels({**masks, "uniform_": uniform, "normal_": normal})


class CompiledEnd(End):
    """A function that runs compiled code. It is called in a fork, since it may crash or compile."""

    backend: Any = None
    # Whether Inductor is to draw the eager model's random numbers in what it compiles.
    copies_draws = False

    def aside(self, work: Callable[[], Any]) -> Any:
        def run() -> Any:
            compat.forget_compile_threads()
            with compat.compiling_aside(self.copies_draws):
                return work()

        return forked(run)

    def call_aside(self, function: Callable[..., Any], batch: Batch) -> Run:
        def work() -> tuple[Any, ...]:
            run = self.call(function, batch)
            return run.output, run.failure, run.error and portable(run.error)

        run = Run()
        run.batch = batch
        try:
            run.output, run.failure, run.error = self.aside(work)
        except Crash as crash:
            run.failure = Failure(None, crash.text)
        return run

    def draws_like(self, output: RunOutput, expected: RunOutput) -> bool:
        return Runner.draws_like(self, output, expected)

    def compare_with_fixed_draws(
        self, function: Callable[..., Any], batch: Batch, tolerance: Tolerance
    ) -> OutputComparison | None:
        """Compare a function with the reference where random ops cannot set the two apart."""

        def work() -> OutputComparison | None:
            assert self.reference is not None
            with fixed_draws():
                expected = self.reference.run(batch, None)
                return End.compare(self, self.call(function, batch), expected, tolerance)

        judged = self._judged
        try:
            found: OutputComparison | None = self.aside(work)
        except Crash:
            found = None
        self._judged = judged
        return found

    def rebuild_source(self) -> str:
        name, options = compat.backend_name(self.backend), compat.backend_options(self.backend)
        if name not in torch.compiler.list_backends(()):
            return ""
        plain = {k: v for k, v in options.items() if isinstance(v, bool | int | float | str)}
        settings = f"backend={name!r}" + (f", options={plain!r}" if plain else "")
        return (
            "def build(module, args):\n    import torch\n\n    torch.compiler.reset()\n"
            f"    return torch.compile(module, {settings})\n"
        )

    def blame_capture(
        self, eager: End, compiled: Callable[..., Any], batch: Batch, graphs: Sequence[Graph]
    ) -> Blame:
        call_eager, call = partial(eager.call, batch=batch), partial(self.call, compiled, batch)
        fault = self.aside(lambda: capture.find_fault(call_eager, eager.function, call))
        captured = [graph for graph in graphs if graph.kind == "dynamo_output_graph"]
        if fault is None:
            return Blame(step="capture", graph=next(iter(captured), None))
        line = fault.source.file, fault.source.line
        for graph in captured:
            node = graph.by_id.get(fault.node)
            if node and any((frame.file, frame.line) == line for frame in node.source):
                text = public(f"Dynamo's graph gives {node.id!r} a value that eager never has.")
                return Blame(node.id, text, (), "capture", fault.source, graph)
        text = public("Dynamo's graphs lack a value that eager computes on this line.")
        return Blame(None, text, (), "capture", fault.source, next(iter(captured), None))


def described(blame: Blame, comparison: OutputComparison | None) -> Blame:
    """Put what is wrong with the results before its cause."""
    if not (comparison and blame.text):
        return blame
    return blame._replace(text=comparison.describe() + public(" ") + blame.text)


def ends_of(stages: Sequence[Graph]) -> list[End]:
    """Make the ends of a recorded compile, or none for any other stages."""
    made: BackendCall | None = stages[0].extras.get(BackendCall)
    if made is None or any(is_freed(each.value) for each in made.call.given.values()):
        return []
    # The user's function might wait for the other ranks.
    return [*([] if has_process_group() else [_CaptureEnd(stages[0])]), BackendEnd(stages)]


class _RecordedEnd(CompiledEnd):
    """An end of a recorded compile, with a reference of its own."""

    def __init__(self, name: str, graph: Graph, made: BackendCall, eager: EagerEnd) -> None:
        super().__init__(name, eager.function, graph, "kernel", eager.owner, eager.gradients)
        self.made, self.eager, self.backend = made, eager, made.backend
        self.expected = Run()

    def inputs(self, batch: Batch) -> Batch:
        """Turn the inputs of the frame into those of this end."""
        raise NotImplementedError

    def run(self, batch: Batch, expected: Run | None) -> Run:
        try:
            own = self.inputs(batch)
            self.expected = self.eager.run(own, None)
        except FxvizError as error:
            # The stages can do without the user's function, which may no longer take the inputs.
            self.record.is_excused = self.record.step == "capture"
            raise Skipped(str(error)) from None
        eager = self.expected.output
        self.differentiates &= bool(eager and eager.gradients)
        self.copies_draws = bool(eager and eager.draws)
        return self.call_aside(self.function, own)

    def compare(self, run: Run, expected: Run, tolerance: Tolerance) -> OutputComparison | None:
        attached, self.reference = self.reference, self.eager
        try:
            found = super().compare(run, self.expected, tolerance)
            mine, theirs = run.output, self.expected.output
            if not (found and found.faults and mine and theirs and self.copies_draws):
                return found
            if not self.draws_like(mine, theirs):
                return found
            batch = self.expected.batch
            return self.compare_with_fixed_draws(self.function, batch, tolerance) or found
        finally:
            self.reference = attached

    def finish(self) -> None:
        super().finish()
        self.expected = Run()


class _CaptureEnd(_RecordedEnd):
    """The user's whole call, with Dynamo's graphs run as eager ops."""

    def __init__(self, graph: Graph) -> None:
        made: BackendCall = graph.extras[BackendCall]
        eager = EagerEnd(made.whole.function, made.whole.is_grad_enabled)
        super().__init__("Dynamo's capture", graph, made, eager)
        self.compiled = made.whole.compile(made.whole.function)
        self.function, self.record.step = self._call_captured, "capture"

    def _call_captured(self, *args: Any, **kwargs: Any) -> Any:
        with torch.compiler.set_stance(force_backend=lambda module, _: module.forward):
            return self.compiled(*args, **kwargs)

    def inputs(self, batch: Batch) -> Batch:
        whole = self.made.whole
        tensors = self.made.call.tensors(*batch) if whole.feeds_frame else whole.tensors
        pairs = zip(tensors, whole.tensors, strict=True)
        filled: Batch = whole.nest.fill(
            x.detach().requires_grad_(y.requires_grad) for x, y in pairs
        )
        return filled

    def blame(self, run: Run, comparison: OutputComparison | None, is_first: bool) -> Blame:
        graphs = [self.record.graph] if self.record.graph else []
        blame = self.blame_capture(self.eager, self.compiled, self.expected.batch, graphs)
        return described(blame, comparison)


class _GraphCall(torch.nn.Module):
    """Calls one of Dynamo's graphs, or what was made of it, on the tensors of the user's call."""

    def __init__(self, made: BackendCall) -> None:
        super().__init__()
        self._made = lambda: made  # Nothing in it is state to be put back.
        self.held = {}
        for id, (traced, place, value) in made.call.given.items():
            if place is None and isinstance(value, torch.Tensor):
                # As far as a name may be, it is the one in the model.
                self.held[id] = name = re.sub(
                    "^l_(self_)?|(modules|parameters|buffers)_|_$", "", id
                )
                if hasattr(self, name) or not name:
                    self.held[id] = name = id
                if traced.requires_grad:
                    self.register_parameter(name, torch.nn.Parameter(copy_of(value)))
                else:
                    self.register_buffer(name, copy_of(value))

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.through(self._made().module.forward, *tensors)

    def through(self, function: Callable[..., Any], *tensors: torch.Tensor) -> Any:
        call, inputs = self._made().call, []
        symbols = call.symbols(tensors)
        for id, (traced, place, value) in call.given.items():
            if isinstance(traced, torch.SymInt):
                value = size_of(traced, symbols)
            elif isinstance(value, torch.Tensor):
                value = getattr(self, self.held[id]) if place is None else tensors[place]
                value = _laid_out(value, traced, symbols)
            inputs.append(value)
        with contextlib.ExitStack() as stack:
            for device, dtype in call.casts.items():
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            return function(*inputs)


def _laid_out(tensor: torch.Tensor, traced: Any, symbols: dict[Any, int]) -> torch.Tensor:
    """Give a tensor the traced strides, for which the backend's callable was made."""
    if not (is_dense(tensor.detach()) and isinstance(traced, torch.Tensor)):
        return tensor
    strides = tuple(size_of(each, symbols) for each in traced.stride())
    if tensor.stride() == strides:
        return tensor if traced.is_leaf else tensor.clone()
    part = tensor[tuple(slice(None if stride else 1) for stride in strides)]
    return part.new_empty_strided(part.shape, strides).copy_(part).expand(tensor.shape)


class BackendEnd(_RecordedEnd):
    """The callable that the backend made, against Dynamo's graph under eager autograd."""

    def __init__(self, stages: Sequence[Graph]) -> None:
        made: BackendCall = stages[0].extras[BackendCall]
        self.stages, self.call_graph = stages, _GraphCall(made)
        self.lowered = [each for each in stages if Schedule in each.extras]
        self.lowered = [each for each in self.lowered if each.extras[Schedule].code]
        eager = EagerEnd(self.call_graph, made.is_grad_enabled)
        eager.record.name = "Dynamo's graph"
        last = self.lowered[0] if self.lowered else stages[0]
        super().__init__(code_of(made.backend), last, made, eager)
        self.function = partial(self.call_graph.through, made.compiled)
        # Its blame's text, without what is wrong with the results.
        self.cause = ""
        has_raised = any(each.made_by and each.made_by.error for each in stages)
        self.record.step = "pass" if made.is_rewrite or has_raised else "kernel"
        # Inductor lowers a backward graph only when the user's step needs it.
        has_backward = any(each.kind == "aot_backward_graph" for each in stages)
        if has_backward and self.lowered and not any("(backward)" in g.name for g in self.lowered):
            self.differentiates = False
            self.record.unchecked["Its backward pass was never compiled, and was not run."] = None

    def inputs(self, batch: Batch) -> Batch:
        given = self.made.call.given.values()
        learning = {each.place for each in given if getattr(each.traced, "requires_grad", False)}
        tensors = enumerate(self.made.call.tensors(*batch))
        return tuple(each.detach().requires_grad_(n in learning) for n, each in tensors), {}

    def blame(self, run: Run, comparison: OutputComparison | None, is_first: bool) -> Blame:
        if not is_first:
            return Blame()
        batch = self.expected.batch
        pairs = (fault.values for fault in comparison.faults if fault.values) if comparison else ()
        least = _LEAST_SHARE * min(1, max((gap(*pair) for pair in pairs), default=1))
        found = self._in_kernels(batch, least) if self.lowered else None
        if not found and self.lowered and comparison:
            # This backend needs no C++ compiler, so it is quick to try.
            found = self._by_cutting(compat.decomposing_backend(), "decomposition", batch, least)
        found = found or self._by_cutting(self.backend, self.record.step, batch, least)
        self.cause = found.text if found else ""
        return described(found or Blame(), comparison)

    def blame_sharing(self) -> Blame | None:
        """Find a result that shares an input's memory on one side only. A later write shows it."""

        def sharing(function: Callable[..., Any]) -> list[bool]:
            def call(*inputs: Any) -> list[bool]:
                given = [each for each in inputs if isinstance(each, torch.Tensor)]
                return [compat.is_alias(each, given) for each in function(*inputs)]

            run = self.call_aside(partial(self.call_graph.through, call), self.inputs(((), {})))
            return [value for _, value in run.output.results] if run.output else []

        results: Any = self.made.module.graph.output_node().args[0]
        graph = self.stages[0]
        sides = sharing(self.made.compiled), sharing(self.made.module.forward)
        for node, mine, theirs in zip(results, *sides, strict=False):
            if mine != theirs and node.name in graph.by_id:
                how = "shares" if mine else "no longer shares"
                text = public(f"Once compiled, {node.name!r} {how} its memory with an input.")
                return Blame(node.name, text, (), "pass", graph=graph)
        return None

    def _in_kernels(self, batch: Batch, least: float) -> Blame | None:
        schedules = [each.extras[Schedule] for each in self.lowered]
        call, options = (
            partial(self.call, self.function, batch),
            compat.backend_options(self.backend),
        )
        fault = self.aside(lambda: kernels.find_fault(call, schedules, options, least))
        if fault is None:
            return None
        graph = self.lowered[fault.schedule]
        node = fault.node if fault.node in graph.by_id else None
        return Blame(node, fault.text, fault.blocks, "kernel", graph=graph)

    def _by_cutting(
        self, backend: Any, step: FaultStep, batch: Batch, least: float
    ) -> Blame | None:
        """Find the op with which a beginning of Dynamo's graph first compiles to wrong code."""
        nodes = [node for node in self.made.module.graph.nodes if node.op != "output"]
        ops = list(filter(is_op, nodes))

        def is_wrong(last: int) -> bool:
            end = nodes.index(ops[last + 1]) if ops[last + 1 :] else len(nodes)
            return self._is_wrong(
                backend, beginning(self.made.module, set(nodes[:end])), batch, least
            )

        if not ops or not is_wrong(len(ops) - 1):
            return None
        op, graph = ops[bisect.bisect_left(range(len(ops) - 1), True, key=is_wrong)], self.stages[0]
        text = public(
            f"The graph compiles to right code if it ends before {op.name!r}, and not after it."
        )
        return Blame(op.name if op.name in graph.by_id else None, text, (), step, graph=graph)

    def _is_wrong(self, backend: Any, module: fx.GraphModule, batch: Batch, least: float) -> bool:
        def compile_and_run(*inputs: Any) -> Any:
            return backend(copy_module(module), list(inputs))(*inputs)

        expected = self.call(partial(self.call_graph.through, module.forward), batch).output
        actual = self.call_aside(partial(self.call_graph.through, compile_and_run), batch).output
        if not (actual and expected):
            return expected is not None
        mine, theirs = values_of(actual), values_of(expected)
        return largest_gap((mine.get(key) for key in theirs), theirs.values()) > least
