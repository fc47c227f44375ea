"""Python's share: from a live program to the bytes that the browser gets, each in a new process."""

from collections.abc import Iterator

from .. import ours
from ..browser import Browser
from ..figures import Figure
from ..peers import model_explorer
from ..processes import call, call_peer
from ..report import Row
from ..workloads import LLAMA_32, LLAMA_126


def rows(browser: Browser) -> Iterator[Row]:
    runs, peer = browser.limits.runs, model_explorer.NAME
    time = Figure(call(ours.conversion_seconds, LLAMA_32, runs))
    adapter, whole = map(Figure, call_peer(model_explorer.conversion_seconds, LLAMA_32, runs))
    yield Row(f"Program to bytes, {LLAMA_32}", time, whole, f"{peer}'s adapter and JSON", better=1)
    yield Row("″", time, adapter, f"{peer}'s adapter alone, before any JSON", better=1)
    modules, reading = map(Figure, call(ours.modules_seconds, LLAMA_126, runs))
    yield Row(f"modules(), {LLAMA_126}", modules, reading, "reading its graph", better=1)
