"""What outlasts a cell's run: saving, reopening, converting, and running it again.

The tests of JupyterLab share one server, one kernel and one notebook, and each adds its own cells.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import networkx
import pytest
from driving import Notebook, Viewer, jupyter, write_notebook
from playwright.sync_api import expect
from release_views import CHECKS

import fxviz
from fxviz.model.contents import Contents
from fxviz.model.outline import Section

SAMPLES = Path(__file__).parents[1] / "samples"
SIZE = {"width": 1400, "height": 1300}
DEAD_WIDGET = re.compile("Loading widget|Error displaying widget")
START = """
import gc, warnings, fxviz, fxviz.views.output, ipywidgets, networkx
warnings.simplefilter("ignore", DeprecationWarning)
pair = networkx.DiGraph([("a", "b")])
"""


def write_trace(path):
    """Three compiles of two nodes each. Compile `1/0` ends in the node `end1`."""
    graphs = []
    for i in range(3):
        graphs += fxviz.load(networkx.DiGraph([("x", f"end{i}")], name=f"graph {i}")).graphs
        graphs[-1].path = (f"{i}/0",)
    outline = [Section(graph.path, graph.path[0], "", []) for graph in graphs]
    fxviz.Document(Contents(graphs, outline=outline)).save(path)


class Lab(Notebook):
    def __init__(self, page, server, root):
        write_notebook(root / "live.ipynb", START)
        super().__init__(page, server, "live.ipynb")
        self.server, self.root, self.copies = server, root, 0
        self.run(0)

    def command(self, name, **arguments):
        run = "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})"
        self.page.evaluate(run, [name, arguments])

    def fill(self, *cells):
        """Replace the notebook's cells, and run the first."""
        self.page.evaluate(
            f"""(cells) => {{
              const shared = {self.PANEL}.model.sharedModel;
              const old = shared.cells.length;
              const metadata = {{ trusted: true }};
              for (const source of cells) shared.addCell({{ cell_type: "code", source, metadata }});
              shared.deleteCellRange(0, old);
            }}""",
            cells,
        )
        self.run(0)

    def saved(self):
        self.page.evaluate(f"{self.PANEL}.context.save()")
        return (self.root / "live.ipynb").read_text()

    def open_copy(self, text, trusted=False):
        """Open a notebook in a second page, with no kernel. Only a trusted one tries widgets."""
        self.copies += 1
        (self.root / (name := f"copy{self.copies}.ipynb")).write_text(text.replace("pair", "p"))
        if len(self.page.context.pages) == 1:
            url, token = self.server
            self.page.context.new_page().goto(f"{url}lab/workspaces/copies?token={token}")
        page = self.page.context.pages[1]
        page.wait_for_function("window.jupyterapp")
        page.evaluate(
            """async (path) => {
              await jupyterapp.restored;
              for (const tab of [...jupyterapp.shell.widgets("main")]) tab.dispose();
              const kernelPreference = { shouldStart: false, canStart: false };
              await jupyterapp.commands.execute("docmanager:open", { path, kernelPreference });
            }""",
            name,
        )
        if trusted:
            page.wait_for_function(f"{self.PANEL}?.context.isReady")
            page.evaluate(f"for (const cell of {self.PANEL}.model.cells) cell.trusted = true")
        return Viewer(page)


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    write_trace(root / "trace.fxviz")
    with jupyter(root) as server, browser.new_context(viewport=SIZE) as context:
        yield Lab(context.new_page(), server, root)


def open_compile(viewer, index):
    viewer.host.get_by_role("button", name=f"{index}/0").click()
    assert f"end{index}" in viewer.names("op")


def save_as_html(viewer, path):
    viewer.host.get_by_role("button", name="Menu").click()
    with viewer.page.expect_download() as download:
        viewer.host.get_by_role("button", name="Save as HTML").click()
    download.value.save_as(path)
    return path


@pytest.mark.parametrize("shown", ["fxviz.show(doc)", "doc"])
def test_a_saved_notebook_keeps_later_overlays_and_shows_no_error(lab, shown):
    lab.fill(f"doc = fxviz.load(pair)\n{shown}", "doc.add_overlay('heat', {'b': 7.5})")
    viewer = Viewer(lab.page)
    viewer.click("op", "b")
    lab.run(1)
    expect(viewer.legend).to_contain_text("heat")
    assert viewer.selected == ["b"]
    lab.page.wait_for_timeout(300)  # The page rewrites an output a moment after it changes.
    copy = lab.open_copy(lab.saved(), trusted=True)
    copy.choose("Colour", "heat")
    copy.click("op", "b")
    expect(copy.inspector).to_contain_text("7.5")
    expect(copy.page.get_by_text(DEAD_WIDGET)).to_have_count(0)


