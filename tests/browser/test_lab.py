"""The widget in a real JupyterLab, with a real kernel."""

import re

import pytest
from driving import Viewer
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
def notebook(lab):
    lab.fill(
        SHOW,
        'view.selected = ["sigmoid"]',
        'view.document.add_overlay("heat", {"linear": 3.0, "tanh": 1.0})',
        'print("\\n" * 150)',
    )
    return lab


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
    lab.fill(
        "graph = networkx.DiGraph([('x', 'relu'), ('relu', 'sin')])",
        "views = [fxviz.show(graph, height=260) for _ in range(20)]\ndisplay(*views)",
        "print('chosen', sum(view.selected == ['relu'] for view in views))",
        "for view in views: view.close()",
    )
    page = lab.page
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
    lab.run(1)
    expect(page.locator("[data-fxviz-state]")).to_have_count(20)
    for index in range(20):
        page.locator("[data-fxviz-state]").nth(index).scroll_into_view_if_needed()
        Viewer(page, index).click("op", "relu")
    assert page.evaluate("watching.size") == 40
    lab.run(2)
    expect(page.locator(".jp-Notebook")).to_contain_text(re.compile("chosen 20"))
    lab.run(3)
    expect(page.locator("[data-fxviz-state]")).to_have_count(0)
    assert page.evaluate("watching.size") == 0


PAIR = """
view = fxviz.show(pair, height=300)
view.on_select(lambda node: print('picked', node.id))
"""


def show_slowly(lab, *cells, meanwhile=lambda: None):
    """anywidget imports a widget's module from a blob, and gives that two seconds."""
    lab.page.evaluate("""() => {
      const create = URL.createObjectURL;
      const wait = "await new Promise((done) => setTimeout(() => { window.load = done; }, 2200));";
      delete window.load;
      URL.createObjectURL = (blob) => {
        URL.createObjectURL = create;
        return create(new Blob([wait, blob], { type: blob.type }));
      };
    }""")
    lab.fill(*cells)
    lab.page.wait_for_function("!!window.load")
    meanwhile()
    lab.page.evaluate("window.load()")


def test_a_click_made_before_the_widget_has_loaded_reaches_python(lab):
    show_slowly(lab, PAIR + "view", meanwhile=lambda: Viewer(lab.page).click("op", "b"))
    expect(lab.cell(0).locator("pre", has_text="picked b")).to_be_visible()
    assert Viewer(lab.page).selected == ["b"]


@pytest.mark.parametrize("shown", ["view", "ipywidgets.VBox([view])"])
def test_python_still_reaches_a_viewer_that_a_busy_page_was_slow_to_load(lab, shown):
    first = f"{PAIR}display({shown})\nview.selected = ['a']"
    show_slowly(lab, first, "view.selected = ['b']", "view.close()")
    viewer = Viewer(lab.page)
    expect(viewer.inspector.get_by_role("heading", name="a", exact=True)).to_be_visible()
    lab.run(1)
    expect(viewer.inspector.get_by_role("heading", name="b", exact=True)).to_be_visible()
    lab.run(2)
    expect(lab.page.locator("[data-fxviz-state]")).to_have_count(0)


def test_inside_another_widget_it_asks_for_its_document_and_shows_callbacks_output(lab):
    lab.fill(PAIR + "ipywidgets.VBox([view])")
    Viewer(lab.page).click("op", "b")
    expect(lab.cell(0).locator("pre", has_text="picked b")).to_be_visible()


def test_running_a_cell_again_replaces_its_callbacks_and_no_others(lab):
    lab.fill(
        "view = fxviz.show(pair, height=300)\nview",
        "@view.on_select\ndef report(node): print('first', node.id)",
        "@view.on_select\ndef report(node): print('second', node.id)\n"
        "for n in 1, 2: view.on_select(lambda node, n=n: print(n))",
    )
    for index in (1, 2, 1, 2, 2):
        lab.run(index)
    Viewer(lab.page).click("op", "b")
    expect(lab.cell(0).locator(".jp-OutputArea pre:visible")).to_have_text("first b second b 1 2")


def test_escape_gives_the_keys_back_to_the_notebook_once_nothing_is_selected(lab):
    lab.fill("fxviz.show(pair, height=300)")
    viewer = Viewer(lab.page)
    viewer.click("op", "b")
    for key in ("Escape", "b"):
        lab.page.keyboard.press(key)
    viewer.ready()
    assert (viewer.selected, lab.length) == ([], 1)
    for key in ("Escape", "b"):
        lab.page.keyboard.press(key)
    expect(lab.page.locator(".jp-Notebook .jp-Cell")).to_have_count(2)


def test_the_magic_counts_blank_lines_names_its_cell_and_obeys_a_semicolon(lab):
    lines = ["", "%%fxviz", "", "import torch", "class Net(torch.nn.Module):"]
    lines += ["    def forward(self, x):", "        return x.sin()"]
    lines += ["torch.export.export(Net(), (torch.ones(2),))", "6 * 7;  # unseen"]
    lab.fill("\n".join(lines))
    cell = lab.page.evaluate(f"{lab.PANEL}.model.cells.get(0).toJSON()")
    assert "execute_result" not in [output["output_type"] for output in cell["outputs"]]
    viewer = Viewer(lab.page)
    viewer.click("op", "sin")
    place = f"Cell {cell['execution_count']}:{lines.index('        return x.sin()') + 1}"
    expect(viewer.inspector.get_by_role("link", name=place, exact=True)).to_be_visible()
