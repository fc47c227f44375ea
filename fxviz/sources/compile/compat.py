"""Every private name of torch that listening to `torch.compile` needs. Each has a test."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

# Its handlers get the records that `TORCH_TRACE` would write to a file.
TRACE_LOGGER = "torch.__trace"


def interned_strings() -> dict[str, int]:
    """The file names that records have already given a number, and will not spell out again."""
    return dict(getattr(sys.modules.get("torch._logging.structured"), "INTERN_TABLE", {}))


@contextlib.contextmanager
def with_provenance() -> Iterator[None]:
    """Inductor maps its nodes only as it compiles them, so nothing may come from a cache."""
    import torch
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor

    settings = {"trace.provenance_tracking_level": 1, "fx_graph_cache": False}
    torch.compiler.reset()
    with inductor.patch(settings), functorch.patch(enable_autograd_cache=False):
        yield
