"""Sends passes to the tracker: the user's by wrapping them, and torch's by patching them."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from ..model.contents import Contents
from ..model.errors import FxvizError
from . import patched
from .listener import Listener
from .patched import Target
from .patching import around_call
from .tracker import Pass, Tracker, graph_after

Call = Callable[[], Any]
# It is given a pass, its method if that is known, its graph, and the call that runs it.
Watch = Callable[[Any, str | None, Any, Call], Any]


def wrap_passes(passes: Any, watch: Watch, method: str | None = None) -> Any:
    """Return passes of the same kinds as those given, which run through `watch`."""
    if isinstance(passes, Mapping):
        return {name: wrap_passes(each, watch, name) for name, each in passes.items()}
    if isinstance(passes, list | tuple):
        return [wrap_passes(each, watch, method) for each in passes]
    is_class = isinstance(passes, type)
    if not is_class and isinstance(getattr(passes, "passes", None), list):
        return _wrap_manager(passes, watch, method)
    if inspect.isroutine(passes) or isinstance(passes, functools.partial):

        @functools.wraps(passes)
        def watched(graph: Any, *args: Any, **kwargs: Any) -> Any:
            return watch(passes, method, graph, lambda: passes(graph, *args, **kwargs))

        return watched

    kind = passes if is_class else type(passes)
    # A set of patterns is applied, not called.
    entry = next((each for each in ("__call__", "apply") if each in dir(kind)), None)
    if entry is None:
        raise FxvizError(
            f"wrap() was given {passes!r}. It takes a pass or its class, a list of passes, a dict "
            "of those by method, or a PassManager."
        )

    def call(self: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(getattr(kind, entry), self if is_class else passes)
        return watch(passes, method, graph, lambda: run(graph, *args, **kwargs))

    # Managers treat a pass by its class, so the wrapper must be of that class too.
    subclass = types.new_class(kind.__name__, (kind,), None, lambda own: own.update({entry: call}))
    if is_class:
        return subclass
    wrapper: Any = object.__new__(subclass)
    wrapper.__dict__ = vars(passes)
    return wrapper


def _wrap_manager(manager: Any, watch: Watch, method: str | None) -> Any:
    clone = copy.copy(manager)
    clone.passes = list(manager.passes)
    # Constraints name passes by identity, so they are settled before the passes are wrapped.
    if getattr(clone, "constraints", None):
        (getattr(clone, "solve_constraints", None) or clone.validate)()
        clone.constraints = []
    clone.passes = wrap_passes(clone.passes, watch, method)
    return clone


class PassListener(Listener):
    """Patches the targets that `hooks` names, so that their calls run through the tracker."""

    provides = "passes"
    tracker: Tracker

    def attach(self, tracker: Tracker) -> None:
        self.tracker = tracker

    def hooks(self) -> Mapping[Target, Callable[..., object]]:
        raise NotImplementedError

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for target, around in self.hooks().items():
                stack.enter_context(around_call(target, self, around))
            yield

    def function(self, target: Target, **how: Any) -> dict[Target, Callable[..., object]]:
        """Make the hook for a function or a method whose first argument is the graph."""

        def around(call: Call, /, *args: Any, **kwargs: Any) -> None:
            what = Pass(target.name, target.find(), **how)
            self.tracker.run(what, call, first_argument(what.function, args, kwargs))

        return {target: around}

    def pass_object(self, call: Call, each: Any, /, *args: Any, **kwargs: Any) -> None:
        """Record a pass that is an object."""
        self.tracker.run(Pass.of(each), call, next(iter((*args, *kwargs.values())), None))

    def manager(self, call: Call, manager: Any, /, *args: Any, **kwargs: Any) -> None:
        self.run_manager(call, manager, next(iter((*args, *kwargs.values())), None))

    def run_manager(self, call: Call, manager: Any, given: Any, drops: bool = False) -> None:
        """Record a manager. `drops` says that it discards a module marked as not modified."""
        from ..fx.compat import settle_order

        if not self.tracker.is_listening:
            return
        try:
            settle_order(manager)
        except RuntimeError:
            return  # The call itself will say that its constraints cannot be met.
        what = Pass(type(manager).__name__, manager, "manager")
        self.tracker.run(what, lambda: self._with_wrappers(call, manager, drops), given)

    def _with_wrappers(self, call: Call, manager: Any, drops: bool) -> Any:
        own = manager.passes
        manager.passes = wrappers = [self.wrap(each, drops) for each in own]
        try:
            return call()
        finally:
            if manager.passes is wrappers:
                own += wrappers[len(own) :]  # A pass may have added others.
                manager.passes = own

    def wrap(self, each: Any, drops: bool = False) -> Any:
        """Wrap one of a manager's passes, and keep the name that the manager's errors give it."""

        def run(graph: Any) -> Any:
            def leaves(done: Any) -> Any:
                return graph_after(done, graph, lambda: drops)

            return self.tracker.run(Pass.of(each), lambda: each(graph), graph, leaves)

        run.__name__ = each.__name__ if inspect.isfunction(each) else type(each).__name__
        vars(run)["__wrapped__"] = each
        return run


def first_argument(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    return args[0] if args else kwargs.get(next(iter(inspect.signature(function).parameters)))


class TorchPasses(PassListener):
    """Records export, decompositions, FX's passes and managers, and PT2E quantisation."""

    def attach(self, tracker: Tracker) -> None:
        from ..fx.compat import COMPILERS

        super().attach(tracker)
        # The eager model of each exported graph, for as long as that graph lives.
        self._models: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        tracker.ignored_under.append(COMPILERS)
        # Quantisers export their patterns.
        tracker.ignored_callers.append(r"torchao\.quantization\.pt2e\.")

    def hooks(self) -> Mapping[Target, Callable[..., object]]:
        hooks: dict[Target, Callable[..., object]] = {
            patched.EXPORT: self._export,
            patched.FX_PASS: self.pass_object,
            patched.FX_MANAGER: self.manager,
            patched.PLAIN_MANAGER: self.manager,
            patched.FUSE: self._fuse,
        }
        for target in patched.PT2E_PHASES:
            hooks |= self.function(target, kind="phase", always=True)
        for target in (patched.DECOMPOSE, *patched.PT2E_STEPS):
            hooks |= self.function(target, kind="opaque")
        return hooks

    def _export(self, call: Call, /, *args: Any, **kwargs: Any) -> None:
        """Record an export, and keep its model as the reference of a run."""
        from ..fx.state import EagerModel

        what = Pass(patched.EXPORT.name, patched.EXPORT.find(), kind="opaque", always=True)
        model = first_argument(what.function, args, kwargs)
        program = self.tracker.run(what, call, model)
        if self.tracker.is_listening and self.tracker.holds_models:
            with self.reporting():
                self._models[program.graph] = EagerModel(model)

    def extend(self, contents: Contents) -> Contents:
        firsts = set(contents.graphs) - {change.after for change in contents.changes}
        for live, model in self._models.items():
            for graph in firsts:
                if graph.snapshot and graph.snapshot.is_of(live.owning_module):
                    graph.extras[type(model)] = model
        return contents

    def _fuse(self, call: Call, partitioner: Any, /, *_: Any, **__: Any) -> None:
        what = Pass.of(partitioner)._replace(kind="opaque")
        self.tracker.run(what, call, partitioner.graph_module)
