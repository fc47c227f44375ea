"""Listens to the records that `TORCH_TRACE` would have written to a file."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
from collections.abc import Iterator
from typing import Any

from ...schema.contents import Contents

NOTHING_COMPILED = (
    "Nothing was compiled or recorded. A function that is already compiled logs nothing: call "
    "torch.compiler.reset() first. To watch passes, give record() or rec.step() a graph."
)
_CACHED = (
    "A cache hid some stages of compile {}. To get them, set "
    "torch.compiler.config.force_disable_caches = True and call torch.compiler.reset()."
)


class TraceListener(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._builder: Any = None
        self.heard = 0

    def emit(self, record: logging.LogRecord) -> None:
        # Through JSON, so that a live record is just what a file would hold.
        with contextlib.suppress(Exception):
            metadata = json.loads(json.dumps(vars(record)["metadata"]))
            self._builder.add(metadata, vars(record)["payload"])
            self.heard += 1

    @contextlib.contextmanager
    def listening(self, provenance: bool) -> Iterator[None]:
        from . import TraceBuilder

        self._builder = TraceBuilder()
        # Strings that were interned earlier are not sent again.
        interned = getattr(sys.modules.get("torch._logging.structured"), "INTERN_TABLE", {})
        for text, index in list(interned.items()):
            self._builder.add({"str": [text, index]}, None)
        logger = logging.getLogger("torch.__trace")
        with _with_provenance() if provenance else contextlib.nullcontext():
            logger.addHandler(self)
            try:
                yield
            finally:
                logger.removeHandler(self)

    def contents(self) -> Contents:
        found: Contents = self._builder.contents() if self._builder else Contents([])
        hits = [
            " ".join(s.path) for s in found.outline if any(e.kind == "cache hit" for e in s.events)
        ]
        if hits:
            found.warnings.append(_CACHED.format(", ".join(hits)))
        return found


@contextlib.contextmanager
def _with_provenance() -> Iterator[None]:
    """Inductor maps its nodes only as it compiles them, so nothing may come from a cache."""
    import torch
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor

    settings = {"trace.provenance_tracking_level": 1, "fx_graph_cache": False}
    torch.compiler.reset()
    with inductor.patch(settings), functorch.patch(enable_autograd_cache=False):
        yield
