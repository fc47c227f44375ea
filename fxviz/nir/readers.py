"""The readers of NIR graphs, and of a model that is compared with its NIR export."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.graph import Graph
from ..model.request import Request
from ..readers.reader import File, Reader


def _module_map(request: Request) -> Any:
    given = request.option("nir_module_map")
    if given is not None and not isinstance(given, Collection):
        kind = type(given).__name__
        raise FxvizError(f"nir_module_map is a {kind}. Pass the dict that nirtorch would get.")
    return given


class NirFile(Reader):
    def takes(self, source: Any) -> bool:
        if not isinstance(source, File) or not source.head:
            return False
        return source.head.startswith(b"\x89HDF") or source.path.suffix.lower() == ".nir"

    def read(self, source: File, request: Request) -> Contents:
        from .hdf5 import open_tree

        with open_tree(source.path, source.name, "graph") as tree:
            # It needs numpy, which may be missing until h5py is known to be there.
            from .build import build
            from .simulation.stage import NirOrigin

            origin = NirOrigin.of_file(request.option("dt"), tree, source.path)
            try:
                contents = build(origin.tree or tree, origin.dt)
            except FxvizError as error:
                raise FxvizError(f"{source.name} cannot be read. {error}") from error
        contents.graphs[0].extras[NirOrigin] = origin
        return contents


class LiveNir(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, getattr(sys.modules.get("nir"), "NIRNode", ()))

    def read(self, source: Any, request: Request) -> Contents:
        from .build import build
        from .live import node_tree
        from .simulation.stage import NirOrigin

        tree, dt = node_tree(source), request.option("dt")
        contents = build(tree, dt)
        contents.graphs[0].extras[NirOrigin] = NirOrigin(dt, tree)
        return contents


class ModelForNir(Reader):
    """Traces a module as nirtorch does, in place of exporting it, to compare it with NIR."""

    needs_context = True

    def takes(self, source: Any) -> bool:
        torch = sys.modules.get("torch")
        return bool(torch and isinstance(source, torch.nn.Module) and not hasattr(source, "graph"))

    def read(self, source: Any, request: Request) -> Graph | None:
        nir = next((graph for graph in request.beside if graph.kind == "nir"), None)
        module_map = _module_map(request)
        if nir is None and module_map is None:
            return None
        from ..fx.sources import read_fx
        from .conversion import trace_for_nir
        from .simulation.stage import TracedModel

        graph = read_fx(trace_for_nir(source, nir, module_map), request)
        graph.extras[TracedModel] = TracedModel(source)
        return graph


def mark_unconvertible_nodes(contents: Contents, request: Request) -> None:
    """Mark the nodes that nirtorch could not convert, if the user gave a `nir_module_map`."""
    if (module_map := _module_map(request)) is not None:
        from .conversion import mark_unconvertible

        for graph in contents.graphs:
            mark_unconvertible(graph, module_map)
        contents.warnings = [text for graph in contents.graphs for text in graph.warnings]
