"""What the extension adds to JupyterLab: links to source lines, a tab beside, and commands."""

import os

import networkx
from driving import Viewer
from playwright.sync_api import expect

import fxviz

NET = """\
import torch

class {name}(torch.nn.Module):
    def forward(self, x):
        x = x.{op}()
        return self.next(x)
"""
CURSOR = "(editor) => editor.getLine(editor.getCursorPosition().line).trim()"


def choose(page, label):
    page.locator(".lm-Menu-itemLabel").get_by_text(label, exact=True).click()


def test_a_source_line_opens_its_file_or_goes_to_its_cell_and_nothing_outside_the_root(lab):
    (lab.root / "inside.py").write_text(NET.format(name="Inside", op="sin"))
    (lab.root.parent / "outside.py").write_text(NET.format(name="Outside", op="cos"))
    lab.fill(
        "\n" + NET.format(name="InCell", op="tan"),
        "print('\\n' * 120)",
        "import sys\nsys.path.append(__import__('os').path.abspath('..'))\n"
        "from inside import Inside\nfrom outside import Outside\n"
        "net = InCell(); net.next = Inside(); net.next.next = Outside()\n"
        "net.next.next.next = torch.nn.Identity()\n"
        "fxviz.show(torch.export.export(net, (torch.ones(2),)), depth='all')",
    )
    page, asked = lab.page, []
    page.on("request", note := lambda request: asked.append(request.url))
    lab.run(1)
    lab.run(2)
    viewer = Viewer(page)
    viewer.host.scroll_into_view_if_needed()

    viewer.click("op", "cos")
    assert not [url for url in asked if "side.py" in url]
    viewer.inspector.get_by_role("link", name="outside.py:5").click()
    expect(page.get_by_text("outside.py is outside the server's root").first).to_be_visible()
    assert not [url for url in asked if "api/contents" in url and "outside" in url]
    page.remove_listener("request", note)
    lab.command("apputils:dismiss-notification")

    viewer.click("op", "sin")
    viewer.inspector.get_by_role("button", name="return self.next(x)").click()
    editor = "jupyterapp.shell.currentWidget.content.editor"
    page.wait_for_function(f"{editor} && ({CURSOR})({editor}) === 'return self.next(x)'")
    assert page.evaluate("jupyterapp.shell.currentWidget.context.path") == "inside.py"
    page.evaluate("jupyterapp.shell.currentWidget.dispose()")

    viewer.host.scroll_into_view_if_needed()
    viewer.click("op", "tan")
    count = page.evaluate(f"{lab.PANEL}.model.cells.get(0).executionCount")
    expect(page.get_by_text("class InCell")).not_to_be_in_viewport()
    viewer.inspector.get_by_role("link", name=f"Cell {count}:").click()
    expect(page.get_by_text("class InCell")).to_be_in_viewport()
    editor = f"{lab.PANEL}.content.activeCell.editor"
    page.wait_for_function(f"({CURSOR})({editor}) === 'x = x.tan()'")


def test_a_viewer_moves_to_a_tab_stays_linked_and_comes_back(lab):
    lab.fill(
        "view = fxviz.show(pair, height=300)\n"
        "view.on_select(lambda node: print('picked', node.id))\nview",
        "view.selected = 'a'",
    )
    page, viewer = lab.page, Viewer(lab.page)
    viewer.canvas.click(button="right", position={"x": 10, "y": 60})
    choose(page, "fxviz: Move the Viewer to a Tab")
    expect(page.locator(".jp-Notebook [data-fxviz-state]")).to_have_count(0)
    box, notebook = viewer.host.bounding_box(), page.locator(".jp-Notebook").bounding_box()
    assert box["x"] >= notebook["x"] + notebook["width"] and box["height"] > 1000

    viewer.click("op", "b")
    expect(lab.cell(0)).to_contain_text("picked b")
    lab.cell(1).click()
    lab.run(1)
    expect(viewer.inspector.get_by_role("heading", name="a", exact=True)).to_be_visible()
    assert lab.open_copy(lab.saved()).selected == ["a"]

    page.locator(".lm-DockPanel-tabBar .lm-TabBar-tabCloseIcon").last.click()
    expect(page.locator(".jp-Notebook [data-fxviz-state]")).to_have_css("height", "300px")
    assert viewer.selected == ["a"]


def test_the_palette_acts_on_the_viewer_that_was_last_used(lab):
    lab.fill("for _ in range(2): display(fxviz.show(fxviz.compare(pair, pair), height=300))")
    page, first, second = lab.page, Viewer(lab.page), Viewer(lab.page, 1)

    def run(label):
        page.keyboard.press("Control+Shift+c")
        page.locator(".lm-CommandPalette-input").fill(f"fxviz: {label}")
        page.locator(".lm-CommandPalette-item", has_text=label).click()

    first.click("op", "a")
    run("Split View")
    expect(first.host.locator("canvas.picture")).to_have_count(2)
    expect(second.host.locator("canvas.picture")).to_have_count(1)
    second.click("op", "a")
    run("Search the Graph")
    expect(second.host.get_by_role("searchbox")).to_be_focused()
    second.click("op", "b")
    with page.expect_download() as download:
        run("Save as SVG")
    assert download.value.suggested_filename == "after.svg"


def test_two_selected_files_are_compared_with_the_older_as_the_baseline(lab):
    edges = [("x", "kept")]
    fxviz.load(networkx.DiGraph(edges)).save(lab.root / "old.fxviz")
    fxviz.load(networkx.DiGraph([*edges, ("kept", "added")])).save(lab.root / "new.fxviz")
    os.utime(lab.root / "old.fxviz", (1e9, 1e9))
    lab.fill("")
    lab.command("filebrowser:refresh")
    page = lab.page
    old, new = (page.locator(".jp-DirListing-item", has_text=n) for n in ("old.fx", "new.fx"))
    old.click(button="right")
    expect(page.locator(".lm-Menu")).to_contain_text("Open With")
    expect(page.get_by_text("Compare with fxviz")).to_be_hidden()
    page.keyboard.press("Escape")
    new.click(modifiers=["Control"])
    new.click(button="right")
    choose(page, "Compare with fxviz")
    expect(Viewer(page).legend).to_contain_text("Added 1")
    expect(page.locator(".lm-DockPanel-tabBar")).to_contain_text("old.fxviz → new.fxviz")
