"""What recording adds to `torch.compile`, for a training step of a 4-layer Llama.

The graph caches are off, or there would be no compile to time. The warm-up builds the kernels, so
no round waits for the C++ compiler, which would hide the cost of recording.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..browser import Browser
from ..figures import median_times
from ..places import use_test_code
from ..report import Row


def rows(browser: Browser) -> Iterator[Row]:
    use_test_code()
    import models
    import torch
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor

    import fxviz

    model, inputs = models.llama(4)

    def step(around: Callable[[], Any]) -> None:
        torch.compiler.reset()
        with around():
            torch.compile(model.train())(*inputs).sum().backward()

    ways = (contextlib.nullcontext, fxviz.record, partial(fxviz.record, passes=True))
    with inductor.patch(fx_graph_cache=False), functorch.patch(enable_autograd_cache=False):
        plain, recorded, passes = median_times([partial(step, way) for way in ways], browser.limits)
    work = "Compiling a training step of Llama-4 under record()"
    yield Row(work, recorded, plain, "not recorded", within=1.1)
    yield Row("″, with passes=True", passes, plain, "not recorded", within=1.3)
