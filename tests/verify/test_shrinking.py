"""`Verdict.reproducer`. The reference is a new process that runs the script."""

import importlib
import re
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch import nn

import fxviz
from fxviz.verify.fault_script import Build
from fxviz.verify.reproducer import trimmed
from fxviz.verify.shrinking import Fault, write_reproducer

aten = torch.ops.aten


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        x = self.first(x).tanh()
        return self.last(x.relu() * 3)


class Stretched(Gated):
    """Functionalisation sums what is written through an expanded view."""

    def forward(self, x):
        x = self.first(x).tanh()
        row = x.sum(0)
        row.expand(3, 4).fill_(2.0)
        return self.last(x + row)


class Backwards(Gated):
    """Dynamo's `reversed` does not see a later change to its list."""

    def forward(self, x):
        x = self.first(x)
        parts = [x + 1, x + 2]
        order = reversed(parts)
        parts[1] = x - 5
        x = x * next(order)
        return self.last(x)


def reproduced(write, folder):
    """Write the script, see it fail alone, and give its text."""
    write(folder / "repro.py")
    done = subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True)
    assert re.search(r"^AssertionError", done.stderr, re.MULTILINE), done.stderr
    text = (folder / "repro.py").read_text()
    assert "fxviz" not in text
    return text


def ops_of(text):
    return re.findall(r"torch\.ops\.aten\.(\w+)", text)


@pytest.mark.slow
def test_a_wrong_decomposition_shrinks_to_the_ops_that_it_needs(tmp_path):
    model, x = Stretched().requires_grad_(False), torch.randn(3, 4)
    verdict = fxviz.check(model, torch.export.export(model, (x,)).run_decompositions(), (x,))
    text = reproduced(verdict.reproducer, tmp_path)
    assert ops_of(text) == ["expand", "fill_"] and "run_decompositions" in text
    assert not (tmp_path / "repro.pt").exists()


@pytest.mark.slow
def test_a_wrong_capture_gives_the_python_that_is_misread(tmp_path):
    model, x = Backwards().requires_grad_(False), torch.randn(3, 4)
    verdict = fxviz.check(model, compiled := torch.compile(model, backend="eager"), (x,))
    if verdict.ok and compiled(x).equal(model(x)):
        pytest.skip("This torch reads `reversed` rightly.")
    text = reproduced(verdict.reproducer, tmp_path)
    assert "reversed(parts)" in text and "Linear" not in text


@pytest.mark.slow
def test_a_pass_that_drops_an_op_gives_both_sides(tmp_path):
    x = torch.randn(3, 4)
    program = torch.export.export(Gated(), (x,))
    with fxviz.record(program) as rec:
        (relu,) = program.graph.find_nodes(op="call_function", target=aten.relu.default)
        relu.replace_all_uses_with(relu.args[0])
        program.graph.erase_node(relu)
    assert ops_of(reproduced(rec.document.run(x).reproducer, tmp_path)) == ["relu", "mul", "mul"]


# Each stands for a compiler with a fault in `tanh`. Both leave every other op alone.
CRASHES = """
def build(module, args):
    import os
    if "tanh" in module.forward.__code__.co_names:
        os.abort()
    return module
"""
LOSES_GRADIENTS = """
def build(module, args):
    if "tanh" in module.forward.__code__.co_names:
        return lambda *args: [x.detach() + (x - x.detach()) / 2 for x in module(*args)]
    return module
"""


@pytest.mark.slow
@pytest.mark.parametrize("build", [Build(CRASHES), Build(LOSES_GRADIENTS, in_gradients=True)])
def test_a_crash_or_a_wrong_gradient_is_found_with_no_line_to_start_from(build, tmp_path):
    batch = (torch.randn(3, 4),), {}
    fault = Fault("kernel", None, None, not build.in_gradients, Gated(), build, batch, batch)
    assert ops_of(reproduced(partial(write_reproducer, fault), tmp_path)) == ["tanh"]


@pytest.mark.slow
def test_a_ruinous_scale_gives_the_ops_with_and_without_it(tmp_path):
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    ops, x = torch.ops.quantized_decomposed, torch.randn(3, 4)
    program = torch.export.export(Gated(), (x,))
    with fxviz.record(program) as rec:
        graph, settings = program.graph, (100.0, 0, -128, 127, torch.int8)
        (tanh,) = graph.find_nodes(op="call_function", target=aten.tanh.default)
        with graph.inserting_before(tanh):
            codes = graph.call_function(ops.quantize_per_tensor.default, (*tanh.args, *settings))
            tanh.args = (
                graph.call_function(ops.dequantize_per_tensor.default, (codes, *settings)),
            )
    text = reproduced(rec.document.run(x).reproducer, tmp_path)
    assert "SQNR" in text and "dequantize_per_tensor" in text and "relu" not in text


def test_no_script_is_written_without_a_fault_that_it_can_show(tmp_path):
    model, x = Gated(), torch.randn(3, 4)
    with pytest.raises(fxviz.FxvizError, match="no fault"):
        fxviz.check(model, model.forward, (x,)).reproducer(tmp_path / "repro.py")
    with pytest.raises(fxviz.FxvizError, match="No script shows"):
        fxviz.check(model, lambda x: model(x) + 1, (x,)).reproducer(tmp_path / "repro.py")
    assert not list(tmp_path.iterdir())


def test_a_saved_input_keeps_its_strides_and_none_of_its_neighbours():
    whole = torch.arange(1.0, 61).view(3, 4, 5)
    for view in (whole.permute(2, 0, 1), whole[1:, ::2, 1], whole[0, 0].expand(3, 5)):
        copy = trimmed(view)
        assert copy.equal(view) and copy.stride() == view.stride()
        stored = torch.empty(0).set_(copy.untyped_storage())
        assert set(stored.tolist()) - {0} == set(view.flatten().tolist())
