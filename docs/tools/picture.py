"""Draws the README's picture: `picture.py PAGE PNG`, where the page is the one of `make demo`."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

VIEW = "#select=demo_rms_norm_default_1"


def main(source: str, target: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 870}, reduced_motion="reduce")
        page.goto(Path(source).resolve().as_uri() + VIEW)
        page.wait_for_selector("[data-fxviz-state=ready]")
        page.screenshot(path=target)


if __name__ == "__main__":
    main(*sys.argv[1:])
