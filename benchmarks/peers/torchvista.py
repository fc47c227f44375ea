"""torchvista traces the module itself, and exports one page that holds all it needs."""

import sys
from pathlib import Path

from .. import workloads
from ..figures import seconds
from ..places import cached
from ..processes import call_peer
from ..sites import Site

NAME = "torchvista"


def page(workload: str) -> Path:
    path = cached(f"torchvista-{workload}.html")
    if not path.exists():
        # It writes a page even when tracing fails part of the way.
        partial = path.with_suffix(".partial.html")
        call_peer(export, workload, partial)
        partial.rename(path)
    return path


def site(workload: str) -> Site:
    return Site(f"{NAME}, {workload}", ("torchvista",), (("/", page(workload)),))


def export(workload: str, path: str) -> float:
    """Write the workload's page, and return the seconds that it took from the call."""
    import torchvista

    # It walks the graph recursively, and a Llama is deeper than Python's default allows.
    sys.setrecursionlimit(100_000)
    given = workloads.model(workload)
    return seconds(lambda: torchvista.trace_model(*given, export_format="html", export_path=path))
