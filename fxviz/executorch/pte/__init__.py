"""Reads a `.pte` file into one graph for each method, showing what the runtime executes.

    contents = read_pte(Blob.of(Path("model.pte")), "model.pte")

A method is a list of instructions over a table of values, called slots, with no names or edges.
`file` reads that without the weights. `method` makes a node of each instruction, and `slots` makes
an edge from a slot's last writer to each reader. A delegate is opaque, except that `xnnpack` shows
XNNPACK's as a subgraph. `weights` finds where each weight is stored, and `sizes` accounts for the
file's bytes. Neither torch nor ExecuTorch is imported.

A view has no instruction, so an edge's shape may differ from what its reader sees. FLOPs are
therefore counted here, from the slots.
"""

from __future__ import annotations

import ntpath
from pathlib import Path

from ...cost.size import keep_size
from ...model.contents import Contents, unique_name
from ...model.errors import guarded
from ...model.file_size import FileSize
from ...model.finding import Finding
from ...model.graph import Graph
from ...model.parts import Look, Value
from ...model.privacy import LEFT_OUT, public, redacted
from ...ops.builder import GraphBuilder
from ...readers.pt2.archive import method_order
from ..flatbuffer import Blob
from ..instructions import StoredMethod, emitted
from .file import delegate_blobs, newer_warning, read_program, read_weights, reading
from .method import MethodReader
from .sizes import Method, SizeCounter, index_parts, is_constant_method, keyed_parts
from .slots import describe_tensor


def read_pte(file: Blob, name: str) -> Contents:
    """Read a program that is all or part of a file. Its size is that of this part."""
    graphs: list[Graph] = []
    methods: list[Method] = []
    unknown: set[str] = set()
    with reading(name, "an ExecuTorch program"):
        program = read_program(file, unknown)
        # Methods that only return a constant come last, as a live program does not list them.
        plans = program.root.execution_plan
        for plan in sorted(plans, key=lambda p: (is_constant_method(p), method_order(p.name))):
            graph = Graph(unique_name(plan.name, (g.name for g in graphs)), "pte", (plan.name,))
            builder = GraphBuilder(graph, f"{name} has a method of")
            builder.expect(sum(len(chain.instructions) for chain in plan.chains))
            blobs = delegate_blobs(program, plan)
            reader = MethodReader(builder, plan, blobs, unknown)
            reader.fill()
            emitted(graph).stored = StoredMethod(file, plan, blobs, file.written_ns())
            graphs.append(graph)
            methods.append(Method(plan, reader.node_of, reader.decoded))
        if not graphs:
            raise ValueError("it has no methods")
    warnings = newer_warning(name, unknown) + [text for g in graphs for text in g.warnings]
    with guarded(warnings, "sizes"):
        assert isinstance(file.source, Path)
        size = SizeCounter(program, file.source.name, graphs[0], methods).measure_file(file.source)
        keep_size(graphs[0], size)
        for graph in (each for each in graphs if each.name in size.constants):
            # A label is kept in a shared file, so it must not hold a string.
            value = redacted(size.constants[graph.name]).replace(LEFT_OUT, "a string")
            graph["output"].look = Look("output", f"returns {value}")
        warnings += [size.note] * size.is_error
    return Contents(graphs, warnings=warnings)


def read_ptd(file: Blob, name: str) -> Contents:
    """Read a file of weights as a graph with a node for each, and no ops."""
    graph, unknown, short = Graph("weights", "ptd"), set[str](), ntpath.basename(name)
    builder = GraphBuilder(graph, f"{name} has")
    with reading(name, "a file of ExecuTorch's weights"):
        index = read_weights(file, unknown)
        for each in index.root.named_data:
            node, blob = builder.add(each.key, "placeholder", each.key), index.named[each.key]
            builder.set_role(node, "constant", each.key)
            layout = each.tensor_layout
            node.outputs = [
                describe_tensor(layout) if layout else Value("data", stored_bytes=len(blob))
            ]
        parts = list(keyed_parts(index, short).values())
        keep_size(builder.close(), FileSize(parts + index_parts(parts, index, short)))
    title = public("This file holds only weights.")
    advice = public(
        "To see the graph, open the .pte that it was written with, from the same folder."
    )
    Finding("size", "info", title, "", advice, graph, in_warnings=False).add_to([])
    return Contents([graph], warnings=newer_warning(name, unknown))
