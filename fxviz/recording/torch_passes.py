"""Hears the passes of torch itself: export, decompositions, FX's passes and managers, and PT2E."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..fx import compat
from ..model.graph import Graph
from .fingerprint import print_of
from .listener import Fingerprint, Listener
from .patching import Method, surround
from .tracker import Pass, Tracker
from .wrapping import is_unmodified_module, result_of

Call = Callable[[], Any]
_FX = "torch.fx.passes"
_QUANTISE = "torchao.quantization.pt2e.quantize_pt2e"


class PassListener(Listener):
    """Runs the calls that `hooks` names through the recorder's tracker."""

    gives = "passes"
    tracker: Tracker

    def report_to(self, tracker: Tracker) -> None:
        self.tracker = tracker

    def hooks(self) -> Mapping[Method, Callable[..., object]]:
        raise NotImplementedError

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for method, around in self.hooks().items():
                stack.enter_context(surround(method, self, around))
            yield

    def function(self, method: Method, **how: Any) -> dict[Method, Callable[..., object]]:
        """The hook for a function or a method whose first argument is the graph."""

        def around(call: Call, /, *args: Any, **kwargs: Any) -> None:
            what = Pass(method.name, method.find(), **how)
            self.tracker.run(what, call, first_argument(what.function, args, kwargs))

        return {method: around}

    def own_call(self, call: Call, each: Any, /, *args: Any, **kwargs: Any) -> None:
        """The hook for a pass that is an object."""
        self.tracker.run(Pass.of(each), call, next(iter((*args, *kwargs.values())), None))

    def manager(self, call: Call, manager: Any, /, *args: Any, **kwargs: Any) -> None:
        self.run_manager(call, manager, next(iter((*args, *kwargs.values())), None))

    def run_manager(self, call: Call, manager: Any, given: Any, drops: bool = False) -> None:
        """`drops` is for one that goes on without a module that is marked as not modified."""
        if not self.tracker.is_listening:
            return
        try:
            compat.settle_order(manager)
        except RuntimeError:
            return  # The call itself will say that its constraints cannot be met.
        what = Pass(type(manager).__name__, manager, "manager")
        self.tracker.run(what, lambda: self._with_stand_ins(call, manager, drops), given)

    def _with_stand_ins(self, call: Call, manager: Any, drops: bool) -> Any:
        own = manager.passes
        manager.passes = stand_ins = [self.stand_in(each, drops) for each in own]
        try:
            return call()
        finally:
            if manager.passes is stand_ins:
                own += stand_ins[len(own) :]  # A pass may have added others.
                manager.passes = own

    def stand_in(self, each: Any, drops: bool = False) -> Any:
        """A function that runs a pass through the tracker, and has the name that errors give it."""

        def run(graph: Any) -> Any:
            def leaves(done: Any) -> Any:
                return graph if drops and is_unmodified_module(done) else result_of(done, graph)

            return self.tracker.run(Pass.of(each), lambda: each(graph), graph, leaves)

        run.__name__ = each.__name__ if inspect.isfunction(each) else type(each).__name__
        vars(run)["__wrapped__"] = each
        return run


def first_argument(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    return args[0] if args else kwargs.get(next(iter(inspect.signature(function).parameters)))


class TorchPasses(PassListener):
    def report_to(self, tracker: Tracker) -> None:
        super().report_to(tracker)
        tracker.quiet_under.append(compat.COMPILERS)
        # Quantisers export their patterns.
        tracker.quiet_from.append(r"torchao\.quantization\.pt2e\.")

    def print_of(self, source: Any, near: Any, hint: Any) -> Fingerprint | None:
        return print_of(source, near, hint)

    def live_of(self, stage: Graph) -> Any:
        level = getattr(stage.snapshot, "levels", {}).get("")
        if level is None:
            return None
        held = (level.program, level.owner)
        return next((h for h in held if getattr(h, "graph", None) is level.source), level.source)

    def hooks(self) -> Mapping[Method, Callable[..., object]]:
        program = Method("torch.export.exported_program", "ExportedProgram", "run_decompositions")
        partitioner = Method(
            f"{_FX}.infra.partitioner", "CapabilityBasedPartitioner", "fuse_partitions"
        )
        hooks: dict[Method, Callable[..., object]] = {
            **self.function(Method("torch.export", "", "export"), kind="opaque", always=True),
            **self.function(program, kind="opaque"),
            Method(f"{_FX}.infra.pass_base", "PassBase", "__call__"): self.own_call,
            Method(f"{_FX}.infra.pass_manager", "PassManager", "__call__"): self.manager,
            Method(f"{_FX}.pass_manager", "PassManager", "__call__"): self.manager,
            partitioner: self._fuse,
        }
        for name in ("prepare_pt2e", "prepare_qat_pt2e", "convert_pt2e"):
            hooks |= self.function(Method(_QUANTISE, "", name), kind="phase", always=True)
        for module, name in compat.PT2E_STEPS:
            hooks |= self.function(Method(module, "", name), kind="opaque")
        return hooks

    def _fuse(self, call: Call, partitioner: Any, /, *_: Any, **__: Any) -> None:
        what = Pass.of(partitioner)._replace(kind="opaque")
        self.tracker.run(what, call, partitioner.graph_module)
