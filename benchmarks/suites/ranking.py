"""Ranking a lowered model's fallbacks, beside reading that model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ..browser import Browser
from ..figures import median_times
from ..places import cached
from ..report import Row
from ..workloads import LLAMA_32, program


def lowered_program() -> Any:
    """Lowering takes many minutes, so ExecuTorch saves the result and loads it on later runs."""
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    path = cached(f"{LLAMA_32}-lowered.pt2")
    if not path.exists():
        edge = exir.to_edge_transform_and_lower(
            program(LLAMA_32), partitioner=[XnnpackPartitioner()]
        )
        exir.save(edge.exported_program(), unfinished := path.with_suffix(".partial.pt2"))
        unfinished.rename(path)
    return exir.load(path)


def rows(browser: Browser) -> Iterator[Row]:
    import fxviz
    from fxviz.model.request import Request
    from fxviz.registry import read

    lowered = lowered_program()
    # A load ranks too, for the Summary tab, so the reading alone is what is timed against it.
    reading = partial(read, lowered, Request())
    ranking, loading = median_times([fxviz.load(lowered).delegation, reading], browser.limits)
    yield Row(f"Ranking a lowered {LLAMA_32}", ranking, loading, "reading it", within=1)
