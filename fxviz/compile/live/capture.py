"""Finds the GraphModule behind each graph that torch logs, and reads it there and then.

torch prints a module just before it logs the text, so the module is the one that was last printed
to that very text. A cache hit logs a stored text and prints nothing, and that graph stays text.
"""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Mapping
from types import CodeType
from typing import Any

import torch

from ...fx.origins import class_name
from ...model.graph import Graph
from ...model.request import Request
from ...recording.patching import defined_at
from ..compat import compiled_frame
from ..compiles import CompileAttempt, LoggedGraph
from ..locations import split_resumed
from .arguments import arguments_of

# The forward and the backward graph are both printed before either is logged.
_MOST_PENDING = 4
# What Inductor appends to the text of a pre-grad graph.
_TRAILER = "\n\n # graph id"


def read_module(module: Any, earlier: Graph | None) -> Graph:
    """Read a module as a stage, and reuse the nodes that have not changed since `earlier`."""
    from ...fx.sources import read_fx

    return read_fx(module, Request(earlier=earlier))


class Capture:
    """Reads the module behind each logged graph. With `exports`, also outside any compile."""

    def __init__(self, exports: bool) -> None:
        self._exports = exports
        self._printed: deque[tuple[str, Any]] = deque(maxlen=_MOST_PENDING)

    def printed(self, text: str, module: Any, /, *args: Any, **kwargs: Any) -> None:
        self._printed.append((text, module))

    def forget(self) -> None:
        self._printed.clear()

    def name(self, compile: CompileAttempt) -> None:
        """Give a title to a compile that has just started."""
        self.forget()
        if frame := compiled_frame():
            compile.title, compile.where = title_of(*frame)

    def read(self, compile: CompileAttempt, logged: LoggedGraph, payload: str) -> Any:
        """Read the module of a graph that has just been logged, and return that module, if any."""
        module = self._take(payload)
        is_compile = compile.id != "-" or any("_grad" in each.kind for each in compile.graphs)
        if module is None or not (is_compile or self._exports):
            return None
        stages = (graph for each in reversed(compile.graphs) for graph in each.live_graphs()[::-1])
        earlier = next((g for g in stages if g.snapshot and g.snapshot.is_of(module)), None)
        logged.live = read_module(module, earlier)
        if logged.kind == "dynamo_output_graph" and (frame := compiled_frame()):
            from .inputs import CompiledCall

            logged.call = CompiledCall.of_frame(module.graph, arguments_of(*frame))
            logged.call.root_class = root_class(*frame)
        return module

    def _take(self, payload: str) -> Any:
        for index in reversed(range(len(self._printed))):
            text, module = self._printed[index]
            if payload is text or payload.startswith(text + _TRAILER):
                del self._printed[index]
                return module
        return None


_FORWARDS_ALL = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def title_of(code: CodeType, variables: Mapping[str, Any]) -> tuple[str, str]:
    """Return the function's name, with its module's class if it has one, and its location."""
    owner, name, where = _called(code, variables)
    name += split_resumed(code.co_name)[1]
    return name if owner is None else f"{type(owner).__name__}.{name}", where


def root_class(code: CodeType, variables: Mapping[str, Any]) -> str:
    owner = _called(code, variables)[0]
    return "" if owner is None else class_name(type(owner))


def _called(code: CodeType, variables: Mapping[str, Any]) -> tuple[Any, str, str]:
    """Return the module that the frame is a method of, if any, and its name and location."""
    name, where = split_resumed(code.co_name)[0], f"{code.co_filename}:{code.co_firstlineno}"
    owner = variables.get("self", next(iter(arguments_of(code, variables).values()), None))
    if (function := _wrapped(code, variables)) is not None:
        if isinstance(function, torch.nn.Module):
            function = function.forward
        owner = getattr(function, "__self__", owner)
        name, where = getattr(function, "__name__", name), defined_at(function) or where
    is_method = isinstance(owner, torch.nn.Module) and hasattr(type(owner), name)
    return owner if is_method else None, name, where


def _wrapped(code: CodeType, variables: Mapping[str, Any]) -> Any:
    """Return the one function or module to which a wrapper hands all its arguments, or None."""
    if code.co_flags & _FORWARDS_ALL != _FORWARDS_ALL:
        return None
    closed = (variables.get(name) for name in code.co_freevars)
    called = [
        each for each in closed if inspect.isroutine(each) or isinstance(each, torch.nn.Module)
    ]
    return called[0] if len(called) == 1 else None
