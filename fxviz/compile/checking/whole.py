"""Checks the whole call of a compiled function or an AOTInductor package, for `fxviz.check`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx

from ...fx.nesting import flatten
from ...fx.state import State
from ...model.contents import Contents
from ...model.frames import innermost_frame
from ...model.privacy import public
from ...quantization.noise import Noise
from ...readers.eager.compat import uncompiled
from ...recording.patching import muted
from ...verify.ends import End
from ...verify.forked import keep_autograd_forkable
from ...verify.results import OutputComparison
from ...verify.run import run_stages
from ...verify.runner import Batch, Blame, Run
from ...verify.selection import Selection, stages_of
from ...verify.tolerance import Tolerance
from ..compat import wrapper_calls
from ..listener import TraceListener
from ..live.backends import BackendCall, copy_module
from ..locations import frames_in
from . import compat
from .backend import BackendEnd, CompiledEnd, code_of, described, fixed_draws

_INFERENCE = (
    "Gradients were not compared, since the model is in eval mode and no input requires one."
)
_RANDOM = "It draws random numbers, so its values were compared in a compile with fallback_random."
_ONLY_TOGETHER = public(
    "A new compile is wrong too, though each graph is right on the inputs of its first call."
)
_STALE = public(
    "A new compile is right, so the call reuses code that was compiled when something was "
    "different, and that no guard tests. Call torch.compiler.reset(), and clear the cache on disk."
)


def end_for(
    model: Any, built: Any, batch: Batch, finish: Callable[[Contents], Contents]
) -> End | None:
    """Make the end for anything that runs compiled code. `finish` makes a Document."""
    if compat.is_package(built):
        return _PackageEnd(model, built, finish)
    modules = _modules_of(built) if callable(built) else []
    reached = [built, *_variables_of(built), *modules, *(each.forward for each in modules)]
    backends = (compat.backend_of(each) for each in reached if compat.is_compiled(each))
    if (backend := next((each for each in backends if each is not None), None)) is None:
        return None
    keep_autograd_forkable()
    end = _CallEnd(model, built, backend, finish)
    if any(each is model for each in modules):  # A wrapper such as DDP would rename its state.
        end.owner = model
    is_training = not modules or any(each.training for each in _modules_of(model))
    end.wants_gradients = is_training or any(each.requires_grad for each in flatten(batch)[0])
    return end


def _modules_of(function: Any) -> list[torch.nn.Module]:
    state = State()
    state.keep(uncompiled(function))
    return [module for model in state.models for module in model.modules()]


def _variables_of(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [function.func, *function.args, *_variables_of(function.func)]
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return []
    found = inspect.getclosurevars(function)
    return [*found.nonlocals.values(), *found.globals.values()]


def _compile_anew(module: fx.GraphModule, inputs: list[Any]) -> Any:
    """Call the user's backend. Dynamo takes this for another, and so reuses no earlier compile."""
    return wrapper_calls()[0].backend(module, inputs)


