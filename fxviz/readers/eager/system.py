"""The reader of whatever can be called."""

from __future__ import annotations

import sys
from typing import Any

from ...model.graph import Graph
from ...model.request import Request
from .. import System
from ..reader import Reader


class Model(Reader):
    needs_context = True

    def takes(self, source: Any) -> bool:
        # A model cannot exist unless the user has imported torch, so we need not.
        return "torch" in sys.modules and callable(source)

    def read(self, source: Any, request: Request) -> Graph | None:
        from .capture import capture, is_model

        return capture(source, request) if is_model(source, request) else None


SYSTEM = System(Model())
