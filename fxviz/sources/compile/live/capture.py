"""Finds the GraphModule behind each graph that torch logs, and reads it there and then.

torch prints a module just before it logs the text, so the module is the one that was last printed
to that very text. A cache hit logs a stored text and prints nothing, and that graph stays text.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from ....schema.graph import Graph
from ....schema.request import Request
from ..compat import compiled_frame
from ..compiles import Compile, Logged

# The forward and the backward graph are both printed before either is logged.
_MOST_PENDING = 4
# What Inductor appends to the text of a pre-grad graph.
_TRAILER = "\n\n # graph id"


def read_module(module: Any, earlier: Graph | None) -> Graph:
    """Nodes that are as they were in `earlier` are not read again."""
    from ...fx.sources import read_fx

    return read_fx(module, Request(earlier=earlier))


class Capture:
    """`exports` is whether to read the graphs that torch logs outside any compile."""

    def __init__(self, exports: bool) -> None:
        self._exports = exports
        self._printed: deque[tuple[str, Any]] = deque(maxlen=_MOST_PENDING)

    def printed(self, text: str, module: Any, /, *args: Any, **kwargs: Any) -> None:
        self._printed.append((text, module))

    def forget(self) -> None:
        self._printed.clear()

    def name(self, compile: Compile) -> None:
        """Titles a compile that has just started."""
        from .frames import title_of

        self.forget()
        if frame := compiled_frame():
            compile.title, compile.where = title_of(*frame)

    def read(self, compile: Compile, logged: Logged, payload: str) -> Any:
        """Gives a graph that has just been logged its live form. Returns its module, if any."""
        module = self._take(payload)
        is_compile = compile.id != "-" or any("_grad" in each.kind for each in compile.graphs)
        if module is None or not (is_compile or self._exports):
            return None
        stages = (graph for each in reversed(compile.graphs) for graph in each.live_graphs()[::-1])
        earlier = next((g for g in stages if g.snapshot and g.snapshot.is_of(module)), None)
        logged.live = read_module(module, earlier)
        if logged.kind == "dynamo_output_graph" and (frame := compiled_frame()):
            from .frames import arguments_of, root_class
            from .inputs import Call

            logged.call = Call.of_frame(module.graph, arguments_of(*frame))
            logged.call.root_class = root_class(*frame)
        return module

    def _take(self, payload: str) -> Any:
        for index in reversed(range(len(self._printed))):
            text, module = self._printed[index]
            if payload is text or payload.startswith(text + _TRAILER):
                del self._printed[index]
                return module
        return None
