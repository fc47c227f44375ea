"""Pictures that show every node. Our times run from navigation, so they include loading."""

from collections.abc import Iterator

from .. import ours
from ..browser import Browser
from ..peers import model_explorer, netron
from ..report import Row
from ..workloads import LLAMA_32, LLAMA_126


def rows(browser: Browser) -> Iterator[Row]:
    time = browser.measure(ours.site(ours.page(LLAMA_126), "#expand=all"))["painted"]
    other = browser.measure(model_explorer.site(LLAMA_126, expand=True))["expansion"]
    work = f"Open every group and fold, {LLAMA_126}"
    yield Row(work, time, other, f"{model_explorer.NAME}'s layout alone", better=20)

    time = browser.measure(ours.site(ours.page(LLAMA_32), ours.FLAT))["painted"]
    other = browser.measure(netron.site(LLAMA_32))["painted"]
    yield Row(f"Flat {LLAMA_32}", time, other, netron.NAME, better=30)
