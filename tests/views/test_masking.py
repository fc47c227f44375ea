"""What no saved file holds, even with its source: neighbours' lines, values and the home folder."""

import base64
import runpy

import numpy as np
import pytest
import torch
from shared_files import archive_text, saved_text
from torch import fx
from torch.utils._traceback import shorten_filename

import fxviz
from fxviz.compile.kernels.program import without_constants
from fxviz.model.errors import one_line

SCRIPT = """\
import torch
BEFORE = "hush"
def twice(x):
    kept = "own line"
    def unused():
        return "hush"
    return x * 2
AFTER = "hush"
shift = {"hush": 1,
    "f": lambda x: x + 1,
    "g": "hush"}["f"]
class Net(torch.nn.Module):
    token = "hush"
    def forward(self, x):
        return shift(twice(x))
    def other(self):
        return "hush"
"""


def test_a_page_holds_the_lines_of_the_functions_that_made_nodes_and_no_others(tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT)
    model = runpy.run_path(str(path))["Net"]()
    for capture in ("export", "run"):
        text = saved_text(fxviz.load(model, (torch.ones(2),), capture=capture), tmp_path / "a.html")
        assert "hush" not in text
        assert "def forward" in text
    # Only a run records the frames of plain functions.
    assert all(line in text for line in ("own line", "def twice", "x + 1"))


def with_trace(trace):
    module = fx.symbolic_trace(lambda x: x + 1)
    list(module.graph.nodes)[1].meta["stack_trace"] = trace
    return module


def test_code_outside_any_function_shows_only_its_statement(tmp_path):
    (path := tmp_path / "top.py").write_text("a = 1\nif a:\n  b = 2\n  y = f(\n    x)\n  c = 3\n")
    graph = fxviz.load(with_trace(f'File "{path}", line 4, in <module>\n  y = f('))[0]
    assert graph.lines == {str(path): {4: "  y = f(", 5: "    x)"}}


@pytest.mark.parametrize(
    "spell", [str, repr, np.asarray, lambda x: repr(x.numpy()), torch.Tensor.tolist]
)
@pytest.mark.parametrize("shape", [(), (3,), (2, 40)])
def test_a_quoted_error_holds_no_values(spell, shape):
    error = ValueError(f"Bad value {spell(torch.full(shape, 0.73125))} of shape [2, 40] in v2.9.")
    assert "731" not in one_line(error) and one_line(error).startswith("ValueError: Bad value ")
    assert len(shape) == 2 or one_line(error).endswith(" of shape [2, 40] in v2.9.")


def test_an_index_that_is_out_of_bounds_is_not_saved(tmp_path):
    inputs = torch.ones(3), torch.tensor([90210])
    doc = fxviz.load(lambda x, ids: x[ids], inputs, capture="run")
    text = saved_text(doc, tmp_path / "a.fxviz")
    assert "is out of bounds" in text and "90210" not in text


@pytest.mark.parametrize(
    "line",
    [
        "auto tmp3 = static_cast<float>({});",
        "auto tmp3 = static_cast<at::BFloat16>(-{});",
        "tmp3 = tl.full([1, 1], {}, tl.float32)",
        "tmp3 = {}",
    ],
)
def test_a_kernel_keeps_only_the_constants_that_are_arguments(line):
    graph = fxviz.load(fx.symbolic_trace(lambda x: x * 0.1 - -0.1))[0]
    assert without_constants(line.format("0.73125"), graph) == line.format("…").replace("-", "")
    for shown in ("0.1", str(torch.tensor(0.1).item())):
        assert without_constants(line.format(shown), graph) == line.format(shown)


def saved_file(path, folder):
    doc = fxviz.load(with_trace(f'File "{path}", line 1, in f'))
    output = doc._repr_mimebundle_()[0]["application/vnd.fxviz+json"]
    stored = next(value for value in output.values() if str(value).startswith("iUZY"))
    doc.save(folder / "a.fxviz")
    file = fxviz.load(folder / "a.fxviz")[0]["add"].source[0].file
    assert ("adaline" in file) == ("adaline" in archive_text(base64.b64decode(stored)))
    return file


@pytest.mark.parametrize(
    ("home", "path", "expected"),
    [
        ("/home/adaline", shorten_filename("/home/adaline/m.py", base="/usr/torch"), "~/m.py"),
        ("/home/adaline", shorten_filename("/home/adaline/m.py", base="/home/env"), "~/m.py"),
        ("/adaline/", shorten_filename("/adaline/a b/m.py", base="/usr/torch"), "~/a b/m.py"),
        ("/home/adaline", "/home/adaline2/m.py", "/home/adaline2/m.py"),
        ("/home/adaline", "/srv/adaline/m.py", "/srv/adaline/m.py"),
        (r"C:\Users\Adaline", r"c:\users\adaline\m.py", r"~\m.py"),
        (r"C:\Users\Adaline", r"C:\\Users\\ADALINE\\m.py", r"~\\m.py"),
        (r"C:\Users\Adaline", "C:/Users/Adaline/m.py", "~/m.py"),
        (r"C:\Users\Émile Adaline", r"sers\émile adaline\m.py", r"~\m.py"),
        (r"\\files\people\adaline", "//files/people/adaline/m.py", "~/m.py"),
    ],
)
def test_the_home_folder_is_a_tilde_however_it_is_spelled(
    home, path, expected, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", home)
    assert saved_file(path, tmp_path) == expected


def test_the_home_folder_is_a_tilde_on_either_side_of_a_link(tmp_path, monkeypatch):
    (real := tmp_path / "disk" / "adaline").mkdir(parents=True)
    (link := tmp_path / "adaline").symlink_to(real)
    monkeypatch.setenv("PWD", str(link / "project"))
    for home, other in ((link, real), (real, link)):
        monkeypatch.setenv("HOME", str(home))
        assert saved_file(other / "m.py", tmp_path) == "~/m.py"
