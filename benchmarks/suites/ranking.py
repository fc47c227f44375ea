"""Ranking a lowered model's fallbacks, beside reading that model."""

from collections.abc import Iterator
from functools import partial

from ..browser import Browser
from ..figures import median_times
from ..report import Row
from ..workloads import LLAMA_32, program


def rows(browser: Browser) -> Iterator[Row]:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    import fxviz
    from fxviz.registry import read
    from fxviz.schema.request import Request

    lowered = to_edge_transform_and_lower(program(LLAMA_32), partitioner=[XnnpackPartitioner()])
    # A load ranks too, for the Summary tab, so the reading alone is what is timed against it.
    reading = partial(read, lowered, Request())
    ranking, loading = median_times([fxviz.load(lowered).delegation, reading], browser.limits)
    yield Row(f"Ranking a lowered {LLAMA_32}", ranking, loading, "reading it", within=1)
