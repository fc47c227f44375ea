"""Keeps the two ends of a live compile: the user's call, and the callable that the backend made."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from operator import is_
from typing import Any

import torch
from torch import fx

from ...fx.compat import outside_modes
from ...fx.nesting import Nest, flatten
from .. import compat
from .arguments import arguments_of
from .inputs import CompiledCall


@dataclass(eq=False)
class WholeCall:
    """The user's call of a compiled function, which graph breaks may split into many graphs."""

    function: Callable[..., Any]
    compile: Callable[[Any], Any]
    # Its positional and keyword inputs.
    nest: Nest
    tensors: list[torch.Tensor]
    # Whether the frame that was compiled takes these very tensors, as the first one does.
    feeds_frame: bool
    is_grad_enabled: bool


@dataclass(eq=False)
class BackendCall:
    """One of Dynamo's graphs as the backend got it, and what the backend returned."""

    module: fx.GraphModule
    call: CompiledCall
    backend: Callable[..., Any]
    compiled: Callable[..., Any]
    whole: WholeCall
    is_grad_enabled: bool
    # Whether the backend rewrote the graph, and left FX to run it.
    is_rewrite: bool

    @classmethod
    def watch(
        cls, compile: Callable[[], Any], module: fx.GraphModule, call: CompiledCall
    ) -> BackendCall | None:
        """Call the backend. Return None for a graph that no `torch.compile` asked for."""
        frame, wrappers = compat.compiled_frame(), compat.wrapper_calls()
        if not frame or not wrappers or torch.compiler.is_exporting():
            return None
        outer = wrappers[-1]
        with outside_modes():
            tensors, nest = flatten((outer.args, outer.kwargs))
            framed = flatten(list(arguments_of(*frame).values()))[0]
            feeds_frame = len(framed) == len(tensors) and all(map(is_, framed, tensors))
            tensors = [each.detach().requires_grad_(each.requires_grad) for each in tensors]
        original, is_grad_enabled = copy_module(module), torch.is_grad_enabled()
        whole = WholeCall(
            outer.function, outer.compile, nest, tensors, feeds_frame, is_grad_enabled
        )
        compiled = compile()
        made = inspect.unwrap(compiled)
        is_rewrite = isinstance(getattr(made, "__self__", made), fx.GraphModule)
        backend = wrappers[0].backend
        return cls(original, call, backend, compiled, whole, is_grad_enabled, is_rewrite)


def copy_module(module: fx.GraphModule) -> fx.GraphModule:
    """Copy a module's graph, which a backend may rewrite in place. The weights are shared."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    return fx.GraphModule(module, graph)
