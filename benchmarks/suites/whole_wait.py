"""The whole wait, from the call with a module to the first picture, and a capture's peak memory.

A wait is Python's time from the call to a saved page, plus the browser's time to paint that page.
fxviz is called with its default arguments, except to measure the memory of a run in full.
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
from ..workloads import COSTLY_LLAMA, LLAMA_32, RESNET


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

        def fxviz(workload: str) -> Wait:
            python = in_ours(ours.page_seconds, workload, page)
            return Wait(python, visit(ours.site(page))["painted"].value)

        def vista(workload: str) -> Wait:
            python = in_torchvista(torchvista.export, workload, page)
            site = Site(torchvista.NAME, ("torchvista",), (("/", page),))
            return Wait(python, visit(site)["painted"].value)

        first, usual = _take_turns(
            {
                "Llama": partial(fxviz, LLAMA_32),
                "forward": lambda: Wait(in_ours(ours.forward_seconds, LLAMA_32)),
                "torchvista": partial(vista, LLAMA_32),
                "TorchLens": lambda: Wait(in_torchlens(torchlens.capture_seconds, LLAMA_32)),
                "ResNet": partial(fxviz, RESNET),
                "torchvista's ResNet": partial(vista, RESNET),
                "costly": lambda: Wait(in_ours(ours.page_seconds, COSTLY_LLAMA, page)),
                "export": lambda: Wait(in_ours(ours.export_seconds, COSTLY_LLAMA)),
            },
            browser.limits,
        )

    def against_torchvista(work: str, own: Wait, peer: Wait, better: float | None = None) -> Row:
        return Row(f"{work} ({own})", own.whole, peer.whole, f"{torchvista.NAME} ({peer})", better)

    llama = usual["Llama"]
    yield against_torchvista(f"Call to picture, {LLAMA_32}", llama, usual["torchvista"], 5)
    lens = usual["TorchLens"].whole
    yield Row("″", llama.whole, lens, f"{torchlens.NAME}'s capture alone", better=20)
    yield against_torchvista("″, the first call of a process", first["Llama"], first["torchvista"])
    resnet = usual["ResNet"], usual["torchvista's ResNet"]
    yield against_torchvista(f"Call to picture, {RESNET}", *resnet, 2.5)
    work, forward = f"Call to saved page, {LLAMA_32}", usual["forward"].whole
    yield Row(work, Figure(llama.python), forward, "one forward pass", within=10)
    work, export = f"Call to saved page, {COSTLY_LLAMA}", usual["export"].whole
    yield Row(work, usual["costly"].whole, export, "torch.export alone", within=1.5)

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
