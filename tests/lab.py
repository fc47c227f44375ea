"""Drives the one JupyterLab, kernel and notebook that the tests of the extension share."""

import json

import networkx
from driving import Notebook, Viewer, write_notebook

import fxviz
from fxviz.model.contents import Contents
from fxviz.model.outline import Section

SIZE = {"width": 1400, "height": 1300}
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


def open_compile(viewer, index):
    viewer.host.get_by_role("button", name=f"{index}/0").click()
    assert f"end{index}" in viewer.names("op")


def outputs_of(text, cell=0):
    """The forms of each output of a cell in a saved notebook, with their lines joined."""
    return [
        {mime: "".join(form) if isinstance(form, list) else form for mime, form in forms.items()}
        for forms in (each.get("data", {}) for each in json.loads(text)["cells"][cell]["outputs"])
    ]


class Lab(Notebook):
    PANEL = "[...jupyterapp.shell.widgets('main')].find((tab) => tab.title.label == 'live.ipynb')"

    def __init__(self, page, server, root):
        write_notebook(root / "live.ipynb", START)
        super().__init__(page, server, "live.ipynb")
        self.server, self.root, self.copies = server, root, 0
        self.run(0)

    def command(self, name, **arguments):
        run = "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})"
        self.page.evaluate(run, [name, arguments])

    def fill(self, *cells):
        """Close every other tab, replace the notebook's cells, and run the first."""
        self.page.evaluate(
            f"""(cells) => {{
              const panel = {self.PANEL};
              for (const tab of [...jupyterapp.shell.widgets("main")])
                if (tab !== panel) tab.dispose();
              jupyterapp.shell.activateById(panel.id);
              const shared = panel.model.sharedModel;
              const old = shared.cells.length;
              const metadata = {{ trusted: true }};
              for (const source of cells) shared.addCell({{ cell_type: "code", source, metadata }});
              shared.deleteCellRange(0, old);
            }}""",
            cells,
        )
        self.run(0)

    def new_kernel(self, call="restartKernel()"):
        self.page.evaluate(f"{self.PANEL}.sessionContext.{call}.then(() => {{}})")
        self.fill(START)

    def saved(self):
        self.page.evaluate(f"{self.PANEL}.context.save()")
        return (self.root / "live.ipynb").read_text()

    def open_copy(self, text, trusted=False, wait=True):
        """Open a notebook in a second page, with no kernel. Only a trusted one tries widgets."""
        self.copies += 1
        (self.root / (name := f"copy{self.copies}.ipynb")).write_text(text.replace("pair", "p"))
        if len(self.page.context.pages) == 1:
            url, token = self.server
            self.page.context.new_page().goto(f"{url}lab/workspaces/copies?token={token}")
        page = self.page.context.pages[1]
        page.wait_for_function("window.jupyterapp")
        page.evaluate(
            """async ([path, trusted]) => {
              await jupyterapp.restored;
              for (const tab of [...jupyterapp.shell.widgets("main")]) tab.dispose();
              const kernelPreference = { shouldStart: false, canStart: false };
              const args = { path, kernelPreference };
              window.copy = await jupyterapp.commands.execute("docmanager:open", args);
              await copy.revealed;
              if (trusted) for (const cell of copy.model.cells) cell.trusted = true;
            }""",
            [name, trusted],
        )
        return Viewer(page) if wait else page
