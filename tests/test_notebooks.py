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
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.fixture(scope="module")
def outputs(tmp_path_factory, lower):
    """Run the notebooks in one kernel, each with no variables and in a folder of its own."""
    whole, cells = nbformat.v4.new_notebook(), {}
    for path in NOTEBOOKS:
        cells[path] = nbformat.read(path, as_version=4).cells
        assert not any(cell.get("outputs") for cell in cells[path]), f"Clear {path.name}'s outputs."
        afresh = f"__import__('os').chdir({str(tmp_path_factory.mktemp(path.stem))!r})\n%reset -f"
        whole.cells += [nbformat.v4.new_code_cell(afresh), *cells[path]]
    NotebookClient(whole, allow_errors=True).execute()
    return {
        path: [o for cell in own for o in cell.get("outputs", [])] for path, own in cells.items()
    }


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_a_viewer(path, outputs):
    assert [each.traceback for each in outputs[path] if each.output_type == "error"] == []
    shown = [each.get("data", {}) for each in outputs[path]]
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
