"""The live FX objects that users pass: programs, modules and bare graphs."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from ...schema.bulk import in_bulk
from ...schema.errors import sentence
from ...schema.graph import Graph, Node
from ...schema.parts import Note
from ...schema.request import Request
from .bodies import has_graph
from .compat import outside_modes
from .graph import GraphReader
from .inference import infer_values
from .nesting import Convention
from .partitions import mark_delegation
from .snapshot import FxSnapshot, snapshot_of
from .values import MISSING, read_range, traced_value


def is_fx(source: Any) -> bool:
    return isinstance(source, torch.export.ExportedProgram | fx.Graph) or has_graph(source)


def owning_module(source: Any) -> Any:
    if isinstance(source, torch.export.ExportedProgram):
        return source.graph_module
    return source.owning_module if isinstance(source, fx.Graph) else source


@outside_modes()
def read_fx(
    source: Any,
    request: Request,
    method: str = "forward",
    *,
    owner: torch.nn.Module | None = None,
    convention: Convention | None = None,
) -> Graph:
    """`owner` and `convention` are for a bare graph that was recorded from a call."""
    program = source if isinstance(source, torch.export.ExportedProgram) else None
    live = source if isinstance(source, fx.Graph) else source.graph
    owner = owning_module(source) if owner is None else owner
    earlier = request.earlier if request.earlier and request.earlier.snapshot else None
    program = program or _inherited(earlier and snapshot_of(earlier).levels[""].program, live)

    computed: dict[fx.Node, Any] = {}
    failures: dict[fx.Node, str] = {}
    if request.has_examples and not program and _lacks_values(live):
        request.use("example_inputs", "example_kwargs")
        computed, failures = infer_values(live, owner, request)

    graph = Graph(method, "exported_program" if program else "fx_graph", (method,))
    graph.snapshot = FxSnapshot(convention)
    with in_bulk():
        GraphReader(graph, live, computed, None if computed else earlier).read(live, owner, program)
    for failed, error in failures.items():
        text = mark_failure(graph.find(failed), sentence(error))
        graph.warnings.append(
            f"Node {failed.name!r} failed on example_inputs with {text} "
            "Its shape, and those that depend on it, are unknown."
        )
    if program:
        declared = program.range_constraints.items()
        graph.ranges.update((str(symbol), read_range(bounds)) for symbol, bounds in declared)
    mark_delegation(graph)
    return graph


def mark_failure(node: Node, error: str) -> str:
    """Notes on a node the error that it raised and its inputs' shapes, and returns that text."""
    used = (node.graph[id] for id in node.inputs)
    shapes = [f"{each.name}: {', '.join(map(str, each.outputs))}" for each in used if each.outputs]
    text = error + f" Its inputs were {'; '.join(shapes)}." if shapes else error
    node.notes += (Note("Failed", text, "error"),)
    return text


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
