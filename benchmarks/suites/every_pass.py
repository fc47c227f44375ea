"""`record(passes=True)` around a whole lowering, beside the same lowering with nobody watching."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..browser import Browser
from ..figures import Failed, Limits, median_times
from ..places import use_test_code
from ..report import Row
from .passes import page_size

LAYERS = 8


def measure(limits: Limits) -> Iterator[Row]:
    use_test_code()
    import models
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    import fxviz

    model, inputs = models.llama(LAYERS)
    last: dict[str, Any] = {}

    def lower() -> Any:
        program = torch.export.export(model, inputs)
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        return edge.to_executorch()

    def plain() -> None:
        last["plain"] = lower()

    def recorded() -> None:
        with fxviz.record(passes=True) as rec:
            last["recorded"] = lower()
        last["document"] = rec.document

    # A lowering takes most of a minute, so the warm-up is followed by one timed round.
    ours, theirs = median_times([recorded, plain], replace(limits, runs=1))
    if last["recorded"].buffer != last["plain"].buffer:
        raise Failed("Recording changed the program's bytes.")
    yield Row(
        f"Lower Llama-{LAYERS}, recording every pass", ours, theirs, "not recording", within=1.3
    )
    page, one = page_size(last["document"]), page_size(fxviz.load(last["plain"]))
    yield Row(
        f"Page of its {len(last['document'].graphs)} stages", page, one, "one stage", within=4
    )


def rows(browser: Browser) -> Iterator[Row]:
    return measure(browser.limits)