class _CallEnd(CompiledEnd):
    """The user's call, just as it would run, across graph breaks and cache hits."""

    def __init__(
        self, model: Any, built: Any, backend: Any, finish: Callable[[Contents], Contents]
    ) -> None:
        name = code_of(backend) if compat.is_compiled(built) else "the compiled code"
        super().__init__(name, built, None, "kernel", uncompiled(built), torch.is_grad_enabled())
        self.model, self.backend, self._finish = model, backend, finish
        self.wants_gradients = False
        self._is_inductor = compat.backend_name(backend) == "inductor"

    def run(self, batch: Batch, expected: Run | None) -> Run:
        eager = expected.output if expected else None
        self.copies_draws = bool(eager and eager.draws)
        has_gradients = bool(eager and eager.gradients)
        self.differentiates = has_gradients and self.wants_gradients
        if self._is_inductor:
            compat.load_inductor()
        with muted():
            run = self.accepted(self.call_aside(self.function, batch))
        if eager and run.output and self.differentiates and not run.output.gradients:
            lost = {name: torch.zeros_like(each) for name, each in eager.gradients.items()}
            run.output = run.output._replace(gradients=lost)
        if has_gradients and run.output and not run.output.gradients and not self.wants_gradients:
            self.record.unchecked[_INFERENCE] = None
        if self.copies_draws and self._is_inductor:
            self.record.unchecked[_RANDOM] = None
        return run

    def compare(self, run: Run, expected: Run, tolerance: Tolerance) -> OutputComparison | None:
        found = super().compare(run, expected, tolerance)
        if not (found and run.output and expected.output and self.copies_draws):
            return found
        if self.draws_like(run.output, expected.output):
            is_settled = not found.faults
        else:  # It was compiled before, to draw its own numbers, whose spread could hide a fault.
            is_settled = bool(found.faults) or not self._is_inductor
        if is_settled:
            return found
        with muted():
            anew = partial(self._call_with, _compile_anew)
            return self.compare_with_fixed_draws(anew, run.batch, tolerance) or found

    def _call_with(self, backend: Any, /, *args: Any, **kwargs: Any) -> Any:
        with torch.compiler.set_stance(force_backend=backend):
            return self.compiled()(*args, **kwargs)

    def compiled(self) -> Callable[..., Any]:
        return self.function

    def blame(self, run: Run, comparison: OutputComparison | None, is_first: bool) -> Blame:
        assert isinstance(self.reference, End) and self._judged
        names = [fault.name for fault in comparison.faults] if comparison else []
        needs_backward = all(name.startswith("The gradient") for name in names)
        with muted():
            captured, contents = self._record(run.batch, needs_backward, bool(run.failure))
            contents = self._finish(contents)
            if contents.graphs:
                self.contents, self.record.graph = contents, contents.graphs[0]
            if captured.error:  # Dynamo's message ends with the user's stack.
                return Blame(step="capture", source=innermost_frame(frames_in(str(captured.error))))
            if not self.agrees(captured):
                found = self.blame_capture(
                    self.reference, self.compiled(), run.batch, contents.graphs
                )
                return described(found, comparison)
            tolerance, ends = self._judged[1], []
            for first in (graph for graph in contents.graphs if BackendCall in graph.extras):
                ends.append(end := BackendEnd(stages_of(first)))
                if blame := _blame(contents, end, tolerance, self.copies_draws):
                    return described(blame, comparison)
            if self.agrees(self.call_aside(partial(self._call_with, _compile_anew), run.batch)):
                return described(self.unexplained(), comparison)
            shared = filter(None, (end.blame_sharing() for end in ends))
            return described(next(shared, Blame(text=_ONLY_TOGETHER)), comparison)

    def unexplained(self) -> Blame:
        return Blame(text=_STALE, step="capture")

    def _record(self, batch: Batch, with_backward: bool, may_fail: bool) -> tuple[Run, Contents]:
        """Compile the call anew, and make it with Dynamo's graphs in place of the compiled code."""
        listener, is_recording = TraceListener(False, True, None, recompiles=False), True

        def backend(module: fx.GraphModule, inputs: list[Any]) -> Any:
            eager = copy_module(module).forward
            try:
                compiled = _compile_anew(module, inputs)
            except Exception as error:
                if not may_fail or compat.is_restart(error):
                    raise
                compiled = partial(_raise, error)

            def run(*args: Any) -> Any:
                return (eager if is_recording else compiled)(*args)

            run.__wrapped__ = compiled  # type: ignore[attr-defined]
            return run

        with (
            compat.compiling_aside(self.copies_draws),
            compat.compiling_whole(with_backward),
            listener.listening(),
        ):
            run = self.call(partial(self._call_with, backend), batch)
        is_recording = False
        return run, listener.extend(Contents([]))


def _raise(error: Exception, *args: Any) -> None:
    raise error


def _blame(contents: Contents, end: BackendEnd, tolerance: Tolerance, draws: bool) -> Blame | None:
    """Run the stages of one compile and its backend's callable, and blame the first wrong one."""
    selection = Selection([list(end.stages)], [], [], {})
    with fixed_draws() if draws else contextlib.nullcontext():
        records = run_stages(contents, selection, [((), {})], tolerance, Noise, None, [end]).stages
    if not end.record.is_bad:
        return None
    found = next(each for each in records if each.is_bad)
    blame = found.blame._replace(step=found.blame.step or found.step, source=found.source)
    if found is end.record:
        return blame._replace(graph=found.graph, text=end.cause)
    text = public(f"The first stage that is wrong, when run as eager ops, is {found.name!r}.")
    return blame._replace(graph=found.graph, text=text)


class _PackageEnd(_CallEnd):
    """An AOTInductor package. It holds no graph, so a fault is sought in a compile of the model."""

    def __init__(self, model: Any, built: Any, finish: Callable[[Contents], Contents]) -> None:
        self._compiled = torch.compile(uncompiled(model), dynamic=False)
        super().__init__(model, built, None, finish)
        self.record.name, self.gradients = "the AOTInductor package", False
        self.backend = compat.backend_of(self._compiled)

    def compiled(self) -> Callable[..., Any]:
        return self._compiled

    def blame(self, run: Run, comparison: OutputComparison | None, is_first: bool) -> Blame:
        package, self.owner = self.owner, self.model
        try:
            found = super().blame(run, comparison, is_first)
        finally:
            self.owner = package
        return described(self.unexplained(), comparison) if found.step == "capture" else found

    def unexplained(self) -> Blame:
        text = (
            "A new compile of the model does not show this, so the package may hold other weights "
            "or code than the model has now."
        )
        return Blame(text=public(text), step="kernel")

    def rebuild_source(self) -> str:
        return (
            "def build(module, args):\n    import torch\n"
            "    from torch._inductor import aoti_compile_and_package, aoti_load_package\n\n"
            "    program = torch.export.export(module, args)\n"
            "    return aoti_load_package(aoti_compile_and_package(program))\n"
        )
