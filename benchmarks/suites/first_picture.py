"""From navigation to a painted graph, with each viewer's default view."""

from collections.abc import Iterator

from .. import ours
from ..browser import Browser
from ..figures import Failed, Figure
from ..peers import model_explorer, netron, torchvista
from ..report import Row
from ..workloads import LLAMA_32, LLAMA_126, RESNET, TRAINING

TARGETS = {RESNET: 2, LLAMA_32: 3, LLAMA_126: 10, TRAINING: None}


def rows(browser: Browser) -> Iterator[Row]:
    times = {}
    for workload, target in TARGETS.items():
        time = times[workload] = browser.measure(ours.site(ours.page(workload)))["painted"]
        if workload in (LLAMA_32, LLAMA_126):
            empty = browser.empty()["painted"]
            yield Row(f"First picture, {workload}", time, empty, "an empty page", within=2.5)
        peers = sorted(_peers(browser, workload), key=lambda p: (not p[0], p[0] and p[0].value))
        yield Row(f"First picture, {workload}", time, *peers[0], better=target)
        for peer in peers[1:]:
            yield Row("″", time, *peer)
    work = f"First picture, {LLAMA_126} against {LLAMA_32}"
    yield Row(work, times[LLAMA_126], times[LLAMA_32], "fxviz", within=1.5)


def _peers(browser: Browser, workload: str) -> Iterator[tuple[Figure | None, str]]:
    for peer in (torchvista, model_explorer, netron):
        try:
            figures = browser.measure(peer.site(workload))
        except Failed as error:
            yield None, f"{peer.NAME} failed: {str(error)[:100]}"
            continue
        if "layout" in figures:
            # Without a GPU its paint is unfairly slow, so the ratio leaves that out.
            detail = f"layout alone {figures['layout']}; with WebGL {figures['painted']}"
            yield figures["laid out"], f"{peer.NAME} until laid out ({detail})"
        else:
            yield figures["painted"], peer.NAME
