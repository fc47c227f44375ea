"""A `.pte` file: what the ExecuTorch runtime executes, as one graph for each method.

A method is a list of instructions over a table of slots, with no names and no edges. `file.py`
reads that without the weights. `method.py` makes a node of each instruction, `slots.py` an edge
from whoever last wrote a slot to whoever reads it, and `values.py` describes what a slot holds. A
delegate is opaque, except for XNNPACK's, whose blob `blobs.py` decodes and `xnnpack.py` draws as
a subgraph.

A view has no instruction, so an edge may carry another shape than its reader sees. FLOPs are
therefore counted here, from the slots themselves.
"""

from __future__ import annotations

from ...model.contents import Contents, unique_name
from ...model.errors import FxvizError, one_line
from ...model.graph import Graph
from ...ops.builder import GraphBuilder
from ...readers.pt2.archive import method_order
from .. import compat
from ..compat import importing
from .file import XNNPACK, Blob, decode_blobs, delegate_blobs, read_program
from .method import MethodReader


def read_pte(file: Blob, name: str) -> Contents:
    with importing(f"{name} is an ExecuTorch program, and reading it"):
        deserialize = compat.pte_deserializer()
    graphs: list[Graph] = []
    try:
        program, segments = read_program(file, deserialize)
        # Methods that only return a constant come last, as a live program does not list them.
        plans = sorted(
            program.execution_plan,
            key=lambda plan: (
                not plan.inputs and not plan.operators and not plan.delegates,
                method_order(str(plan.name)),
            ),
        )
        builders = []
        for plan in plans:
            method = str(plan.name)
            graphs.append(Graph(unique_name(method, (g.name for g in graphs)), "pte", (method,)))
            builders.append(GraphBuilder.filling(graphs[-1], f"{name} has a method of"))
            builders[-1].expect(sum(len(chain.instructions) for chain in plan.chains))
        blobs = [delegate_blobs(program, plan, segments) for plan in plans]
        decoded = decode_blobs([blob for each in blobs for blob in each if blob.backend == XNNPACK])
        for builder, plan, own in zip(builders, plans, blobs, strict=True):
            MethodReader(builder, plan, own, decoded).fill()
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
