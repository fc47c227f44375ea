"""A new user's first step: the README's first example, pasted into JupyterLab as it is printed."""

import re
from pathlib import Path

from driving import Notebook, Viewer, jupyter, write_notebook
from playwright.sync_api import expect

README = Path(__file__).parents[2] / "README.md"


def test_the_first_example_draws_when_pasted_into_a_cell(browser, tmp_path):
    example = re.search(r"```python\n(.*?)```", README.read_text(), re.DOTALL)[1]
    write_notebook(tmp_path / "first.ipynb", example)
    size = {"width": 1400, "height": 1300}
    with jupyter(tmp_path) as server, browser.new_page(viewport=size) as page:
        notebook = Notebook(page, server, "first.ipynb")
        notebook.run(0)
        viewer = Viewer(page)
        drawn = viewer.names("op")
        assert "layer_norm" in drawn and any(name.startswith("linear") for name in drawn)
        viewer.click("op", "layer_norm")
        expect(viewer.inspector).to_contain_text("aten.layer_norm.default")
        expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
