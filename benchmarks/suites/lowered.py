"""Reading and checking a program whose ops are inside delegates."""

from collections.abc import Iterator
from functools import partial

from ..browser import Browser
from ..figures import median_times
from ..places import use_test_code
from ..report import Row

LAYERS, CHECKED_LAYERS = 8, 2


def rows(browser: Browser) -> Iterator[Row]:
    use_test_code()
    import models
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge, to_edge_transform_and_lower

    import fxviz

    edge = to_edge(torch.export.export(*models.llama(LAYERS)))
    program = torch.export.export(*models.llama(LAYERS))
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    plain, ours = median_times([partial(fxviz.load, m) for m in (edge, lowered)], browser.limits)
    yield Row(f"Reading a lowered Llama-{LAYERS}", ours, plain, "its edge graph", within=2)

    model, inputs = models.llama(CHECKED_LAYERS)

    def lower() -> object:
        exported = torch.export.export(model, inputs)
        edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
        return edge.to_executorch()

    def check(built: object) -> None:
        assert fxviz.check(model, built, inputs).ok

    lowering, checking = median_times([lower, partial(check, lower())], browser.limits)
    work = f"Checking a healthy Llama-{CHECKED_LAYERS} in the ExecuTorch runtime"
    yield Row(work, checking, lowering, "its lowering", within=1.5)
