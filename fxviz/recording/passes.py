"""Wraps passes and pass managers so that each pass is watched, and behaves as before."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..schema.errors import FxvizError

# Given a pass's name, its argument, and the call that runs it.
Watch = Callable[[str, Any, Callable[[], Any]], Any]


def wrap_passes(passes: Any, watch: Watch) -> Any:
    if isinstance(passes, list | tuple):
        return [wrap_passes(each, watch) for each in passes]
    if isinstance(getattr(passes, "passes", None), list):
        return _wrap_manager(passes, watch)
    if not callable(passes) or isinstance(passes, type):
        raise FxvizError(
            f"wrap() was given {passes!r}. It takes a pass, a list of passes or a PassManager, "
            "and a pass that is a class must be made first: MyPass()."
        )
    name = _name_of(passes)
    if inspect.isroutine(passes) or isinstance(passes, functools.partial):

        @functools.wraps(passes)
        def watched(graph: Any, *args: Any, **kwargs: Any) -> Any:
            return watch(name, graph, lambda: passes(graph, *args, **kwargs))

        return watched

    # Managers treat a pass by its class, so the stand-in must be of that class too.
    def call(_: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        return watch(name, graph, lambda: passes(graph, *args, **kwargs))

    stand_in: Any = object.__new__(_subclass(passes, call))
    stand_in.__dict__ = vars(passes)
    return stand_in


def _subclass(original: Any, call: Any) -> type:
    kind = type(original)
    return type(kind)(kind.__name__, (kind,), {"__call__": call})  # type: ignore[misc,no-any-return]


def _wrap_manager(manager: Any, watch: Watch) -> Any:
    twin = copy.copy(manager)
    twin.passes = list(manager.passes)
    # Constraints name passes by identity, so they are settled before the passes are wrapped.
    if getattr(twin, "constraints", None):
        (getattr(twin, "solve_constraints", None) or twin.validate)()
        twin.constraints = []
    twin.passes = wrap_passes(twin.passes, watch)
    return twin


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", None) or type(function).__name__)


def result_of(returned: Any, given: Any) -> Any:
    """The graph that a pass leaves. One that works in place may return anything, or nothing."""
    if not hasattr(returned, "graph") and hasattr(returned, "modified"):
        returned = getattr(returned, "exported_program", None) or returned.graph_module
    return returned if hasattr(returned, "graph") or hasattr(returned, "methods") else given
