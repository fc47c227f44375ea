"""The readers of saved files, `.pt2` archives, models, live FX graphs and printed graphs.

Every reader is asked about every source, so `takes` is quick and never imports torch. The code that
does the reading is imported only once there is something to read.
"""

from __future__ import annotations

import sys
import zipfile
from collections.abc import Mapping
from typing import Any

from ..format import SIGNATURE
from ..model.contents import Contents, copy_contents, copy_graph
from ..model.errors import FxvizError
from ..model.graph import Graph
from ..model.request import Request
from .reader import File, Reader

_SNIFFED_BYTES = 2**26
# Every way of printing a graph leaves one of these, even if the first lines are lost.
_MARKS = (
    *("def forward(", "torch.ops.", ");  ", ']" = ', "users="),
    *("placeholder  ", "call_function ", "call_module ", "call_method "),
)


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


class Pt2File(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and bool(source.members)

    def read(self, source: File, request: Request) -> Contents | None:
        from .pt2.archive import programs_in, read_pt2

        try:
            with zipfile.ZipFile(source.path) as archive:
                return read_pt2(archive) if programs_in(archive) else None
        except FxvizError as error:
            raise type(error)(f"{source.name} is refused: {error}") from None
        except Exception as error:
            raise source.damaged(error) from error


class Model(Reader):
    needs_context = True

    def takes(self, source: Any) -> bool:
        # A model cannot exist unless the user has imported torch, so we need not.
        return "torch" in sys.modules and callable(source)

    def read(self, source: Any, request: Request) -> Graph | None:
        from .eager.capture import capture, is_model

        return capture(source, request) if is_model(source, request) else None


def is_run_by_default(source: Any) -> bool:
    """Whether a source is a model whose graph is by default one call, and not an export."""
    if not Model().takes(source) or LiveGraph().takes(source):
        return False
    from .eager.wrappers import has_subclass_weights

    return not has_subclass_weights(source)


def _unpacked(source: Any) -> Any:
    """Take the module out of the named tuple that `_dynamo.export` or a pass returns."""
    return getattr(source, "graph_module", source) if isinstance(source, tuple) else source


class LiveGraph(Reader):
    needs_context = True

    def takes(self, source: Any) -> bool:
        # A live graph cannot exist unless the user has imported torch, so we need not.
        if "torch" not in sys.modules or isinstance(source, File):
            return False
        from ..fx.sources import is_fx

        return is_fx(_unpacked(source))

    def read(self, source: Any, request: Request) -> Graph:
        from ..fx.sources import read_fx

        return read_fx(_unpacked(source), request)


class Methods(Reader):
    """A dict of live graphs by method, which is how ExecuTorch takes several."""

    needs_context = True

    def takes(self, source: Any) -> bool:
        if not isinstance(source, Mapping) or not source:
            return False
        return all(isinstance(key, str) and LiveGraph().takes(each) for key, each in source.items())

    def read(self, source: Any, request: Request) -> list[Graph]:
        from ..fx.sources import read_fx

        methods = sorted(source, key=lambda method: (method != "forward", method))
        return [read_fx(_unpacked(source[method]), request, method) for method in methods]


class PrintedFile(Reader):
    def takes(self, source: Any) -> bool:
        if not isinstance(source, File) or source.members:
            return False
        text = source.text(_SNIFFED_BYTES)
        return any(mark in text for mark in _MARKS)

    def read(self, source: File, request: Request) -> Contents:
        from .printed.pasted import read_pasted

        return read_pasted(source.text(), source.name)


class DebugFolder(Reader):
    def takes(self, source: Any) -> bool:
        if not isinstance(source, File) or not source.path.is_dir():
            return False
        from .printed.folders import debug_folders

        return bool(debug_folders(source.path))

    def read(self, source: File, request: Request) -> Contents:
        from .printed.folders import read_debug_folder

        return read_debug_folder(source.path)
