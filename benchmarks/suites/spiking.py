"""`Document.run` on the NIR paper's spiking CNN, against Sinabs on the same file and input."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..browser import Browser
from ..figures import Failed, Figure, Limits, median_times
from ..processes import call
from ..report import Row

STEPS = 100


def measure(path: str, batch: int, runs: int) -> list[float]:
    """Seconds for fxviz, with its rates, counts and rasters, and for Sinabs's forward call."""
    import nir
    import sinabs
    import torch

    import fxviz

    torch.manual_seed(0)
    torch.set_num_threads(1)
    x = (torch.rand(STEPS, batch, 2, 34, 34) < 0.05).float()
    squeezed = x.transpose(0, 1).flatten(0, 1).contiguous()
    document, model = fxviz.load(path, dt=1), sinabs.from_nir(nir.read(path), batch_size=batch)

    def ours() -> None:
        document.run(x)
        if not any(document[0].overlays["firing_rate"].values.values()):
            raise Failed("The network did not fire")

    @torch.no_grad()
    def theirs() -> None:
        sinabs.reset_states(model)
        model(squeezed)

    return [time.value for time in median_times([ours, theirs], Limits(runs=runs))]


def rows(browser: Browser) -> Iterator[Row]:
    path = Path(os.environ.get("FXVIZ_CORPUS", ""), "nir", "cnn_sinabs.nir")
    if not path.is_file():
        raise Failed("Set FXVIZ_CORPUS to a folder that has nir/cnn_sinabs.nir, of the NIR paper")
    for batch in (1, 16):
        ours, theirs = map(Figure, call(measure, path, batch, browser.limits.runs))
        work = f"Run {STEPS} steps of cnn_sinabs.nir, batch of {batch}"
        yield Row(work, ours, theirs, "Sinabs", within=1.5)