def test_after_a_reload_callbacks_still_display_and_overlays_are_still_kept(lab):
    lab.fill(
        "from IPython.display import HTML\n"
        "view = fxviz.show(pair, height=300)\n"
        "view.on_select(lambda node: display(HTML(f'<em>{node.id}</em>')))\n"
        "view",
        "view.document.add_overlay('late', {'b': 1})",
    )
    Viewer(lab.page)
    lab.saved()
    lab.page.reload()
    lab.page.wait_for_function("window.fxvizModels?.size")
    viewer = Viewer(lab.page)
    viewer.click("op", "b")
    expect(lab.cell(0).locator("em")).to_have_text("b")
    lab.run(1)
    expect(viewer.legend).to_contain_text("late")
    lab.page.wait_for_timeout(300)
    lab.open_copy(lab.saved()).choose("Colour", "late")


def test_a_saved_notebook_keeps_every_compile(lab):
    lab.fill("fxviz.show('trace.fxviz')")
    Viewer(lab.page)
    copy = lab.open_copy(lab.saved())
    for index in (2, 1):
        open_compile(copy, index)
    expect(copy.page.get_by_text("leaves out")).to_have_count(0)


def test_past_the_limit_it_says_what_is_left_out_and_a_page_has_it_or_asks(
    lab, open_page, tmp_path
):
    lab.fill(
        "usual, fxviz.views.output.MOST_NODES = fxviz.views.output.MOST_NODES, 4\n"
        "display(fxviz.show('trace.fxviz'))\n"
        "fxviz.views.output.MOST_NODES = usual"
    )
    lab.page.wait_for_function("[...fxvizModels.values()].some((model) => model.get('_note'))")
    open_compile(open_page(save_as_html(Viewer(lab.page), tmp_path / "whole.html")), 2)

    copy, questions = lab.open_copy(lab.saved()), []
    expect(copy.page.get_by_role("note")).to_contain_text("leaves out 1 of 3 compiles: 2/0.")
    copy.page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    part = open_page(save_as_html(copy, tmp_path / "part.html"))
    assert "lacks 1 of the trace's 3 graphs" in questions[0]
    expect(part.inspector).to_contain_text("saved without 1 of")


def test_a_notebook_of_the_first_release_opens(lab):
    copy = lab.open_copy((SAMPLES / "format-1.ipynb").read_text(), trusted=True)
    copy.choose("Colour", "latency")
    copy.click("op", "relu")
    expect(copy.inspector).to_contain_text("0.25")


def test_a_notebook_of_the_first_release_keeps_its_verdict_passes_compiles_and_spikes(lab):
    notebook = json.loads((SAMPLES / "0.1" / "all.ipynb").read_text("utf-8"))
    for cell, check in zip(notebook["cells"], CHECKS.values(), strict=True):
        check(lab.open_copy(json.dumps(notebook | {"cells": [cell]}), trusted=True))


def test_the_notebooks_keys_work_after_a_click(lab):
    lab.fill("fxviz.show(pair, height=300)  # saved by key", "print('next')")
    viewer = Viewer(lab.page)
    viewer.click("op", "b")
    with lab.page.expect_response(
        lambda reply: reply.request.method == "PUT" and "contents/live.ipynb" in reply.url
    ):
        lab.page.keyboard.press("Control+s")
    assert "saved by key" in (lab.root / "live.ipynb").read_text()
    lab.page.keyboard.type("xdd")
    assert lab.length == 2

    count = f"{lab.PANEL}.model.cells.get(0).executionCount"
    before = lab.page.evaluate(count)
    lab.page.keyboard.press("Shift+Enter")
    lab.page.wait_for_function(f"{count} === {before + 1}")
    assert lab.page.evaluate(f"{lab.PANEL}.content.activeCellIndex") == 1


