"""Reads a `.pte` file into one graph for each method, showing what the runtime executes.

    contents = read_pte(Blob.of(Path("model.pte")), "model.pte")

A method is a list of instructions over a table of values, called slots, with no names or edges.
`file` reads that without the weights. `method` makes a node of each instruction, and `slots` makes
an edge from a slot's last writer to each reader. A delegate is opaque, except that `xnnpack` shows
XNNPACK's as a subgraph.

A view has no instruction, so an edge's shape may differ from what its reader sees. FLOPs are
therefore counted here, from the slots.
"""

from __future__ import annotations

from ...model.contents import Contents, unique_name
from ...model.errors import FxvizError, one_line
from ...model.graph import Graph
from ...ops.builder import GraphBuilder
from ...readers.pt2.archive import method_order
from .. import compat
from ..compat import importing
from ..flatbuffer import Blob
from ..instructions import StoredMethod, emitted
from .file import delegate_blobs, read_program
from .method import MethodReader
from .xnnpack import XNNPACK, decode_blobs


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
            builders.append(GraphBuilder(graphs[-1], f"{name} has a method of"))
            builders[-1].expect(sum(len(chain.instructions) for chain in plan.chains))
        blobs = [delegate_blobs(program, plan, segments) for plan in plans]
        decoded = decode_blobs([blob for each in blobs for blob in each if blob.backend == XNNPACK])
        for builder, plan, own in zip(builders, plans, blobs, strict=True):
            MethodReader(builder, plan, own, decoded).fill()
            emitted(builder.graph).stored = StoredMethod(file, plan, own, file.written_ns())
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
