"""`fxviz check` on a script that knows nothing of fxviz. Plain Python is the reference."""

import subprocess
import sys

import pytest

import fxviz

pytestmark = pytest.mark.slow
SCRIPT = """\
import sys
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.gain = nn.Linear(4, 4), nn.BatchNorm1d(4), 2

    def forward(self, x):
        return self.norm(self.layer(x)).cos() * self.gain

torch.manual_seed(0)
model = Net()
compiled = torch.compile(model, backend="aot_eager")
optimiser = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    compiled(torch.randn(3, 4)).sum().backward()
    optimiser.step()
print(model.state_dict())

program = torch.export.export(model.eval(), (torch.randn(3, 4),))
model.gain = 5
core = program.run_decompositions()

(node,) = core.graph.find_nodes(op="call_function", target=torch.ops.aten.cos.default)
node.target = torch.ops.aten.sin.default
core.graph_module.recompile()
torch.export.save(core, "core.pt2")
print(torch.rand(1))
sys.exit(7)
"""


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (made := tmp_path_factory.mktemp("check")).joinpath("train.py").write_text(SCRIPT)
    return made


@pytest.fixture(scope="module")
def checked(folder):
    return python(folder, "-m", "fxviz", "check", "-o", "out.fxviz", "train.py")


def test_the_weights_and_random_numbers_of_the_script_are_as_without_fxviz(folder, checked):
    assert checked.stdout == python(folder, "train.py").stdout != ""


def test_only_the_broken_program_is_wrong_though_the_model_was_trained_and_edited(checked):
    assert checked.stderr.endswith("fxviz: 4 checks: 1 wrong, 3 ok.\n"), checked.stderr
    assert checked.returncode == 3


def test_the_page_has_each_verdict_and_the_line_to_blame(folder, checked):
    findings = fxviz.load(folder / "out.fxviz").findings
    (wrong,) = (each for each in findings if (each.kind, each.severity) == ("numbers", "error"))
    assert ".cos()" in wrong.source.code and wrong.nodes[0].target == "aten.sin.default"
    assert sum("agrees with the eager model" in each.title for each in findings) == 3
    assert not any("fxviz check" in each.advice for each in findings)


def test_with_nothing_wrong_the_status_is_that_of_the_script(tmp_path):
    (tmp_path / "idle.py").write_text("raise SystemExit(7)")
    done = python(tmp_path, "-m", "fxviz", "check", "idle.py")
    assert done.returncode == 7 and "Nothing was checked" in done.stderr
