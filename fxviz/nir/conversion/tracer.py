"""The FX tracer behind `trace_for_nir`. Importing this module imports torch."""

from __future__ import annotations

import inspect
from typing import Any

from torch import fx, nn

from ...fx.state import traced_safely
from ..compat import is_marked_leaf
from ..libraries import library_of

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def is_primitive(module: nn.Module) -> bool:
    """Whether every converter treats the module as one layer, without tracing into it."""
    home = type(module).__module__
    library = home.startswith(("torch.nn.", "torch.ao.nn.", "snntorch."))
    spiking = library_of(module)
    is_neuron = bool(spiking and home.startswith(spiking.package) and spiking.step(module))
    return is_marked_leaf(module) or is_neuron or (library and not isinstance(module, _CONTAINERS))


class _Tracer(fx.Tracer):
    def __init__(self, leaves: set[str]) -> None:
        super().__init__()
        self.record_stack_traces = True
        self.leaves = leaves
        self.failed: nn.Module | None = None

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return module_qualified_name in self.leaves or is_primitive(m)

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        try:
            return super().call_module(m, forward, args, kwargs)
        except Exception:
            if self.failed is None:
                self.failed = m
            raise


def trace_to_leaves(model: nn.Module, leaves: set[str]) -> fx.GraphModule:
    """Trace a model. If that fails, trace its first step, with optional states set to None."""
    try:
        return _trace(model, leaves, None)
    except Exception:
        later = list(inspect.signature(model.forward).parameters.values())[1:]
        optional = {each.name: None for each in later if each.default is None}
        if not optional:
            raise
    return _trace(model, leaves, optional)


def _trace(model: nn.Module, leaves: set[str], fixed: dict[str, None] | None) -> fx.GraphModule:
    """Trace a model, making a leaf of each childless module that fails.

    Most neurons branch on their state, and so cannot be traced.
    """
    paths = {id(module): path for path, module in model.named_modules()}
    while True:
        tracer = _Tracer(leaves)
        try:
            with traced_safely(model):
                graph = tracer.trace(model, fixed)
                return fx.GraphModule(tracer.root, graph, type(model).__name__)
        except Exception:
            path = paths.get(id(tracer.failed))
            if not path or path in leaves or list(model.get_submodule(path).children()):
                raise
            leaves = leaves | {path}


def as_one_call(model: nn.Module) -> fx.GraphModule:
    name = type(model).__name__
    graph = fx.Graph()
    graph.output(graph.call_module(name.lower(), (graph.placeholder("x"),)))
    return fx.GraphModule({name.lower(): model}, graph, name)
