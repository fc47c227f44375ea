"""What ten times the nodes costs, in Python and in the browser."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from .. import ours
from ..browser import Browser
from ..figures import Figure
from ..processes import call
from ..report import Row
from ..synthetic import KINDS, SIZES


def rows(browser: Browser) -> Iterator[Row]:
    empty = browser.empty().get("memory")
    for kind, repeats in KINDS.items():
        times, peaks = zip(*call(ours.conversion_costs, repeats, browser.limits.runs), strict=True)
        yield from _steps("Python time", kind, [Figure(time) for time in times])
        yield from _steps("Python memory", kind, [Figure(peak, "B") for peak in peaks])

        pages = [ours.synthetic_page(size, repeats) for size in SIZES]
        for view, fragment in {"first picture": "", "flat": ours.FLAT}.items():
            visits = [browser.measure(ours.site(page, fragment)) for page in pages]
            yield from _steps(f"Browser time, {view}", kind, [v["painted"] for v in visits])
            if empty:
                added = [replace(empty, value=v["memory"].value - empty.value) for v in visits]
                yield from _steps(f"Browser memory over an empty page, {view}", kind, added)


def _steps(work: str, kind: str, figures: Sequence[Figure]) -> Iterator[Row]:
    for (few, before), (many, after) in pairwise(zip(SIZES, figures, strict=True)):
        yield Row(f"{work}, {many:,} nodes {kind}", after, before, f"at {few:,}", within=12)
