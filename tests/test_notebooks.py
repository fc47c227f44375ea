"""The notebooks and the demo run."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from driving import Viewer
from nbclient import NotebookClient
from playwright.sync_api import expect

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_a_viewer(path, tmp_path, lower):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear its outputs."
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any("application/vnd.jupyter.widget-view+json" in data for data in shown)


def test_the_demo_shows_both_highlights(tmp_path, browser, lower):
    command = [sys.executable, ROOT / "notebooks" / "demo.py"]
    done = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert re.findall(r"^(\d)/5 ", done.stdout, re.MULTILINE) == list("12345")
    assert done.stderr == ""
    with browser.new_page() as page:
        page.goto((tmp_path / "demo.html").as_uri())
        counts = r"Delegated \d+.*Fallback \d+.*Replaced \d+"
        expect(Viewer(page).legend).to_contain_text(re.compile(counts))
