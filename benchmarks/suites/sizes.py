"""Bytes on disk."""

from collections.abc import Iterator
from pathlib import Path

from .. import ours
from ..browser import Browser
from ..figures import Figure
from ..peers import torchvista
from ..places import ROOT
from ..report import Row
from ..workloads import LLAMA_126


def rows(browser: Browser) -> Iterator[Row]:
    page, other = _size(ours.page(LLAMA_126)), _size(torchvista.page(LLAMA_126))
    yield Row(f"Exported {LLAMA_126}", page, other, torchvista.NAME, better=10)
    for name in ("page.js", "widget.js"):
        bundle = _size(ROOT / "fxviz" / "static" / name)
        yield Row(f"Viewer bundle, {name}", bundle, Figure(250_000, "B"), "the budget", within=1)


def _size(path: Path) -> Figure:
    return Figure(path.stat().st_size, "B")
