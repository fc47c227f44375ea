"""The widget in a real JupyterLab, with a real kernel."""

import re

import pytest
from driving import Notebook, Viewer, jupyter, write_notebook
from playwright.sync_api import expect

SHOW = """
import torch, fxviz
from torch import nn
model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.ReLU(), nn.Sigmoid()), nn.Tanh())
program = torch.export.export(model, (torch.randn(2, 4),))
view = fxviz.show(program, depth=0, height=420)

@view.on_select
def report(node):
    print("picked", node and node.name, node and node.live in program.graph.nodes, view.selected)
    assert node is None or node.name != "tanh", "no tanh"

view
"""


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with jupyter(folder) as server:
        pages = []

        def open_notebook(*cells):
            for page in pages:
                page.close()
            write_notebook(folder / f"{len(pages)}.ipynb", *cells)
            pages.append(browser.new_page(viewport={"width": 1400, "height": 1300}))
            return Notebook(pages[-1], server, f"{len(pages) - 1}.ipynb")

        yield open_notebook
        pages[-1].close()


@pytest.fixture(scope="module")
def notebook(lab):
    notebook = lab(
        SHOW,
        'view.selected = ["sigmoid"]',
        'view.document.add_overlay("heat", {"linear": 3.0, "tanh": 1.0})',
        'print("\\n" * 150)',
    )
    notebook.run(0)
    return notebook


def test_a_click_reaches_python_and_its_output_appears_under_the_widget(notebook):
    viewer, output = Viewer(notebook.page), notebook.cell(0).locator(".jp-OutputArea").first
    assert viewer.host.bounding_box()["height"] == 420
    viewer.click("op", "linear")
    expect(output).to_contain_text("picked linear True ['linear']")
    viewer.click("op", "tanh")
    expect(output).to_contain_text("AssertionError: no tanh")
    expect(output).not_to_contain_text("picked linear")


def test_python_sets_the_selection_and_the_viewer_reveals_it(notebook):
    viewer = Viewer(notebook.page)
    assert "sigmoid" not in viewer.names("op")
    notebook.run(1)
    expect(viewer.inspector).to_contain_text("aten.sigmoid.default")
    assert "sigmoid" in viewer.names("op")
    expect(notebook.cell(0)).to_contain_text("picked sigmoid True")


def test_a_displayed_viewer_takes_in_a_new_overlay(notebook):
    viewer = Viewer(notebook.page)
    notebook.run(2)
    expect(viewer.legend).to_contain_text("heat")


def test_it_follows_the_notebooks_theme(notebook):
    viewer = Viewer(notebook.page)
    for theme, color in (("Dark", "rgb(33, 37, 44)"), ("Light", "rgb(255, 255, 255)")):
        command = "(theme) => jupyterapp.commands.execute('apputils:change-theme', { theme })"
        notebook.page.evaluate(command, f"JupyterLab {theme}")
        expect(viewer.host.get_by_role("application")).to_have_css("background-color", color)
        expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)


def test_it_takes_neither_jupyterlabs_keys_nor_the_pages_scroll(notebook):
    page, viewer = notebook.page, Viewer(notebook.page)
    notebook.run(3)
    viewer.host.scroll_into_view_if_needed()
    viewer.host.get_by_role("searchbox").click()
    page.keyboard.type("xddab")
    expect(viewer.host.get_by_role("searchbox")).to_have_value("xddab")
    page.keyboard.press("Escape")
    viewer.canvas.click(position={"x": 60, "y": 60})
    page.keyboard.type("xddab?")
    expect(viewer.host.get_by_role("dialog")).to_be_visible()
    assert notebook.length == 4
    page.keyboard.press("Escape")

    top, camera = viewer.host.bounding_box()["y"], viewer.camera
    page.mouse.wheel(0, 120)
    page.wait_for_timeout(600)
    assert viewer.host.bounding_box()["y"] < top - 50 and viewer.camera == camera


def test_editing_keys_stay_in_a_text_box_and_the_notebook_can_still_be_saved(notebook):
    page, viewer = notebook.page, Viewer(notebook.page)
    box = viewer.host.get_by_role("searchbox")
    viewer.canvas.click(position={"x": 60, "y": 60})
    box.click()
    page.evaluate("ran = []; jupyterapp.commands.commandExecuted.connect((_, c) => ran.push(c.id))")
    page.keyboard.type("one two")
    for key, left in (("Backspace", "one "), ("z", "one two"), ("a", "one two"), ("x", "")):
        page.keyboard.press(f"Control+{key}")
        expect(box).to_have_value(left)
    for key in ("v", "Shift+ArrowLeft", "Home", "End", "Delete", "Shift+z"):
        page.keyboard.press(f"Control+{key}")
    assert page.evaluate("ran") == [] and notebook.length == 4
    page.keyboard.press("Control+s")
    page.wait_for_function("ran.includes('docmanager:save')")
    page.keyboard.press("Escape")


