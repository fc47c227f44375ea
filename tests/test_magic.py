"""`%%fxviz`, in a real kernel."""

import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import fxviz

pytestmark = pytest.mark.slow
CELLS = {
    "setup": """\
import fxviz, torch
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager
def swap(gm):
    next(n for n in gm.graph.nodes if n.target is torch.relu).target = torch.sigmoid
    return PassResult(gm, True)
def explode(gm):
    raise ValueError("no good")
def traced():
    return torch.fx.symbolic_trace(lambda x: torch.relu(x) + 1)""",
    "passes": "%%fxviz -o 'a cell.fxviz' doc\ngm = PassManager([swap])(traced()).graph_module\n"
    "%env SEEN=1\n6 * 7",
    "after": "print(doc.changes[-1].rewrites(), [n.target for n in gm.graph.nodes].count('x'))",
    "crash": "%%fxviz\nPassManager([swap, explode])(traced())",
    "nothing": "%%fxviz\ntotal = sum(n for n in range(3))",
    "compiled": """\
def to_sine(gm, inputs):
    next(n for n in gm.graph.nodes if n.target == "cos").target = "sin"
    gm.recompile()
    return gm
wave = torch.compile(lambda x: x.cos(), backend=to_sine)""",
    "check": "%%fxviz --check\nwave(torch.zeros(2)).tolist()",
    "usage": "%%fxviz --colour\nprint('ran')",
    "suffix": "%%fxviz -o out.png\nprint('ran')",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("magic")


@pytest.fixture(scope="module")
def outputs(folder):
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(c) for c in CELLS.values()]
    )
    resources = {"metadata": {"path": str(folder)}}
    NotebookClient(
        notebook, allow_errors=True, timeout=300, resources=resources, coalesce_streams=True
    ).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def viewer_of(outputs):
    (shown,) = (o.data for o in outputs if "application/vnd.fxviz+json" in o.get("data", {}))
    return shown


def test_a_cell_runs_as_usual_and_shows_its_passes(outputs, folder):
    assert "swap: 1 " in viewer_of(outputs["passes"])["text/plain"]
    assert outputs["passes"][0].text == "env: SEEN=1\n"
    assert outputs["passes"][-1].data["text/plain"] == "42"
    assert outputs["after"][0].text == "{'relu -> sigmoid': 1} 1\n"
    assert fxviz.load(folder / "a cell.fxviz").graphs[-1].search("op:sigmoid")


def test_a_cell_that_fails_is_shown_and_still_fails(outputs):
    assert "explode failed with ValueError: no good" in viewer_of(outputs["crash"])["text/plain"]
    error = outputs["crash"][-1]
    assert error.output_type == "error" and "explode" in error.evalue


def test_a_checked_cell_gives_its_verdict_and_any_other_says_how_to_get_one(outputs):
    printed = "".join(each.get("text", "") for each in outputs["check"])
    assert "1 check: 1 wrong." in printed
    assert "differs from the eager model" in viewer_of(outputs["check"])["text/plain"]
    assert outputs["check"][-1].data["text/plain"] == "[0.0, 0.0]"
    assert "were not checked" in viewer_of(outputs["passes"])["text/plain"]


def test_bad_input_is_named(outputs):
    assert "This cell made no graph" in outputs["nothing"][0].text
    (usage,), (suffix,) = outputs["usage"], outputs["suffix"]
    assert "does not take '--colour'" in usage.evalue
    assert "does not end in a suffix" in suffix.evalue


def test_importing_fxviz_does_not_import_ipython():
    code = "import sys, fxviz; sys.exit('IPython' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
