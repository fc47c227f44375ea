"""Draws the manual's pictures from the viewers that its own examples gave.

`picture.py SITE FOLDER [DEMO]` takes the site of `make docs`, and the page of `make demo` for the
README's picture.
"""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

READY = "[data-fxviz-state=ready]"


def views(page: Page, site: Path, demo: Path | None) -> Iterator[str]:
    """Brings the page to each picture in turn, and yields its name."""

    def show(path: Path, view: str = "") -> None:
        page.goto(path.resolve().as_uri() + view)
        page.wait_for_selector(READY)

    show(site / "viewers/recipes/pattern-1.html")
    yield "near-miss"
    show(site / "viewers/kernels-3.html")
    yield "kernels"
    show(site / "viewers/recipes/recompile-1.html")
    page.get_by_text("recompile", exact=True).last.click()
    page.get_by_text("Difference from").last.click()
    yield "recompile"
    if demo:
        show(demo, "#select=demo_rms_norm_default_1")
        yield "lowered"


def main(site: Path, folder: Path, demo: Path | None = None) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 870}, reduced_motion="reduce")
        for name in views(page, site, demo):
            page.wait_for_selector(READY)
            page.get_by_role("tabpanel").get_by_role("heading").first.wait_for()
            page.screenshot(path=folder / f"{name}.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