def test_twenty_viewers_work_and_a_closed_one_frees_its_listeners(lab):
    notebook = lab(
        "import torch, fxviz\n"
        "graph = torch.fx.symbolic_trace(lambda x: x.relu().sin())\n"
        "views = [fxviz.show(graph, height=260) for _ in range(20)]\n"
        "display(*views)",
        "print('chosen', sum(view.selected == ['relu'] for view in views))",
        "for view in views: view.close()",
    )
    page = notebook.page
    page.evaluate("""() => {
      window.watching = new Set();
      for (const { prototype } of [ResizeObserver, MutationObserver]) {
        const { observe, disconnect } = prototype;
        prototype.observe = function (...args) {
          if (new Error().stack.includes("extensions/fxviz/")) watching.add(this);
          observe.apply(this, args);
        };
        prototype.disconnect = function () { watching.delete(this); disconnect.call(this); };
      }
    }""")
    notebook.run(0)
    expect(page.locator("[data-fxviz-state]")).to_have_count(20)
    for index in range(20):
        page.locator("[data-fxviz-state]").nth(index).scroll_into_view_if_needed()
        Viewer(page, index).click("op", "relu")
    assert page.evaluate("watching.size") == 40
    notebook.run(1)
    expect(page.locator(".jp-Notebook")).to_contain_text(re.compile("chosen 20"))
    notebook.run(2)
    expect(page.locator("[data-fxviz-state]")).to_have_count(0)
    assert page.evaluate("watching.size") == 0


PAIR = """
import fxviz, ipywidgets, networkx
view = fxviz.show(networkx.DiGraph([('a', 'b')]), height=300)
view.on_select(lambda node: print('picked', node.id))
"""


def show_slowly(notebook, meanwhile=lambda: None):
    """anywidget imports a widget's module from a blob, and gives that two seconds."""
    notebook.page.evaluate("""() => {
      const create = URL.createObjectURL;
      const wait = "await new Promise((done) => setTimeout(() => { window.load = done; }, 2200));";
      URL.createObjectURL = (blob) => create(new Blob([wait, blob], { type: blob.type }));
    }""")
    notebook.run(0)
    notebook.page.wait_for_function("!!window.load")
    meanwhile()
    notebook.page.evaluate("window.load()")


def test_a_click_made_before_the_widget_has_loaded_reaches_python(lab):
    notebook = lab(PAIR + "view")
    show_slowly(notebook, lambda: Viewer(notebook.page).click("op", "b"))
    expect(notebook.cell(0).locator("pre", has_text="picked b")).to_be_visible()
    assert Viewer(notebook.page).selected == ["b"]


@pytest.mark.parametrize("shown", ["view", "ipywidgets.VBox([view])"])
def test_python_still_reaches_a_viewer_that_a_busy_page_was_slow_to_load(lab, shown):
    first = f"{PAIR}display({shown})\nview.selected = ['a']"
    notebook = lab(first, "view.selected = ['b']", "view.close()")
    show_slowly(notebook)
    viewer = Viewer(notebook.page)
    expect(viewer.inspector.get_by_role("heading", name="a", exact=True)).to_be_visible()
    notebook.run(1)
    expect(viewer.inspector.get_by_role("heading", name="b", exact=True)).to_be_visible()
    notebook.run(2)
    expect(notebook.page.locator("[data-fxviz-state]")).to_have_count(0)


def test_a_large_trace_is_fetched_from_the_kernel_as_it_is_opened(lab):
    notebook = lab(
        "import os\n"
        "os.environ['TORCH_TRACE'] = 'trace'\n"
        "import torch, fxviz, fxviz.views.output\n"
        "fxviz.views.output.MOST_NODES = 0\n"
        "for f in (lambda x: x.sin(), lambda x: x.cos(), lambda x: x.tan()):\n"
        "    torch.compile(f, backend='eager')(torch.ones(2))\n"
        "fxviz.show(doc := fxviz.load('trace'))",
        "print('read', [graph.loaded for graph in doc.graphs])",
    )
    notebook.run(0)
    viewer = Viewer(notebook.page)
    viewer.host.get_by_role("button", name="1/0").click()
    assert "cos" in viewer.names("op")
    notebook.run(1)
    expect(notebook.cell(1)).to_contain_text("read [True, True, False]")

    notebook.page.evaluate(f"{notebook.PANEL}.sessionContext.shutdown()")
    viewer.host.get_by_role("button", name="2/0").click()
    expect(viewer.host.get_by_role("alert")).to_contain_text("not saved in this notebook")


def test_inside_another_widget_it_asks_for_its_document_and_shows_callbacks_output(lab):
    notebook = lab(PAIR + "ipywidgets.VBox([view])")
    notebook.run(0)
    Viewer(notebook.page).click("op", "b")
    expect(notebook.cell(0).locator("pre", has_text="picked b")).to_be_visible()
