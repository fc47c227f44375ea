"""A viewer in each notebook host. `make hosts` makes their environments and runs this file."""

import contextlib
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from driving import Notebook, Viewer, jupyter, write_notebook
from lab import SIZE, Lab, outputs_of
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
NEWEST, COLAB, CODE = (ROOT / f".venv-hosts-{name}" / "bin" for name in ("newest", "colab", "code"))
SHOW = """\
import torch, fxviz
model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh())
view = fxviz.show(torch.fx.symbolic_trace(model), depth="all", height=420)
@view.on_select
def report(node):
    print("picked", node.id)
    if node.id == "_0":
        view.selected = "output"
view"""


@pytest.fixture
def page(browser):
    """A page that reaches the local host alone, so no host may need a CDN."""
    with browser.new_context(viewport=SIZE) as context:
        context.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())
        yield context.new_page()


@contextlib.contextmanager
def serving(folder, program, *arguments):
    """Runs a server whose arguments name a free local `{port}`, and yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, *(each.format(port=port) for each in arguments)]
    own = {name: str(folder) for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")}
    environment = os.environ | own | {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        for _ in range(1200):
            assert server.poll() is None, (folder / "log").read_text()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/"
    finally:
        server.terminate()
        server.wait(60)


def click_and_hear_back(page):
    page.locator("[data-fxviz-state=ready]").wait_for(timeout=120_000)
    viewer = Viewer(page)
    viewer.click("op", "_1")
    expect(page.locator("pre", has_text="picked _1")).to_be_visible()
    # The callback answers this click by moving the selection.
    viewer.click("op", "_0")
    expect(viewer.inspector.get_by_role("heading", name="output", exact=True)).to_be_visible()
    expect(page.locator("pre", has_text="picked output")).to_have_text("picked _0 picked output")


def test_notebook_7(page, tmp_path):
    write_notebook(tmp_path / "a.ipynb", SHOW)
    exposed = "--JupyterNotebookApp.expose_app_in_browser=True"
    with jupyter(tmp_path, exposed, app="notebook", python=str(NEWEST / "python")) as (url, token):
        page.goto(f"{url}notebooks/a.ipynb?token={token}")
        idle = f"{Notebook.PANEL}?.sessionContext?.session?.kernel?.status === 'idle'"
        page.wait_for_function(f"window.jupyterapp && {idle}", timeout=120_000)
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        click_and_hear_back(page)
        page.evaluate(f"{Notebook.PANEL}.context.save()")
        assert "picked output" in outputs_of((tmp_path / "a.ipynb").read_text())[1]["text/plain"]
        # It has no second tab for a viewer to move to.
        assert not page.evaluate("jupyterapp.commands.isEnabled('fxviz:move-to-tab')")


def test_voila(page, tmp_path):
    write_notebook(tmp_path / "a.ipynb", SHOW)
    options = ["a.ipynb", "--no-browser", "--Voila.ip=127.0.0.1", "--port={port}"]
    with serving(tmp_path, NEWEST / "voila", *options) as url:
        page.goto(url, timeout=120_000)
        click_and_hear_back(page)


def test_marimo(page, tmp_path):
    body = "".join(f"    {line}\n" for line in SHOW.splitlines())
    (tmp_path / "a.py").write_text(
        f"import marimo\napp = marimo.App()\n@app.cell\ndef _():\n{body}"
    )
    options = ["run", "a.py", "--headless", "--host=127.0.0.1", "--port={port}"]
    with serving(tmp_path, NEWEST / "marimo", *options) as url:
        page.goto(url)
        click_and_hear_back(page)


def test_installing_fxviz_has_left_the_widget_packages_of_colab():
    code = "import anywidget, ipywidgets; print(ipywidgets.__version__, anywidget.__version__)"
    found = subprocess.check_output([COLAB / "python", "-c", code], text=True)
    assert found.split() == ["7.7.1", "0.9.21"]


@pytest.mark.parametrize("extension", [True, False], ids=["with the extension", "without it"])
def test_jupyterlab_with_the_widget_packages_of_colab(page, tmp_path, monkeypatch, extension):
    (settings := tmp_path / ".more" / "labconfig").mkdir(parents=True)
    disabled = {"disabledExtensions": {"fxviz": not extension}}
    (settings / "page_config.json").write_text(json.dumps(disabled))
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(settings.parent))
    with jupyter(tmp_path, python=str(COLAB / "python")) as server:
        lab = Lab(page, server, tmp_path)
        assert page.evaluate("!!window.fxvizDraw") == extension
        lab.fill(SHOW, "view.close()", "view", "view.close()\nipywidgets.VBox([view])")
        click_and_hear_back(page)
        lab.run(1)
        expect(page.locator("[data-fxviz-state]")).to_have_count(0)
        for index in (2, 3):
            lab.run(index)
            click_and_hear_back(page)


def test_vs_code_shows_the_picture_of_a_notebook_that_jupyterlab_saved(page, tmp_path):
    with jupyter(tmp_path) as server:
        lab = Lab(page, server, tmp_path)
        lab.fill("fxviz.show(networkx.DiGraph([('first', 'second')]))")
        Viewer(page).click("op", "second")
        lab.saved()
    options = ["--auth=none", "--bind-addr=127.0.0.1:{port}", "--disable-workspace-trust"]
    options += ["--disable-telemetry", "--disable-update-check"]
    with serving(tmp_path, CODE / "code-server", *options) as url:
        page.goto(f"{url}?folder={tmp_path}")
        # Until VS Code has found its own extensions, it opens a notebook as text.
        for _ in range(20):
            page.get_by_role("treeitem", name="live.ipynb").click(timeout=120_000)
            page.wait_for_timeout(3000)
            if page.locator(".notebookOverlay").count():
                break
            page.get_by_role("tab", name="live.ipynb").click(button="middle")
        # The outputs of a notebook are in a frame inside a frame.
        outputs = page.frame_locator("iframe.webview").frame_locator("#active-frame")
        expect(outputs.locator("svg", has_text="second")).to_be_visible(timeout=60_000)
