"""Readers turn sources into graphs. They know nothing of the viewer."""

from __future__ import annotations

import os
import sys
from typing import Any

from .files import read_file
from .schema.contents import Contents
from .schema.copies import copy_contents, copy_graph
from .schema.errors import FxvizError
from .schema.graph import Graph
from .schema.request import Request


def is_nir(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("nir"), "NIRNode", ()))


def read(source: Any, request: Request) -> Contents:
    contents = _read(source, request)
    is_new = not isinstance(source, Contents | Graph)
    if is_new and any(graph.kind == "nir" for graph in contents.graphs):
        request.use("dt")
    return contents


def _read(source: Any, request: Request) -> Contents:
    if isinstance(source, str | os.PathLike):
        return read_file(source, request.dt)
    if isinstance(source, Contents):
        return copy_contents(source)
    if isinstance(source, Graph):
        return Contents([copy_graph(source)], warnings=source.warnings)
    if isinstance(source, getattr(sys.modules.get("networkx"), "Graph", ())):
        from .sources.networkx import read_networkx

        return Contents([read_networkx(source)])
    if is_nir(source):
        from .sources.nir import read_nir

        return read_nir(source, request.dt)
    # A live object cannot exist unless the user has imported torch, so we need not.
    if "torch" in sys.modules:
        from .sources.eager.capture import capture, is_model
        from .sources.executorch.live import read_executorch
        from .sources.fx.sources import is_fx, read_fx

        if type(source).__name__ == "ETRecord":
            from .sources.executorch.etrecord import read_live_etrecord

            return read_live_etrecord(source)
        if isinstance(source, tuple):  # What `_dynamo.export` and a pass return.
            source = getattr(source, "graph_module", source)
        graphs = read_executorch(source, request)
        if not graphs and is_model(source, request):
            graphs = [capture(source, request)]
        if graphs := graphs or ([read_fx(source, request)] if is_fx(source) else []):
            return Contents(graphs, warnings=[text for graph in graphs for text in graph.warnings])
    raise FxvizError(
        f"fxviz cannot draw an object of type {type(source).__name__}. Pass an ExportedProgram, a "
        "GraphModule, an fx.Graph, a module or function with example_inputs, an ExecuTorch "
        "program, a NIR graph, a networkx DiGraph, or the path of a file."
    )
