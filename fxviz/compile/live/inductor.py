"""Keeps a stage for each of Inductor's pre-grad, joint and post-grad passes that changes its graph.

A phase starts with a graph that torch logs. Its passes edit that module, or the bodies inside it,
in place. The module's fingerprint tells whether a pass changed it. Passes on any other graph, such
as a pattern that is being traced, are not the user's and are left out.
"""

from __future__ import annotations

import contextlib
import inspect
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...fx.sources import owning_module
from ...matching.rewrites import Move
from ...model.errors import one_line
from ...model.graph import Graph
from ...model.outline import IdlePass, MadeBy
from ...recording import patched
from ...recording.fingerprint import fingerprint_of
from ...recording.listener import Listener, MoveHooks
from ...recording.patching import around_call, defined_at
from .. import compat
from ..compiles import InductorPass, LoggedGraph
from .capture import read_module
from .patterns import Firing, firing

# By the kind of the logged graph that each starts from.
_PHASES = {
    "before_pre_grad_graph": "pre-grad",
    "aot_joint_graph": "joint",
    "before_joint_graph": "joint",
    "before_post_grad_graph": "post-grad",
}
_UNOBSERVED = "between passes"


class _Phase:
    """The module that Inductor's passes are working on, and the stages that they have left."""

    def __init__(self, logged: LoggedGraph, module: Any) -> None:
        self.logged, self.module, self.name = logged, module, _PHASES[logged.kind]
        self.fingerprint = fingerprint_of(module)

    @property
    def last(self) -> Graph:
        return self.logged.live_graphs()[-1]

    def place_of(self, module: Any) -> str | None:
        """Name the subgraph that a pass is given: "" for the root, and None if unrelated."""
        for name, each in self.module.named_modules():
            if each is module:
                return str(name)
        if self.name == "pre-grad" and _input_names(module) == _input_names(self.module):
            self.module = module  # Some fusions return a new module.
            return ""
        return None

    def changed(self) -> Graph | None:
        """Read the module if it has changed since the last call."""
        old, new = self.fingerprint, fingerprint_of(self.module, self.fingerprint)
        assert old and new
        self.fingerprint = new
        # These stages are linked by their live nodes, so a node that replaces its equal counts.
        return (
            None if new.same(old) and new.same_nodes(old) else read_module(self.module, self.last)
        )

    def add(self, graph: Graph, name: str, where: str = "", error: str = "") -> InductorPass:
        step = InductorPass(graph, MadeBy(name, (self.name,), where, error=error))
        self.logged.steps.append(step)
        return step


def _input_names(module: Any) -> list[str]:
    return [node.name for node in module.graph.find_nodes(op="placeholder")]


class PassWatcher:
    """Records the Inductor passes that run in the thread that made it."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._thread = threading.get_ident()
        self._phase: _Phase | None = None
        # The pattern rewrites of the pass that is running, or None between passes.
        self._firings: list[Firing] | None = None
        # Called with each pass before it runs, and with None after it.
        self.on_pass: Callable[[LoggedGraph, MadeBy | None], None] = lambda logged, made_by: None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        hooks: list[tuple[Any, Callable[..., None]]] = [(patched.PATTERN_PASS, self._patterns)]
        hooks += [(each, self._observed) for each in patched.OBSERVED_PASSES]
        hooks += [(each, partial(self._direct, each)) for each in patched.DIRECT_PASSES]
        hooks += [(each, self._fired) for each in patched.PATTERN_REWRITES]
        with contextlib.ExitStack() as stack:
            for method, around in hooks:
                stack.enter_context(around_call(method, self._listener, around))
            try:
                yield
            finally:
                self._phase = None

    def follow(self, logged: LoggedGraph, module: Any) -> None:
        """Start or end a phase, if the graph that torch has just logged does so."""
        if threading.get_ident() != self._thread or self._firings is not None:
            return
        if module is not None and logged.kind in _PHASES:
            self._phase = _Phase(logged, module)
        elif logged.kind.startswith(("after_", "aot_", "inductor_", "dynamo_")):
            self._phase = None

    def _observed(self, call: Callable[[], Any], observer: Any, pass_fn: Any) -> None:
        function = _unwrapped(pass_fn)
        name = observer.passname
        if "custom" in name:
            own = getattr(function, "__name__", None) or getattr(function, "pass_name", None)
            own = own or type(function).__name__
            # Inductor also runs a pass of its own under this name.
            is_borrowed = inspect.isfunction(function) and compat.is_inductors_own(function)
            name = own if is_borrowed else f"{name}: {own}"
        self._watch(call, observer.gm, name, function)

    def _patterns(self, call: Callable[[], Any], patterns: Any, gm: Any) -> None:
        self._watch(call, gm, patterns.pass_name or "patterns", patterns)

    def _direct(self, method: Any, call: Callable[[], Any], /, *args: Any, **kwargs: Any) -> None:
        self._watch(call, next(iter((*args, *kwargs.values()))), method.name, method.find())

    def _fired(self, call: Callable[[], Any], entry: Any, match: Any, graph: Any, _: Any) -> None:
        if self._firings is not None:
            with firing(entry, match, graph, self._firings):
                call()

    def _watch(self, call: Callable[[], Any], given: Any, name: str, function: Any) -> None:
        phase, module = self._phase, owning_module(given)
        # A pass that another calls is part of that one.
        if phase is None or module is None or self._firings is not None:
            return
        if (place := phase.place_of(module)) is None:
            return
        name, where = f"{name} in {place}" if place else name, defined_at(function)
        if graph := phase.changed():
            phase.add(graph, _UNOBSERVED)
        moves: list[Move] = []
        firings: list[Firing] = []
        self._listener.event_count += 1
        self.on_pass(phase.logged, MadeBy(name, (phase.name,), where))
        assert phase.fingerprint
        hooks = MoveHooks(phase.fingerprint.modules, moves, self._listener.warnings)
        self._firings, start = firings, time.perf_counter()
        try:
            call()
        except Exception as error:
            failed = phase.add(phase.last, name, where, one_line(error))
            failed.seconds, self._phase = time.perf_counter() - start, None
            self.on_pass(phase.logged, None)
            raise
        finally:
            self._firings, seconds = None, time.perf_counter() - start
            hooks.detach()
        if graph := phase.changed():
            step = phase.add(graph, name, where)
            step.seconds, step.moves, step.firings = seconds, moves, firings
        else:
            after = phase.logged.steps[-1] if phase.logged.steps else phase.logged
            after.idle.append(IdlePass(name, seconds, (phase.name,), where))
        self.on_pass(phase.logged, None)


def _unwrapped(function: Any) -> Any:
    """Unwrap a partial or a bound method, to give the function or the object that is the pass."""
    function = getattr(function, "func", function)
    is_entry = inspect.ismethod(function) and function.__name__ in ("apply", "__call__")
    return function.__self__ if is_entry else function
