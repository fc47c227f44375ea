"""A NIR file with 500 MB of weights: the memory that opening it adds, and the size of its page."""

import sys
from collections.abc import Iterator
from pathlib import Path

from ..browser import Browser
from ..figures import Figure
from ..places import cached
from ..processes import PREPARATION_CAP, call, run
from ..report import Row

_OPEN = "import sys, fxviz; fxviz.load(sys.argv[1]).save(sys.argv[2])"


def write(path: str, width: int) -> None:
    """Two layers, so that either weight alone is more than the budget."""
    import nir
    import numpy as np

    random, ones = np.random.default_rng(0), np.ones(width, np.float32)
    layers = []
    for _ in range(2):
        layers.append(nir.Linear(random.standard_normal((width, width), np.float32)))
        layers.append(nir.LIF(tau=ones / 100, r=ones, v_leak=0 * ones, v_threshold=ones))
    partial = Path(path).with_suffix(".partial")
    nir.write(partial, nir.NIRGraph.from_list(*layers), compression=None)
    partial.rename(path)


def rows(browser: Browser) -> Iterator[Row]:
    finished = []
    for width in (4, 7_906):
        file, page = cached(f"layers-{width}.nir"), cached(f"layers-{width}.html")
        if not file.exists():
            call(write, file, width)
        finished.append(run([sys.executable, "-c", _OPEN, file, page], PREPARATION_CAP))
    tiny, large = finished
    work = f"A NIR file of {Figure(file.stat().st_size, 'B')}"
    added = Figure(large.memory.value - tiny.memory.value, "B")
    yield Row(f"{work}: added peak memory", added, Figure(200e6, "B"), "budget", within=1)
    size = Figure(page.stat().st_size, "B")
    yield Row(f"{work}: its page", size, Figure(1e6, "B"), "budget", within=1)
    yield Row(f"{work}: file to page, whole process", large.time)
