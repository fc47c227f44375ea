"""The readers of ExecuTorch's files and of its live programs."""

from __future__ import annotations

import re
import sys
from typing import Any

from ..model.contents import Contents
from ..model.errors import FxvizError, guarded
from ..model.graph import Graph
from ..model.request import Request
from ..readers.builtin import Pt2File
from ..readers.reader import File, Reader


class PteFile(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and bool(re.fullmatch(rb"ET\d\d", source.head[4:8]))

    def read(self, source: File, request: Request) -> Contents:
        from .flatbuffer import Blob
        from .pte import read_pte

        return read_pte(Blob.of(source.path), source.name)


class PtdFile(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and bool(re.fullmatch(rb"FT\d\d", source.head[4:8]))

    def read(self, source: File, request: Request) -> Contents:
        from .flatbuffer import Blob
        from .pte import read_ptd

        return read_ptd(Blob.of(source.path), source.name)


class PtnFile(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and "program.ptg" in source.members

    def read(self, source: File, request: Request) -> Contents:
        from .native import read_ptn

        return read_ptn(source)


class BundleFile(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and bool(re.fullmatch(rb"BP\d\d", source.head[4:8]))

    def read(self, source: File, request: Request) -> Contents:
        from .containers import read_bundle

        return read_bundle(source)


class PackageFile(Pt2File):
    """A `.pt2`, with any `.pte` files in it, and its size."""

    def read(self, source: File, request: Request) -> Contents | None:
        from .containers import add_packed_programs

        return add_packed_programs(source, super().read(source, request))


class DumpFile(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and bool(re.match(rb"(?s)(.{4}){1,2}ED0\d", source.head))

    def read(self, source: File, request: Request) -> Contents:
        raise FxvizError(
            f"{source.name} is an ETDump, which holds no graph. Load its ETRecord or .pte file, "
            "and pass this one to add_etdump()."
        )


class Record(Reader):
    def takes(self, source: Any) -> bool:
        if isinstance(source, File):
            return "ETRECORD_V0" in source.members
        return type(source).__name__ == "ETRecord"

    def read(self, source: Any, request: Request) -> Contents:
        from .etrecord import read_etrecord, read_live_etrecord

        if isinstance(source, File):
            return read_etrecord(source.path, source.name)
        return read_live_etrecord(source)


class LiveProgram(Reader):
    needs_context = True

    def takes(self, source: Any) -> bool:
        if "executorch.exir" not in sys.modules or isinstance(source, File):
            return False
        from .live import is_executorchs

        return is_executorchs(source)

    def read(self, source: Any, request: Request) -> list[Graph]:
        from .instructions import is_emitted
        from .live import place_bodies, read_executorch

        graphs = read_executorch(source, request)
        for graph in filter(is_emitted, graphs):
            place_bodies(graph)
        if graphs and is_emitted(graphs[0]):
            from .live_sizes import add_size

            with guarded(graphs[0].warnings, "sizes"):
                add_size(source, graphs)
        return graphs


def mark_lowered_nodes(contents: Contents) -> None:
    """Mark the delegates and the planned memory of live graphs, whichever reader made them."""
    for graph in contents.graphs if "executorch.exir" in sys.modules else ():
        if graph.snapshot:
            from .instructions import mark_delegates
            from .live import mark_planned

            mark_delegates(graph)
            mark_planned(graph)
