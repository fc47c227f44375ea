"""The live FX objects that users pass: programs, modules and bare graphs."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from ...schema.bulk import in_bulk
from ...schema.graph import Graph
from ..delegation import mark_delegation
from ..request import Request
from .bodies import has_graph
from .graph import GraphReader
from .inference import infer_values
from .tracing import trace
from .untouched import outside_modes
from .values import MISSING, read_range, traced_value


def is_fx(source: Any) -> bool:
    return isinstance(source, torch.export.ExportedProgram | fx.Graph | torch.nn.Module)


def owning_module(source: Any) -> Any:
    if isinstance(source, torch.export.ExportedProgram):
        return source.graph_module
    return source.owning_module if isinstance(source, fx.Graph) else source


@outside_modes()
def read_fx(source: Any, request: Request, method: str = "forward") -> Graph:
    warnings: list[str] = []
    if isinstance(source, torch.nn.Module) and not has_graph(source):
        source = getattr(source, "_orig_mod", source)  # What torch.compile wrapped.
        source, warnings = trace(source, request)
    program = source if isinstance(source, torch.export.ExportedProgram) else None
    live = source if isinstance(source, fx.Graph) else source.graph
    owner = owning_module(source)
    earlier = request.earlier if request.earlier and request.earlier.snapshot else None
    program = program or _inherited(earlier and earlier.snapshot.levels[""].program, live)

    computed: dict[fx.Node, Any] = {}
    if request.has_examples and not program and _lacks_values(live):
        computed, failures = infer_values(live, owner, request)
        warnings += failures

    graph = Graph(method, "exported_program" if program else "fx_graph", (method,))
    graph.warnings = warnings
    with in_bulk():
        GraphReader(graph, live, computed, None if computed else earlier).read(live, owner, program)
    if program:
        declared = program.range_constraints.items()
        graph.ranges.update((str(symbol), read_range(bounds)) for symbol, bounds in declared)
    mark_delegation(graph)
    return graph


def _inherited(program: Any, graph: fx.Graph) -> Any:
    """An earlier stage's program, if this graph still takes just the inputs that it names."""
    if program is None:
        return None
    names = {node.name for node in graph.find_nodes(op="placeholder")}
    return program if names == {s.arg.name for s in program.graph_signature.input_specs} else None


def _lacks_values(graph: fx.Graph) -> bool:
    return any(
        node.op != "get_attr" and node.users and traced_value(node.meta) is MISSING
        for node in graph.nodes
    )