@pytest.mark.parametrize("shown", ["doc", "fxviz.show(doc)", "display(fxviz.load(pair))", "view"])
def test_running_a_cell_again_adds_no_widget(lab, shown):
    count = "gc.collect()\nprint(len(ipywidgets.Widget.widgets), len(doc.watchers), len(comms))"
    start = "doc = fxviz.load(pair)\nview = fxviz.show(doc)\n"
    lab.fill(start + "comms = get_ipython().kernel.comm_manager.comms", shown, count)
    counts = []
    for _ in range(3):
        lab.run(1)
        lab.run(2)
        counts.append(lab.page.evaluate(f"{lab.PANEL}.model.cells.get(2).outputs.toJSON()[0].text"))
    assert counts == counts[:1] * 3
    assert "b" in Viewer(lab.page).names("op")


@pytest.mark.parametrize("shown", ["views[0]", "ipywidgets.VBox([views[0]])"])
def test_a_viewer_whose_cell_was_run_again_works_when_it_is_shown_again(lab, shown):
    lab.fill(
        "views = []",
        "views.append(fxviz.show(pair, height=300))",
        shown,
        "@views[0].on_select(only=True)\ndef report(node): print('picked', node.id)",
    )
    for index in (1, 1, 2, 3, 3):
        lab.run(index)
    Viewer(lab.page).click("op", "b")
    expect(lab.cell(2).locator(".jp-OutputArea pre:visible")).to_have_text("picked b")


def test_a_tab_survives_save_all_and_says_when_its_file_is_gone(lab):
    data = (lab.root / "trace.fxviz").read_bytes()
    (path := lab.root / "tab.fxviz").write_bytes(data)
    lab.fill("'saved by Save All'")
    lab.command("docmanager:open", path=path.name)
    open_compile(Viewer(lab.page), 1)
    lab.page.evaluate(
        "void jupyterapp.commands.execute('docmanager:save-all').then(() => saved = 1)"
    )
    lab.page.wait_for_function("window.saved || document.querySelector('.jp-Dialog')")
    expect(lab.page.locator(".jp-Dialog, .Toastify__toast")).to_have_count(0, timeout=1000)
    assert path.read_bytes() == data and "by Save All" in (lab.root / "live.ipynb").read_text()

    path.unlink()
    expect(lab.page.locator("[data-fxviz-state]")).to_contain_text("tab.fxviz was deleted or moved")
    path.write_bytes(data)
    assert "end1" in Viewer(lab.page).names("op")
    lab.page.evaluate(f"{lab.PANEL}.dispose()")


@pytest.mark.parametrize("name", ["graph.json", "graph.unheard-of", "graph"])
def test_open_with_is_offered_for_any_file(lab, name):
    shutil.copy(lab.root / "trace.fxviz", lab.root / name)
    lab.command("filebrowser:refresh")
    lab.page.locator(".jp-DirListing-item").get_by_text(name, exact=True).click(button="right")
    lab.page.locator(".lm-Menu-itemLabel").get_by_text("Open With", exact=True).click()
    expect(lab.page.locator(".lm-Menu-itemLabel").get_by_text("fxviz", exact=True)).to_be_visible()
    for _ in range(2):
        lab.page.keyboard.press("Escape")


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    write_trace(folder / "trace.fxviz")
    write_notebook(
        folder / "a.ipynb",
        START + "pair.name = '</script><b>\"'\nview = fxviz.show(pair)\nview",
        "view.document.add_overlay('heat', {'b': 7.5})",
        "fxviz.load('trace.fxviz')",
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", "nbconvert", "--execute", "--to", "html", "a.ipynb"]
    subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, check=True)
    return (folder / "a.html").as_uri()


def test_nbconvert_gives_a_page_that_is_interactive_offline(converted, browser):
    with browser.new_context(offline=True, viewport=SIZE) as context:
        page = context.new_page()
        page.goto(converted)
        viewer = Viewer(page)
        viewer.choose("Colour", "heat")
        viewer.click("op", "b")
        expect(viewer.inspector).to_contain_text("7.5")
        open_compile(Viewer(page, 1), 2)
        expect(page.locator(".jp-OutputArea img, .jupyter-widgets")).to_have_count(0)


def test_nbconvert_gives_a_picture_where_scripts_cannot_run(converted, browser):
    with browser.new_context(offline=True, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(converted)
        pictures = page.locator(".jp-OutputArea img").all()
        assert [picture.evaluate("(img) => img.naturalWidth > 50") for picture in pictures] == [
            True
        ] * 2
