"""fxviz's own: a `.fxviz` file, and a Document or a Graph that is given as a source."""

from __future__ import annotations

from typing import Any

from ..format import SIGNATURE
from ..model.contents import Contents, copy_contents, copy_graph
from ..model.errors import FxvizError
from ..model.graph import Graph
from ..model.request import Request
from . import System
from .reader import File, Reader


class SavedFile(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and source.head.startswith(SIGNATURE[:6])

    def read(self, source: File, request: Request) -> Contents:
        from ..format.decode import decode

        if not source.head.startswith(SIGNATURE):
            raise FxvizError(
                f"{source.name} was cut short or changed as text. Copy it again, as binary."
            )
        return decode(source.path.read_bytes(), source.name)


class AlreadyRead(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, Contents | Graph)

    def read(self, source: Contents | Graph, request: Request) -> Contents | Graph:
        return copy_graph(source) if isinstance(source, Graph) else copy_contents(source)


SYSTEM = System(SavedFile(), AlreadyRead())
