"""The readers of live FX graphs, and the listener to their hooks."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ..model.graph import Graph
from ..model.request import Request
from ..recording.listener import Listener
from . import System
from .reader import File, Reader


def _unpacked(source: Any) -> Any:
    """`_dynamo.export` and a pass return a named tuple with the module in it."""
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


class Fx(System):
    def listeners(self, request: Request, has_source: bool) -> Sequence[Listener]:
        from ..recording.hooks import HookListener

        if not request.options.get("passes"):
            return [HookListener()]
        from ..recording.torch_passes import TorchPasses

        return [HookListener(), TorchPasses()]


SYSTEM = Fx(LiveGraph(), Methods())
