"""Drives a real Chromium, and a real `jupyter lab`."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import expect

expect.set_options(timeout=30_000)

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def launch(playwright, prefers_shell=True):
    # The headless shell builds no window for each page, and so opens one in half the time.
    names = ("chromium-headless-shell",) * prefers_shell + (
        "chromium",
        "chromium-browser",
        "google-chrome",
    )
    path = next(filter(None, map(shutil.which, names)), None)
    return playwright.chromium.launch(executable_path=path, args=_QUIET)


_TARGETS = """(host, side) => {
  const { store, surfaces } = host.internals;
  const surface = [...surfaces].find((s) => s.pane === (side ? store.side : store.main));
  surface.draw();
  const { x, y, scale } = surface.pane.camera.value;
  const { flow } = surface.pane.shown.value.scene;
  const { left, top, width, height } = surface.canvas.getBoundingClientRect();
  return surface.targets.map((t) => {
    const { child, face, frame } = t.spot.box;
    const { nets, netsOf } = t.spot.siblings;
    const [tx, ty] = [(t.x - x) * scale, (t.y - y) * scale];
    return {
      kind: t.kind, value: t.value, chip: t.chip?.text, open: !!frame, layer: frame?.layer,
      name: typeof child === "number" ? flow.graph.id(flow.nodes[child]) : face.title,
      face: { ...face, link: face.link?.kind, left: face.left?.text, right: face.right?.text },
      labels: (netsOf[t.spot.index] ?? []).map((net) => nets[net].label),
      x: left + tx, y: top + ty, width: t.width * scale, height: t.height * scale,
      seen: tx + t.width * scale > 0 && ty + t.height * scale > 0 && tx < width && ty < height,
    };
  }).filter((t) => t.seen);
}"""


class Viewer:
    """One viewer in a page. What it reports of the canvas is what was last painted."""

    def __init__(self, page, index=0):
        self.page = page
        self.host = page.locator("[data-fxviz-state]").nth(index)
        self.inspector = self.host.get_by_role("region", name="Inspector")
        self.findings = self.host.get_by_role("region", name="Findings")
        self.legend = self.host.get_by_role("region", name="Legend")
        self.canvas = self.host.locator("canvas.picture").last
        self.ready()

    def ready(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        expect(self.host).to_have_attribute("data-fxviz-state", "ready")

    def state(self, expression):
        return self.host.evaluate(f"({{ internals: {{ store, surfaces }} }}) => {expression}")

    @property
    def selected(self):
        return self.state("store.view.value.selected")

    @property
    def camera(self):
        return self.state("store.main.camera.value")

    def targets(self, kind=None, side=False):
        self.ready()
        return [t for t in self.host.evaluate(_TARGETS, side) if kind in (None, t["kind"])]

    def names(self, kind, side=False):
        return [target["name"] for target in self.targets(kind, side)]

    def target(self, kind, name, side=False, **fields):
        found = self.targets(kind, side)
        fitting = [t for t in found if t["name"] == name and fields.items() <= t.items()]
        assert fitting, f"No {kind} {name!r} is on the screen, only {[t['name'] for t in found]}"
        return fitting[0]

    def click(self, kind, name, side=False, **fields):
        t = self.target(kind, name, side, **fields)
        self.page.mouse.click(t["x"] + min(t["width"] / 2, 30), t["y"] + min(t["height"] / 2, 12))
        self.ready()

    def press(self, *keys):
        self.canvas.focus()
        for key in keys:
            self.page.keyboard.press(key)
            self.ready()

    def find(self, query):
        box = self.host.get_by_role("searchbox")
        box.fill(query)
        box.press("Enter")
        self.ready()

    def choose(self, label, option):
        self.host.get_by_label(label, exact=True).select_option(label=option)
        self.ready()

    def tab(self, name):
        self.inspector.get_by_role("tab", name=name).click()

    def open_tables(self, *titles):
        """Opens these tables of the Summary tab, or else all of them."""
        headings = self.inspector.locator("details:not([open]) > summary")
        for title in titles:
            headings.get_by_text(title, exact=True).click()
        while not titles and headings.count():
            headings.first.click()

    def pixel(self, x, y):
        """The colour painted at a point of the page."""
        return self.canvas.evaluate(
            """(canvas, [x, y]) => {
              const { left, top } = canvas.getBoundingClientRect();
              const at = [x - left, y - top].map((n) => Math.round(n * devicePixelRatio));
              return [...canvas.getContext("2d").getImageData(...at, 1, 1).data.slice(0, 3)];
            }""",
            [x, y],
        )

    def fill_of(self, name):
        box = self.target("op", name)
        return self.pixel(box["x"] + 5, box["y"] + 12)


@contextlib.contextmanager
def jupyter(folder, *options, app="jupyterlab", python=sys.executable):
    """Starts a server on a free local port, with settings of its own. Yields its URL and token."""
    home, token = folder / ".jupyter-home", secrets.token_hex(8)
    settings = home / "lab" / "user-settings" / "@jupyterlab" / "apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    environment = os.environ | {
        "JUPYTER_CONFIG_DIR": str(home),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "IPYTHONDIR": str(home / "ipython"),
        "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}",
    }
    command = [python, "-m", app, "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += [f"--IdentityProvider.token={token}", f"--ServerApp.root_dir={folder}", *options]
    command += ["--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"]
    # Neither language servers nor a rebuild are wanted, and looking for them takes seconds.
    command += ["--LanguageServerManager.autodetect=False"]
    (home / "labconfig").mkdir(exist_ok=True)
    (home / "labconfig" / "page_config.json").write_text('{"buildCheck": false}')
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=folder)
    try:
        for _ in range(1200):
            info = home / "runtime" / f"jpserver-{server.pid}.json"
            if info.exists() and info.read_text().endswith("}"):
                break
            assert server.poll() is None, (home / "log").read_text()
            time.sleep(0.1)
        yield json.loads(info.read_text())["url"], token
    finally:
        server.terminate()
        server.wait(60)


class Notebook:
    """A notebook open in JupyterLab."""

    PANEL = "window.jupyterapp.shell.currentWidget"

    def __init__(self, page, server, name):
        self.page = page
        url, token = server
        page.goto(f"{url}lab/workspaces/{secrets.token_hex(4)}/tree/{name}?token={token}")
        idle = f"{self.PANEL}?.sessionContext?.session?.kernel?.status === 'idle'"
        page.wait_for_function(f"window.jupyterapp && {idle}", timeout=120_000)

    def run(self, index):
        self.page.evaluate(
            f"""(index) => {{
              {self.PANEL}.content.activeCellIndex = index;
              return window.jupyterapp.commands.execute("notebook:run-cell");
            }}""",
            index,
        )

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    @property
    def length(self):
        return self.page.evaluate(f"{self.PANEL}.model.cells.length")


def write_notebook(path, *cells):
    import nbformat

    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
