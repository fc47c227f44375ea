"""Gets a graph from an `nn.Module`."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from ...schema.errors import FxvizError, one_line
from ..request import Request
from .untouched import untouched


def trace(model: torch.nn.Module, request: Request) -> tuple[Any, list[str]]:
    """An ExportedProgram or else a GraphModule, with warnings."""
    name = type(model).__name__
    if not request.has_examples:
        raise FxvizError(
            f"{name} is an nn.Module, which has no graph until it is traced. "
            "Pass example_inputs=(x, ...), or trace it first with torch.fx.symbolic_trace()."
        )
    try:
        with untouched(model):
            program = torch.export.export(
                model, request.args, request.kwargs, dynamic_shapes=request.dynamic_shapes
            )
        return program, []
    except Exception as error:
        failure = error
    try:
        with untouched(model):
            tracer = fx.Tracer()
            tracer.proxy_buffer_attributes = True
            tracer.record_stack_traces = True
            graph = tracer.trace(model)
            traced = fx.GraphModule(tracer.root, graph, name)
    except Exception as error:
        raise FxvizError(
            f"{name} could not be traced. torch.export failed with {one_line(failure)} "
            f"torch.fx.symbolic_trace then failed with {one_line(error)} "
            "Check example_inputs, and write branches on a tensor's value with torch.cond."
        ) from failure
    return traced, [
        f"torch.export failed on {name} with {one_line(failure)} "
        "This graph is from torch.fx.symbolic_trace instead."
    ]
