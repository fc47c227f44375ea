"""The JupyterLab extension and its route, from a wheel in an environment of its own."""

import re
import shutil
import site
import subprocess
import sys
import urllib.error
import urllib.request
import venv
from pathlib import Path

import models
import nir
import numpy
import pytest
import torch
from driving import Viewer, jupyter, write_notebook
from playwright.sync_api import expect

import fxviz

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """It borrows our dependencies and JupyterLab's own files, but has fxviz only from the wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "node_modules", "static", "benchmarks", "__pycache__")
    source = shutil.copytree(ROOT, folder / "source", ignore=ignored)
    (source / "node_modules").symlink_to(ROOT / "node_modules")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source]
    subprocess.run(build, check=True, capture_output=True)
    venv.create(prefix := folder / "env", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin" / "python", "install", "-q"]
    subprocess.run([*pip, "--no-deps", "--no-index", *folder.glob("*.whl")], check=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    for shared in Path(sys.prefix, "share", "jupyter").glob("*"):
        for part in shared.glob("*") if shared.name == "labextensions" else [shared]:
            if not (link := prefix / part.relative_to(sys.prefix)).exists():
                link.symlink_to(part)
    return str(prefix / "bin" / "python")


@pytest.fixture(scope="module")
def root(tmp_path_factory, lower):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    outer = tmp_path_factory.mktemp("outer")
    (root := outer / "root").mkdir()
    program = torch.export.export(*models.small())
    torch.export.save(program, root / "a.pt2")
    for path in (root / "a.fxviz", root / ".hidden.fxviz", outer / "secret.fxviz"):
        fxviz.load(program).save(path)
    (root / "link.fxviz").symlink_to(outer / "secret.fxviz")
    partitioner = [XnnpackPartitioner()]
    edge = to_edge_transform_and_lower(program, partitioner=partitioner, generate_etrecord=True)
    (emitted := edge.to_executorch()).save(str(root / "a.pte"))
    emitted.get_etrecord().save(root / "a.etrecord")
    nir.write(root / "a.nir", nir.NIRGraph.from_list(nir.Linear(numpy.ones((2, 2)))))
    (root / "printed.log").write_text(program.graph_module.print_readable(print_output=False))
    (root / "empty.pt2").touch()
    return root


@pytest.fixture(scope="module")
def server(root, python):
    with jupyter(root, "--ServerApp.base_url=/base/", python=python) as running:
        yield running


@pytest.fixture
def blank(browser):
    with browser.new_page(viewport={"width": 1500, "height": 1000}) as page:
        yield page


@pytest.fixture(scope="module")
def page(browser, server):
    with browser.new_page(viewport={"width": 1500, "height": 1000}) as page:
        page.goto(f"{server[0]}lab?token={server[1]}")
        yield page


def entry(page, name):
    return page.locator(".jp-DirListing-item").filter(has=page.get_by_text(name, exact=True))


def close_tabs(page):
    page.evaluate("jupyterapp.commands.execute('application:close-all')")
    expect(page.locator("[data-fxviz-state]")).to_have_count(0)


def test_the_wheel_writes_a_page_without_node_or_the_checkout(python, root, tmp_path, blank):
    command = [Path(python).parent / "fxviz", root / "a.pt2", "-o", "a.html"]
    subprocess.run(command, cwd=tmp_path, env={"PATH": ""}, check=True)
    blank.goto((tmp_path / "a.html").as_uri())
    assert "cumsum" in Viewer(blank).names("op")


def test_the_wheel_runs_the_readme_example_under_fxviz_run(python, tmp_path, blank):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    export = "torch.export.export(model, (x,)).run_decompositions()\n"
    (tmp_path / "script.py").write_text("".join([*blocks[:2], export]))
    command = [Path(python).parent / "fxviz", "run", "-o", "out.html", "script.py"]
    subprocess.run(command, cwd=tmp_path, env={"PATH": ""}, check=True)
    for name, op in (("model.html", "linear"), ("out.html", "addmm")):
        blank.goto((tmp_path / name).as_uri() + "#expand=all")
        assert op in Viewer(blank).names("op")


def test_each_file_opens_from_the_file_browser(page, root):
    for name in ("a.pt2", "a.pte", "a.nir", "a.etrecord", "a.fxviz"):
        entry(page, name).dblclick()
        assert Viewer(page).names("op")
        close_tabs(page)
    entry(page, "empty.pt2").dblclick()
    expect(page.locator("[data-fxviz-state=error]")).to_contain_text("empty.pt2 is empty")
    close_tabs(page)

    entry(page, "printed.log").click(button="right")
    for label in ("Open With", "fxviz"):
        page.locator(".lm-Menu-itemLabel").get_by_text(label, exact=True).click()
    assert "cumsum" in Viewer(page).names("op")
    text = (root / "printed.log").read_text()
    (root / "printed.log").write_text(text.replace("cumsum", "cumprod"))
    expect(page.get_by_role("region", name="Inspector")).to_contain_text("cumprod")
    page.wait_for_timeout(1500)  # The workspace is saved a moment after it changes.
    page.reload()
    assert "cumprod" in Viewer(page).names("op")
    close_tabs(page)


def test_a_link_that_is_refused_says_why(page):
    entry(page, "link.fxviz").dblclick()
    message = "'link.fxviz' is reached through a symbolic link that leads out of the server's root"
    expect(page.locator("[data-fxviz-state=error]")).to_contain_text(message)
    close_tabs(page)


def test_a_tab_writes_nothing(page, root):
    writes = []
    page.on(
        "request",
        lambda r: r.method != "GET" and "/api/contents" in r.url and writes.append(r.url),
    )
    expect(entry(page, "a.nir")).to_be_visible()
    shutil.copy(root / "a.fxviz", root / "etrecord.bin")
    run = "([id, args]) => jupyterapp.commands.execute(`docmanager:${id}`, args).then(() => {})"
    # One file for each way in: a suffix, a pattern, and Open With.
    for name in ("a.fxviz", "etrecord.bin", "printed.log"):
        page.evaluate(run, ["open", {"path": name, "factory": "fxviz"}])
        Viewer(page)
        for command in ("save", "save-all", "save-as"):
            page.evaluate(run, [command, {}])
        expect(page.get_by_text("choose Duplicate").first).to_be_visible()
        expect(page.locator(".jp-Dialog")).to_have_count(0)
        close_tabs(page)
    assert writes == [] and not list(root.glob(".ipynb_checkpoints/a-*"))


def test_a_saved_notebook_is_interactive_with_no_kernel(page, root):
    cell = "import fxviz\nview = fxviz.show('a.fxviz')\nview"
    write_notebook(root / "saved.ipynb", cell, "print('sent again', len(view._archive))")
    run = "([id, args]) => jupyterapp.commands.execute(id, args).then((tab) => tab?.revealed)"
    panel = "jupyterapp.shell.currentWidget"
    page.evaluate(run, ["docmanager:open", {"path": "saved.ipynb"}])
    page.wait_for_function(f"{panel}?.sessionContext?.session?.kernel?.status === 'idle'")
    page.evaluate(run, ["notebook:run-cell-and-select-next", {}])
    Viewer(page)
    page.evaluate(run, ["notebook:run-cell", {}])
    expect(page.locator(".jp-Notebook")).to_contain_text("sent again 0")
    page.evaluate(f"{panel}.context.save()")
    page.evaluate(f"{panel}.sessionContext.shutdown()")
    page.evaluate(f"{panel}.dispose()")
    # A copy has no session, and is not trusted.
    text = (root / "saved.ipynb").read_text()
    (root / "copy.ipynb").write_text(text.replace("sent again", "copied"))
    no_kernel = {"shouldStart": False, "canStart": False}
    page.evaluate(run, ["docmanager:open", {"path": "copy.ipynb", "kernelPreference": no_kernel}])
    viewer = Viewer(page)
    viewer.click("op", "linear")
    expect(viewer.inspector).to_contain_text("aten.linear.default")
    assert page.evaluate(f"!{panel}.sessionContext.session && !fxvizModels.size")


def status(server, route):
    url, token = server
    headers = {"Authorization": f"token {token}"} if token else {}
    try:
        return urllib.request.urlopen(urllib.request.Request(url + route, headers=headers)).status
    except urllib.error.HTTPError as error:
        return error.code


def test_the_route_keeps_jupyters_rules(server, root):
    route = "fxviz/document?path=a.fxviz"
    assert [status((server[0], token), route) for token in (server[1], None, "no")] == [
        200,
        403,
        403,
    ]
    for path in ("../secret.fxviz", root.parent / "secret.fxviz", "link.fxviz", ".hidden.fxviz"):
        assert status(server, f"fxviz/document?path={path}") == 404
        assert status(server, f"fxviz/document?path=a.fxviz&before={path}") == 404
        assert status(server, f"fxviz/source?file={path}") == 404
    assert status(server, "fxviz/source?file=secret.fxviz&folder=..") == 404
    route = f"fxviz/source?file={root / 'printed.log'}"
    assert [status((server[0], token), route) for token in (server[1], None)] == [200, 403]


def test_the_route_asks_the_authorizer(tmp_path, python):
    fxviz.load(*models.small()).save(tmp_path / "a.fxviz")
    (tmp_path / "rules.py").write_text(
        "from jupyter_server.auth import Authorizer\n"
        "class Rules(Authorizer):\n"
        "    def is_authorized(self, handler, user, action, resource):\n"
        "        return (action, resource) != ('read', 'contents')\n"
    )
    with jupyter(tmp_path, "--ServerApp.authorizer_class=rules.Rules", python=python) as server:
        assert status(server, "api/status") == 200
        assert status(server, "fxviz/document?path=a.fxviz") == 403
        assert status(server, "fxviz/source?file=rules.py") == 403
