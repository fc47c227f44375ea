"""A stage for each of Inductor's pre-grad, joint and post-grad passes that changes its graph.

A phase starts with a graph that torch logs. Its passes edit that module, or the bodies inside it,
in place. After each, the calls of all its nodes are held against those of the last stage, so a pass
that changed nothing costs one look at each node. Passes on any other graph, such as a pattern that
is being traced, are not the user's and are left out.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from operator import is_
from typing import TYPE_CHECKING, Any

from ...model.errors import one_line
from ...model.graph import Graph
from ...model.outline import IdlePass, MadeBy
from ...recording.listener import Listener
from ...recording.patching import defined_at, surround
from .. import compat
from ..compiles import InductorPass, LoggedGraph
from .capture import read_module

if TYPE_CHECKING:
    from .patterns import Firing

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
        self._marks = _marks_of(module)

    @property
    def last(self) -> Graph:
        return self.logged.live_graphs()[-1]

    def place_of(self, module: Any) -> str | None:
        """The name of the body that a pass is given, "" for the whole, or None for a stranger."""
        for name, each in self.module.named_modules():
            if each is module:
                return str(name)
        if self.name == "pre-grad" and _input_names(module) == _input_names(self.module):
            self.module = module  # Some fusions return a new module.
            return ""
        return None

    def changed(self) -> Graph | None:
        """The module as it is now, unless that is as the last stage has it."""
        marks, self._marks = self._marks, _marks_of(self.module)
        if len(marks) == len(self._marks) and all(map(is_, marks, self._marks)):
            return None
        graph = read_module(self.module, self.last)
        return None if _are_alike(self.last, graph) else graph

    def add(self, graph: Graph, name: str, where: str = "", error: str = "") -> InductorPass:
        step = InductorPass(graph, MadeBy(name, (self.name,), where, error=error))
        self.logged.steps.append(step)
        return step


def _input_names(module: Any) -> list[str]:
    return [node.name for node in module.graph.find_nodes(op="placeholder")]


def _marks_of(root: Any) -> list[Any]:
    """Objects that all stay the same while no call changes, as FX never edits `args` in place."""
    from ...fx.bodies import fetch, has_graph

    marks: list[Any] = []
    for module in filter(has_graph, root.modules()):
        for node in module.graph.nodes:
            marks += (node, node.name, node.target, node.args, node.kwargs)
            if node.op == "get_attr":
                marks.append(fetch(module, node.target))
    return marks


def _are_alike(old: Graph, new: Graph) -> bool:
    """A pass may give a node new `args` that equal its old ones."""
    assert old.snapshot and new.snapshot
    return len(old.by_id) == len(new.by_id) and all(
        a.live is b.live
        and (a.id, a.target) == (b.id, b.target)
        # `1 == 1.0`, and the two give other dtypes.
        and (a.args is b.args or repr(a.args) == repr(b.args))
        and not (a.op == "get_attr" and old.snapshot.weights_differ(a, b))
        for a, b in zip(old.walk(), new.walk(), strict=True)
    )


class PassWatcher:
    """Hears the passes of the thread that made it. `listener` is told of what it hears."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._thread = threading.get_ident()
        self._phase: _Phase | None = None
        # Those of the pass that is running, or None between passes.
        self._firings: list[Firing] | None = None
        # Told of each pass before it runs, and of None after it.
        self.on_pass: Callable[[LoggedGraph, MadeBy | None], None] = lambda logged, made_by: None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        hooks: list[tuple[Any, Callable[..., None]]] = [(compat.PATTERN_PASS, self._patterns)]
        hooks += [(each, self._observed) for each in compat.OBSERVED_PASSES]
        hooks += [(each, partial(self._direct, each)) for each in compat.DIRECT_PASSES]
        hooks += [(each, self._fired) for each in compat.FIRINGS]
        with contextlib.ExitStack() as stack:
            for method, around in hooks:
                stack.enter_context(surround(method, self._listener, around))
            try:
                yield
            finally:
                self._phase = None

    def follow(self, logged: LoggedGraph, module: Any) -> None:
        """torch has logged a graph, which may start a phase or end one."""
        if threading.get_ident() != self._thread or self._firings is not None:
            return
        if module is not None and logged.kind in _PHASES:
            self._phase = _Phase(logged, module)
        elif logged.kind.startswith(("after_", "aot_", "inductor_", "dynamo_")):
            self._phase = None

    def _observed(self, call: Callable[[], Any], observer: Any, pass_fn: Any) -> None:
        function = _behind(pass_fn)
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
        function = getattr(sys.modules[method.module], method.name)
        self._watch(call, next(iter((*args, *kwargs.values()))), method.name, function)

    def _fired(self, call: Callable[[], Any], entry: Any, match: Any, graph: Any, _: Any) -> None:
        from .patterns import firing

        if self._firings is not None:
            with firing(entry, match, graph, self._firings):
                call()

    def _watch(self, call: Callable[[], Any], given: Any, name: str, function: Any) -> None:
        from ...fx.sources import owning_module
        from ...recording.hooks import HookListener

        phase, module = self._phase, owning_module(given)
        # A pass that another calls is part of that one.
        if phase is None or module is None or self._firings is not None:
            return
        if (place := phase.place_of(module)) is None:
            return
        name, where = f"{name} in {place}" if place else name, defined_at(function)
        if graph := phase.changed():
            phase.add(graph, _UNOBSERVED)
        hooks = HookListener()
        firings: list[Firing] = []
        self._listener.heard += 1
        self.on_pass(phase.logged, MadeBy(name, (phase.name,), where))
        with hooks.listening():
            hooks.watch([phase.last])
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
        if graph := phase.changed():
            step = phase.add(graph, name, where)
            step.seconds, step.moves, step.firings = seconds, hooks.moves(), firings
        else:
            after = phase.logged.steps[-1] if phase.logged.steps else phase.logged
            after.idle.append(IdlePass(name, seconds, (phase.name,), where))
        self.on_pass(phase.logged, None)


def _behind(function: Any) -> Any:
    """The function or the object that is a pass, without the partial or the method round it."""
    function = getattr(function, "func", function)
    is_entry = inspect.ismethod(function) and function.__name__ in ("apply", "__call__")
    return function.__self__ if is_entry else function
