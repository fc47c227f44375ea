"""The time of one frame while the flat graph moves, rasterisation included."""

from collections.abc import Iterator

from .. import ours
from ..browser import Browser
from ..report import Row
from ..synthetic import KINDS, SIZES


def rows(browser: Browser) -> Iterator[Row]:
    few, many = SIZES[0], SIZES[-1]
    for kind, repeats in KINDS.items():
        small, large = (
            browser.measure(ours.site(ours.synthetic_page(size, repeats), ours.FLAT, "panning"))
            for size in (few, many)
        )
        for name, zoom in {"reading": "at reading zoom", "fitted": "fitted"}.items():
            work = f"Frame while panning {zoom}, {many:,} nodes {kind}"
            yield Row(work, large[name], small[name], f"at {few:,}", within=2)
