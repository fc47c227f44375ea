"""The whole wait, from the call with a module to the first picture, and a capture's peak memory.

A wait is Python's time from the call to a saved page, plus the browser's time to paint that page.
Each tool stays in a process of its own, and they take turns, so a slow spell falls on all of them.
"""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import ours
from ..browser import Browser
from ..figures import Figure, Limits, progress
from ..peers import torchlens, torchvista
from ..places import PEERS_PYTHON
from ..processes import call, resident
from ..report import Row
from ..sites import Site
from ..workloads import LLAMA_32, RESNET, STOCK_LLAMA


@dataclass(frozen=True)
class Wait:
    python: float
    page: float = 0

    @property
    def whole(self) -> Figure:
        return Figure(self.python + self.page)

    def __str__(self) -> str:
        return f"Python {Figure(self.python)}, page {Figure(self.page)}"


def rows(browser: Browser) -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        browser.visits() as visit,
        resident() as in_ours,
        resident(PEERS_PYTHON) as in_torchvista,
        # TorchLens wraps torch's functions, which would slow another peer in its process.
        resident(PEERS_PYTHON) as in_torchlens,
    ):
        page = Path(folder, "page.html")

        def fxviz(workload: str, capture: str) -> Wait:
            python = in_ours(ours.page_seconds, workload, capture, page)
            return Wait(python, visit(ours.site(page))["painted"].value)

        def vista(workload: str) -> Wait:
            python = in_torchvista(torchvista.export, workload, page)
            site = Site(torchvista.NAME, ("torchvista",), (("/", page),))
            return Wait(python, visit(site)["painted"].value)

        first, usual = _take_turns(
            {
                "run": partial(fxviz, LLAMA_32, "run"),
                "torchvista": partial(vista, LLAMA_32),
                "TorchLens": lambda: Wait(in_torchlens(torchlens.capture_seconds, LLAMA_32)),
                "ResNet": partial(fxviz, RESNET, "run"),
                "torchvista's ResNet": partial(vista, RESNET),
                "export": partial(fxviz, LLAMA_32, "export"),
                "auto": partial(fxviz, STOCK_LLAMA, "auto"),
            },
            browser.limits,
        )

    def against_torchvista(work: str, own: Wait, peer: Wait, better: float | None = None) -> Row:
        return Row(f"{work} ({own})", own.whole, peer.whole, f"{torchvista.NAME} ({peer})", better)

    run, llama = usual["run"], usual["torchvista"]
    yield against_torchvista(f"By running, {LLAMA_32}", run, llama, 3)
    lens = usual["TorchLens"].whole
    yield Row("″", run.whole, lens, f"{torchlens.NAME}'s capture alone", better=20)
    yield against_torchvista("″, the first call of a process", first["run"], first["torchvista"])
    resnet = usual["ResNet"], usual["torchvista's ResNet"]
    yield against_torchvista(f"By running, {RESNET}", *resnet, 1.5)
    yield against_torchvista(f"By export, {LLAMA_32}", usual["export"], llama)
    yield Row(f"By default, {STOCK_LLAMA} ({usual['auto']})", usual["auto"].whole)

    plain, captured = (Figure(call(ours.added_memory, capture), "B") for capture in (False, True))
    work = "Peak memory that a run adds, with large activations"
    yield Row(work, captured, plain, "a no_grad call", within=1.3)


def _take_turns(
    contenders: dict[str, Callable[[], Wait]], limits: Limits
) -> tuple[dict[str, Wait], dict[str, Wait]]:
    """Each contender's first wait, and the median of its later ones.

    A contender stops early once its later waits add up to twice the limit of a slow run.
    """
    first = {name: contender() for name, contender in contenders.items()}
    later: dict[str, list[Wait]] = {name: [] for name in contenders}
    for _ in range(limits.runs):
        for name, waits in later.items():
            if sum(wait.whole.value for wait in waits) < 2 * limits.slow:
                waits.append(contenders[name]())
    usual = {}
    for name, waits in later.items():
        progress(
            f"  {name}: {first[name].whole} at first, then {', '.join(str(w.whole) for w in waits)}"
        )
        python, page = zip(*((wait.python, wait.page) for wait in waits), strict=True)
        usual[name] = Wait(statistics.median(python), statistics.median(page))
    return first, usual
