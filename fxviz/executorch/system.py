"""ExecuTorch's readers, its listener for reasons, and its measurements of a run."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import Any

from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.graph import Graph
from ..model.request import Request
from ..readers import System
from ..readers.pt2.system import Pt2File
from ..readers.reader import File, Reader
from ..recording.listener import Listener


class PteFile(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and bool(re.fullmatch(rb"ET\d\d", source.head[4:8]))

    def read(self, source: File, request: Request) -> Contents:
        from .pte import read_pte
        from .pte.file import Blob

        return read_pte(Blob.of(source.path), source.name)


class BundleFile(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and bool(re.fullmatch(rb"BP\d\d", source.head[4:8]))

    def read(self, source: File, request: Request) -> Contents:
        from .containers import read_bundle

        return read_bundle(source)


class PackageFile(Pt2File):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and any("data/executorch/" in m for m in source.members)

    def read(self, source: File, request: Request) -> Contents | None:
        from .containers import add_packed_programs

        return add_packed_programs(source, super().read(source, request))


class DumpFile(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and b"ED00" in (source.head[4:8], source.head[8:12])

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
        return graphs


class ExecuTorch(System):
    def describe(self, contents: Contents, request: Request) -> None:
        for graph in contents.graphs if "executorch.exir" in sys.modules else ():
            if graph.snapshot:
                from .instructions import mark_delegates
                from .live import mark_planned

                mark_delegates(graph)
                mark_planned(graph)

    def listeners(self, request: Request, has_source: bool) -> Sequence[Listener]:
        from .partitioners import ReasonListener

        if not request.options.get("passes"):
            return [ReasonListener()]
        from .passes import LoweringPasses

        # A partitioner's reasons must have been heard by the time that its stage is kept.
        return [ReasonListener(), LoweringPasses()]

    def after_run(self, contents: Contents) -> None:
        from .etdump.attach import compare_outputs

        compare_outputs(contents)

    def add_etdump(self, *arguments: Any) -> None:
        from .etdump.attach import add_etdump

        add_etdump(*arguments)

    def profile(self, *arguments: Any) -> None:
        from .etdump.attach import profile

        profile(*arguments)


SYSTEM = ExecuTorch(PteFile(), BundleFile(), DumpFile(), Record(), PackageFile(), LiveProgram())
