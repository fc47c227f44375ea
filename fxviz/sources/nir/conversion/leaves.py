"""Traces a module down to the leaves that NIR has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ....schema.errors import FxvizError, one_line
from ....schema.graph import Graph
from .names import named_paths

if TYPE_CHECKING:
    from torch import fx, nn


def trace_for_nir(
    model: nn.Module, nir: Graph | None, module_map: Mapping[Any, Any] | None
) -> fx.GraphModule:
    """The leaves are the modules that `nir` names, and those of the classes in `module_map`."""
    from .tracer import as_one_call, is_primitive, trace_to_leaves

    modules = dict(model.named_modules(remove_duplicate=False))
    classes = tuple(module_map or ())
    leaves = named_paths(modules, nir) if nir else set()
    leaves |= {path for path, module in modules.items() if path and isinstance(module, classes)}
    alone = nir is not None and 1 in (len(modules), len(nir.nodes))
    if type(model) in classes or is_primitive(model) or alone:
        return as_one_call(model)
    try:
        return trace_to_leaves(model, leaves)
    except Exception as error:
        if nir is not None and not leaves:
            return as_one_call(model)
        raise FxvizError(
            f"{type(model).__name__} could not be traced symbolically: {one_line(error)} "
            "Pass the module that computes one time step, with no branch or loop on a tensor, "
            "or a GraphModule that you traced yourself."
        ) from error
