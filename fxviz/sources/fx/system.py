"""The reader of live FX graphs, and the listener to their hooks."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ...recording.listener import Listener
from ...schema.graph import Graph
from ...schema.reading import File, Reader
from ...schema.request import Request
from .. import System


def _unpacked(source: Any) -> Any:
    """`_dynamo.export` and a pass return a named tuple with the module in it."""
    return getattr(source, "graph_module", source) if isinstance(source, tuple) else source


class LiveGraph(Reader):
    needs_context = True

    def takes(self, source: Any) -> bool:
        # A live graph cannot exist unless the user has imported torch, so we need not.
        if "torch" not in sys.modules or isinstance(source, File):
            return False
        from .sources import is_fx

        return is_fx(_unpacked(source))

    def read(self, source: Any, request: Request) -> Graph:
        from .sources import read_fx

        return read_fx(_unpacked(source), request)


class Fx(System):
    def listeners(self, request: Request, has_source: bool) -> Sequence[Listener]:
        from .hooks import HookListener

        return [HookListener()]


SYSTEM = Fx(LiveGraph())
