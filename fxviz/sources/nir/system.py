"""The readers of NIR graphs, and NIR's part in comparing a model with its export."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

from ...schema.change import Change
from ...schema.contents import Contents
from ...schema.errors import FxvizError
from ...schema.graph import Graph
from ...schema.reading import File, Reader
from ...schema.request import Request
from .. import System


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

            try:
                return build(tree, request.option("dt"))
            except FxvizError as error:
                raise FxvizError(f"{source.name} cannot be read. {error}") from error


class LiveNir(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, getattr(sys.modules.get("nir"), "NIRNode", ()))

    def read(self, source: Any, request: Request) -> Contents:
        from .build import build
        from .live import node_tree

        return build(node_tree(source), request.option("dt"))


class ModelForNir(Reader):
    """A plain module that is held against NIR is traced as nirtorch traces it, and not exported."""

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

        return read_fx(trace_for_nir(source, nir, module_map), request)


class Nir(System):
    def describe(self, contents: Contents, request: Request) -> None:
        if (module_map := _module_map(request)) is not None:
            from .conversion import mark_unconvertible

            for graph in contents.graphs:
                mark_unconvertible(graph, module_map)
            contents.warnings = [text for graph in contents.graphs for text in graph.warnings]

    def link(self, before: Graph, after: Graph) -> tuple[Change, list[str]] | None:
        if "nir" not in (before.kind, after.kind):
            return None
        from .conversion import link_nir

        return link_nir(before, after)

    def add_recording(self, contents: Contents, data: Any, which: Graph | str | int | None) -> None:
        from .activity import add_recording

        add_recording(contents, data, which)


SYSTEM = Nir(NirFile(), LiveNir(), ModelForNir())
