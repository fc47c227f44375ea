"""What `fxviz.check` costs beside the compile that it checks, and beside torch's own bisector.

The graph caches are off, or there would be no compile to time. Each round has a constant of its own
in every kernel, so each waits for the C++ compiler, as a user's first compile does.
"""

import contextlib
import io
import random
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from ..browser import Browser
from ..figures import Figure
from ..report import Row


def rows(browser: Browser) -> Iterator[Row]:
    import torch
    from torch import nn
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor
    from torch._inductor.compiler_bisector import CompilerBisector
    from torch._inductor.lowering import lowerings

    import fxviz

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(4))
            self.gain = random.SystemRandom().uniform(1, 2)

        def forward(self, x: Any) -> Any:
            for layer, op in zip(
                self.layers, (torch.tanh, torch.erf, torch.cos, torch.atan), strict=True
            ):
                x = op(layer(x) * self.gain) + x
            return x

    x = torch.randn(8, 32)

    def timed(work: Callable[[Any], object], is_compiled: bool = False) -> Figure:
        model = Net().eval()
        torch.compiler.reset()
        if is_compiled:
            torch.compile(model)(x)
        start = time.perf_counter()
        work(model)
        return Figure(time.perf_counter() - start)

    def is_right(model: Any) -> bool:
        torch.compiler.reset()
        return torch.allclose(torch.compile(model)(x), model(x), atol=1e-4)

    def check(model: Any) -> None:
        assert fxviz.check(model, torch.compile(model), (x,)).ok

    def blame(model: Any) -> None:
        node = fxviz.check(model, torch.compile(model), (x,)).node
        assert node is not None and node.target == "aten.cos.default"

    def bisect(model: Any) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            found = CompilerBisector.do_bisect(lambda: is_right(model))
        assert found is not None and "cos" in str(found.debug_info)

    aten = torch.ops.aten
    caches_off = inductor.patch(fx_graph_cache=False), functorch.patch(enable_autograd_cache=False)
    with caches_off[0], caches_off[1], torch.no_grad():
        timed(check, is_compiled=True)  # The warm-up.
        work = "Checking a healthy compile of 4 layers"
        yield Row(work, timed(check), timed(is_right), "the compile alone", within=1.5)
        with mock.patch.dict(lowerings, {aten.cos.default: lowerings[aten.sin.default]}):
            work = "Blaming a wrong lowering in that compile"
            yield Row(work, timed(blame, True), timed(bisect, True), "CompilerBisector", better=5)
