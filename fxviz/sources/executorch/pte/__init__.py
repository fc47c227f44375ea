"""A `.pte` file: what the ExecuTorch runtime executes, as one graph for each method."""

from __future__ import annotations

from ....schema.contents import Contents, unique_name
from ....schema.errors import FxvizError, one_line
from ....schema.graph import Graph
from ....schema.limits import check_limit
from .blobs import decode_blobs
from .method import MethodReader


def read_pte(data: bytes, name: str) -> Contents:
    try:
        from executorch.exir._serialize._program import deserialize_pte_binary
    except ImportError as error:
        raise FxvizError(
            f"{name} is an ExecuTorch program, and reading it needs the executorch package "
            f'({one_line(error)}). Run: pip install "fxviz[executorch]"'
        ) from error
    graphs: list[Graph] = []
    try:
        file = deserialize_pte_binary(data)
        # Older releases return the program itself.
        program = getattr(file, "program", file)
        for plan in program.execution_plan:
            steps = sum(len(chain.instructions) for chain in plan.chains)
            check_limit("NODES", steps, f"{name} has a method of")
        blobs = decode_blobs(program)
        for plan in program.execution_plan:
            method = str(plan.name)
            graph = Graph(unique_name(method, (g.name for g in graphs)), "pte", (method,))
            MethodReader(graph, program, plan, blobs).fill()
            graphs.append(graph)
        if not graphs:
            raise ValueError("it has no methods")
    except FxvizError:
        raise
    except Exception as error:
        raise FxvizError(
            f"{name} is an ExecuTorch program that was cut short or damaged, or is of another "
            f"version ({one_line(error)}). Copy it again as binary, or save it again."
        ) from error
    return Contents(graphs, warnings=[text for graph in graphs for text in graph.warnings])
