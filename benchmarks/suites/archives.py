"""Opening a .pt2 with 1 GB of weights, as whole processes."""

import sys
from collections.abc import Iterator
from pathlib import Path

from ..browser import Browser
from ..figures import Figures, medians
from ..places import cached
from ..processes import call, run
from ..report import Row

LAYERS = 16


def write(width: int) -> str:
    import torch

    path = cached(f"linear-{width}.pt2")
    if not path.exists():
        model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(LAYERS)))
        torch.export.save(torch.export.export(model, (torch.ones(1, width),)), path)
    return str(path)


def rows(browser: Browser) -> Iterator[Row]:
    def cost(code: str, path: Path) -> Figures:
        def once() -> Figures:
            used = run([sys.executable, "-c", f"import sys, {code}(sys.argv[1])", str(path)], 120)
            return {"time": used.time, "memory": used.memory}

        return medians(once, browser.limits)

    tiny, large = (Path(call(write, width)) for width in (4, 4096))
    base, ours = (cost("fxviz; fxviz.load", path) for path in (tiny, large))
    theirs = cost("torch; torch.export.load", large)
    for what in ("time", "memory"):
        yield Row(f"A 1 GB .pt2, {what}", ours[what], base[what], "tiny weights", within=1.5)
    yield Row("A 1 GB .pt2, time", ours["time"], theirs["time"], "torch.export.load", better=5)
