"""Wraps passes and pass managers so that each pass is watched, and behaves as before."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

from ..model.errors import FxvizError

# Given a pass, the method that it is for if that is known, its argument, and the call that
# runs it.
Watch = Callable[[Any, str | None, Any, Callable[[], Any]], Any]


def wrap_passes(passes: Any, watch: Watch, method: str | None = None) -> Any:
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

    # Managers treat a pass by its class, so the stand-in must be of that class too.
    subclass = types.new_class(kind.__name__, (kind,), None, lambda own: own.update({entry: call}))
    if is_class:
        return subclass
    stand_in: Any = object.__new__(subclass)
    stand_in.__dict__ = vars(passes)
    return stand_in


def _wrap_manager(manager: Any, watch: Watch, method: str | None) -> Any:
    twin = copy.copy(manager)
    twin.passes = list(manager.passes)
    # Constraints name passes by identity, so they are settled before the passes are wrapped.
    if getattr(twin, "constraints", None):
        (getattr(twin, "solve_constraints", None) or twin.validate)()
        twin.constraints = []
    twin.passes = wrap_passes(twin.passes, watch, method)
    return twin


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    given = getattr(function, "__name__", None) or getattr(function, "pass_name", None)
    return given if isinstance(given, str) else type(function).__name__


def is_unmodified_module(returned: Any) -> bool:
    """Whether a pass returned a module, not a whole program, and marked it as not modified."""
    return not getattr(returned, "modified", True) and not hasattr(returned, "exported_program")


def result_of(returned: Any, given: Any) -> Any:
    """The graph that a pass leaves. One that works in place may return anything, or nothing."""
    if not hasattr(returned, "graph") and hasattr(returned, "modified"):
        returned = getattr(returned, "exported_program", None) or returned.graph_module
    return returned if hasattr(returned, "graph") or hasattr(returned, "methods") else given
