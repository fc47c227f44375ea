"""What a program needs, against ExecuTorch's `gen_oplist` and the host's runtime."""

import pytest
import torch
import yaml
from executorch.codegen.tools.gen_oplist import gen_oplist
from executorch.exir import to_edge
from lowering import lowered
from torch import nn

import fxviz
from fxviz.model.errors import FxvizError

pytestmark = pytest.mark.slow
X = torch.randn(2, 4)


class Ranked(nn.Module):
    def forward(self, x):
        x = x.exp().sort().values
        return x.neg()


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total.add_(x.sum(0))
        ops, scale = torch.ops.quantized_decomposed, (0.1, 0, -128, 127, torch.int8)
        x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *scale), *scale)
        return x.view(x.shape[0] * 2, 2).neg(), self.total + 1


@pytest.fixture(scope="module")
def two_methods():
    import executorch.extension.pybindings.portable_lib
    import executorch.kernels.quantized  # noqa: F401

    rows = ({0: torch.export.Dim("rows", max=8)},)
    methods = {
        "forward": torch.export.export(Ranked(), (X,)),
        "count": torch.export.export(Counting(), (X,), dynamic_shapes=rows),
    }
    return to_edge(methods).to_executorch()


def selected(folder, **how):
    gen_oplist(folder / "selected.yaml", **how)
    return sorted(yaml.safe_load((folder / "selected.yaml").read_text())["operators"])


def test_the_kernels_are_those_that_gen_oplist_selects(two_methods, tmp_path):
    (file := tmp_path / "two.pte").write_bytes(two_methods.buffer)
    fxviz.load(two_methods).save(tmp_path / "two.fxviz", source=False)
    theirs = selected(tmp_path, model_file_path=str(file))
    assert {"aten::copy_", "executorch_prim::et_view.default"} < set(theirs)
    for source in (two_methods, file, tmp_path / "two.fxviz"):
        assert fxviz.load(source).needs() == (theirs, [])
    ops, library = fxviz.load(file).needs().cmake
    assert selected(tmp_path, root_ops=ops.removeprefix("-DEXECUTORCH_SELECT_OPS_LIST=")) == theirs
    assert library == "-DEXECUTORCH_BUILD_KERNELS_QUANTIZED=ON"


def test_a_backend_is_needed_and_the_ops_inside_it_are_not(tmp_path):
    edge, emitted = lowered("softplus")
    (file := tmp_path / "softplus.pte").write_bytes(emitted.buffer)
    for source in (emitted, file):
        needs = fxviz.load(source).needs()
        assert needs == (selected(tmp_path, model_file_path=str(file)), ["XnnpackBackend"])
        assert "-DEXECUTORCH_BUILD_XNNPACK=ON" in repr(needs)
    with pytest.raises(FxvizError, match="to_executorch"):
        fxviz.load(edge).needs()


def test_only_a_live_program_is_held_against_the_hosts_kernels(two_methods, tmp_path):
    def errors(doc):
        return [each for each in doc.findings if each.severity == "error"]

    (doc := fxviz.load(two_methods)).save(tmp_path / "two.fxviz")
    for each in (doc, fxviz.load(tmp_path / "two.fxviz")):
        (found,) = errors(each)
        assert found.kind == "runtime" and "aten::sort.values" in found.title
        assert ".sort()" in found.source.code and found.nodes[0].look.label == "sort"
    (tmp_path / "two.pte").write_bytes(two_methods.buffer)
    assert errors(fxviz.load(tmp_path / "two.pte")) == []
    # The runtime agrees about both methods, and its refusal is no second finding.
    assert fxviz.check(Counting(), two_methods, (X,), method="count").ok
    (found,) = errors(fxviz.check(Ranked(), two_methods, (X,)).document)
    assert "no kernel" in found.text


def test_a_comparison_needs_only_what_its_last_program_does(two_methods, tmp_path):
    one_method = to_edge(torch.export.export(nn.ReLU(), (X,))).to_executorch()
    (two := tmp_path / "two.pte").write_bytes(two_methods.buffer)
    (one := tmp_path / "one.pte").write_bytes(one_method.buffer)
    for *sources, last in ((two, one, one), (two_methods, one_method, one), (one, two, two)):
        doc = fxviz.compare(*sources)
        doc.save(saved := tmp_path / "both.fxviz")
        theirs = selected(tmp_path, model_file_path=str(last))
        assert doc.needs().kernels == fxviz.load(saved).needs().kernels == theirs
