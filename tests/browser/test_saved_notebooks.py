"""What outlasts a cell's run: saving, reopening, converting, and running it again."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from driving import Viewer, write_notebook
from lab import SIZE, START, open_compile, outputs_of, write_trace
from playwright.sync_api import expect
from release_views import CHECKS
from torch import nn

import fxviz

SAMPLES = Path(__file__).parents[1] / "samples"
DEAD_WIDGET = re.compile("Loading widget|Error displaying widget")
SVG = "image/svg+xml"


def save_as_html(viewer, path):
    viewer.host.get_by_role("button", name="Menu").click()
    with viewer.page.expect_download() as download:
        viewer.host.get_by_role("button", name="Save as HTML").click()
    download.value.save_as(path)
    return path


def pan(viewer):
    camera = viewer.camera
    viewer.press("+", "Shift+ArrowUp")
    box = viewer.canvas.bounding_box()
    viewer.page.mouse.move(box["x"] + 10, box["y"] + 60)
    viewer.page.mouse.down()
    viewer.page.mouse.move(box["x"] + 50, box["y"] + 90, steps=3)
    viewer.page.mouse.up()
    assert viewer.camera != camera
    viewer.page.wait_for_timeout(700)  # The page rewrites an output a moment after it changes.


STAGES = "view = fxviz.show('stages.fxviz', depth=0, height=560)\nview"


@pytest.fixture(scope="module")
def stages(lab):
    """Two stages, in which `sigmoid` is inside a group."""
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.ReLU(), nn.Sigmoid()))
    program = torch.export.export(model, (torch.ones(2, 4),))
    doc = fxviz.compare({"first": program, "second": program})
    doc.add_overlay("heat", {"linear": 3.0, "sigmoid": 1.0}, graph=0)
    doc.save(lab.root / "stages.fxviz")


def test_a_view_that_was_set_by_hand_is_saved_with_its_picture_and_panning_changes_nothing(
    lab, stages
):
    lab.fill(STAGES)
    viewer = Viewer(lab.page)
    assert "sigmoid" not in outputs_of(lab.saved())[0][SVG]
    viewer.press(",", "e")
    viewer.choose("Colour", "heat")
    viewer.click("op", "sigmoid")
    lab.page.wait_for_function(f"{lab.PANEL}.model.dirty")
    text = lab.saved()
    (forms, _) = outputs_of(text)
    assert ">sigmoid<" in forms[SVG] and ">heat<" in forms[SVG]
    assert not [mime for mime in forms if "widget" in mime]

    copy = lab.open_copy(text)
    expect(copy.legend).to_contain_text("heat")
    assert copy.selected == ["sigmoid"] and copy.names("op") == viewer.names("op")
    assert copy.state("store.view.value.stage") == 0
    pan(copy)
    assert not copy.page.evaluate("copy.model.dirty")
    # With no kernel, a change is saved all the same.
    copy.press("c")
    copy.page.evaluate("copy.context.save()")
    (forms, _) = outputs_of((lab.root / f"copy{lab.copies}.ipynb").read_text())
    assert ">sigmoid<" not in forms[SVG]


def test_a_view_that_python_set_is_saved_with_what_its_callback_printed(lab, stages):
    report = "view.on_select(lambda node: print('<picked>', node.id))"
    lab.fill(STAGES, f"view.graph = 0\n{report}\nview.selected = 'sigmoid'")
    lab.run(1)
    expect(lab.cell(0)).to_contain_text("<picked> sigmoid")
    text = lab.saved()
    picture, printed = outputs_of(text)
    assert ">sigmoid<" in picture[SVG] and printed["text/plain"] == "<picked> sigmoid"
    copy = lab.open_copy(text)
    assert copy.selected == ["sigmoid"] and copy.state("store.view.value.stage") == 0
    expect(copy.page.locator(".jp-OutputArea pre:visible")).to_have_text("<picked> sigmoid")


def test_viewers_in_a_box_are_saved_until_they_are_closed(lab):
    lab.fill(
        "views = [fxviz.show(pair, height=260) for _ in range(2)]\n"
        "views[1].on_select(lambda node: print('picked', node.id))\n"
        "ipywidgets.VBox([ipywidgets.Button(description='Above'), *views])",
        "views[0].close()",
        "views[1].close()",
    )
    Viewer(lab.page, 1).click("op", "b")
    expect(lab.cell(0).locator("pre", has_text="picked b")).to_be_visible()
    text = lab.saved()
    assert outputs_of(text)[0]["text/html"].count("<img") == 2
    copy = lab.open_copy(text, trusted=True)
    assert (copy.selected, Viewer(copy.page, 1).selected) == ([], ["b"])
    expect(copy.page.locator(".jp-OutputArea pre:visible")).to_have_text("picked b")
    expect(copy.page.get_by_text(DEAD_WIDGET)).to_have_count(0)

    for index, left in ((1, 1), (2, 0)):
        lab.run(index)
        expect(lab.page.locator("[data-fxviz-state]")).to_have_count(left)
        assert lab.saved().count("application/vnd.fxviz+json") == left
        expect(lab.page.get_by_role("button", name="Above", exact=True)).to_be_visible()


def test_a_closed_viewer_is_not_saved(lab):
    report = "view.on_select(lambda node: print('picked', node.id))"
    lab.fill(f"view = fxviz.show(pair, height=300)\n{report}\nview", "view.close()")
    Viewer(lab.page).click("op", "b")
    expect(lab.cell(0)).to_contain_text("picked b")
    lab.saved()
    lab.run(1)
    text = lab.saved()
    assert outputs_of(text) == [{"text/plain": ""}] * 2
    page = lab.open_copy(text, wait=False)
    expect(page.locator(".jp-Notebook")).to_contain_text("view.close()")
    expect(page.locator("[data-fxviz-state]")).to_have_count(0)


@pytest.mark.parametrize("shown", ["fxviz.show(doc)", "doc"])
def test_a_saved_notebook_keeps_later_overlays_and_shows_no_error(lab, shown):
    lab.fill(f"doc = fxviz.load(pair)\n{shown}", "doc.add_overlay('heat', {'b': 7.5})")
    viewer = Viewer(lab.page)
    viewer.click("op", "b")
    lab.run(1)
    expect(viewer.legend).to_contain_text("heat")
    assert viewer.selected == ["b"]
    copy = lab.open_copy(lab.saved(), trusted=True)
    copy.choose("Colour", "heat")
    copy.click("op", "b")
    expect(copy.inspector).to_contain_text("7.5")
    expect(copy.page.get_by_text(DEAD_WIDGET)).to_have_count(0)


def test_after_a_reload_callbacks_still_display_and_overlays_are_still_kept(lab):
    lab.fill(
        "from IPython.display import HTML\n"
        "box = ipywidgets.VBox([fxviz.show(pair)])\n"
        "box.children[0].close()\n"
        "view = fxviz.show(pair, height=300)\n"
        "view.on_select(lambda node: display(HTML(f'<em>{node.id}</em>')))\n"
        "view",
        "view.document.add_overlay('late', {'b': 1})",
        "ipywidgets.HBox([ipywidgets.Button(description='Beside'), fxviz.show(pair, height=200)])",
    )
    lab.run(2)
    Viewer(lab.page, 1)
    lab.saved()
    lab.page.reload()
    expect(lab.page.get_by_role("button", name="Beside")).to_be_visible(timeout=120_000)
    viewer = Viewer(lab.page)
    pan(viewer)
    assert not lab.page.evaluate(f"{lab.PANEL}.model.dirty")
    assert Viewer(lab.page, 1).host.bounding_box()["width"] > 500
    viewer.press("0")
    viewer.click("op", "b")
    expect(lab.cell(0).locator("em")).to_have_text("b")
    lab.run(1)
    expect(viewer.legend).to_contain_text("late")
    copy = lab.open_copy(lab.saved(), trusted=True)
    copy.choose("Colour", "late")
    expect(copy.page.locator(".jp-OutputArea em")).to_have_text("b")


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


@pytest.mark.parametrize("name", ["graph.json", "graph.unheard-of", "graph"])
def test_open_with_is_offered_for_any_file(lab, name):
    shutil.copy(lab.root / "trace.fxviz", lab.root / name)
    lab.command("filebrowser:refresh")
    lab.page.locator(".jp-DirListing-item").get_by_text(name, exact=True).click(button="right")
    lab.page.locator(".lm-Menu-itemLabel").get_by_text("Open With", exact=True).click()
    expect(lab.page.locator(".lm-Menu-itemLabel").get_by_text("fxviz", exact=True)).to_be_visible()
    for _ in range(2):
        lab.page.keyboard.press("Escape")


def test_a_large_trace_is_fetched_from_the_kernel_as_it_is_opened(lab):
    with (lab.root / "trace.log").open("w") as log:
        for i in range(3):
            lines = ["def forward(self, x):", f"    end{i} = x.sin()", f"    return (end{i},)"]
            digest = hashlib.md5("\n".join(lines).encode()).hexdigest()
            header = {"dynamo_output_graph": {}, "frame_id": i, "frame_compile_id": 0}
            header = json.dumps(header | {"attempt": 0, "has_payload": digest})
            print(f"V1206 15:18:15.925000 15 torch/x.py:12] {header}", *lines, sep="\n\t", file=log)
    lab.fill(
        "fxviz.views.output.MOST_NODES = 0\nfxviz.show(doc := fxviz.load('trace.log'))",
        "print('read', [graph.loaded for graph in doc.graphs])",
    )
    viewer = Viewer(lab.page)
    open_compile(viewer, 1)
    lab.run(1)
    expect(lab.cell(1)).to_contain_text("read [True, True, False]")

    lab.page.evaluate(f"{lab.PANEL}.sessionContext.shutdown()")
    viewer.host.get_by_role("button", name="2/0").click()
    expect(viewer.host.get_by_role("alert")).to_contain_text("not saved in this notebook")
    lab.new_kernel("changeKernel({ name: 'python3' })")


def test_a_restart_leaves_the_pictures_and_no_widget_model(lab):
    counts = []
    for _ in range(2):
        lab.fill("display(fxviz.show(pair), ipywidgets.VBox([fxviz.show(pair)]))")
        Viewer(lab.page, 1)
        lab.page.evaluate("void (manager = [...fxvizModels.values()].at(-1).widget_manager)")
        lab.page.evaluate(f"{lab.PANEL}.sessionContext.restartKernel()")
        lab.page.wait_for_function("fxvizModels.size === 0")
        assert [Viewer(lab.page, index).names("op") for index in (0, 1)] == [["a", "b"]] * 2
        counts.append(lab.page.evaluate("Object.keys(manager._models).length"))
        lab.fill(START)
    # The VBox and its layout are the user's widgets, which JupyterLab keeps.
    assert counts[1] == counts[0] + 2


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    write_trace(folder / "trace.fxviz")
    write_notebook(
        folder / "a.ipynb",
        START + "pair.name = '</script><b>\"'\nview = fxviz.show(pair)\nview",
        "view.document.add_overlay('heat', {'b': 7.5})",
        "traced = fxviz.show('trace.fxviz')\ntraced",
        "traced.graph = 1\ntraced.selected = 'end1'",
        "closed = fxviz.show(pair)\nclosed",
        "closed.close()",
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
        assert Viewer(page, 1).selected == ["end1"]
        expect(page.locator("[data-fxviz-state]")).to_have_count(2)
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
