"""Other releases of ExecuTorch than the one that CI has."""

import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import fxviz
from fxviz.executorch.compat import TESTED, runtime

X = torch.ones(4, 4)


@pytest.fixture(scope="module")
def pte(lower, tmp_path_factory):
    path = tmp_path_factory.mktemp("versions") / "a.pte"
    lower(torch.export.export(torch.nn.Linear(4, 4), (X,))).to_executorch().save(str(path))
    return path


def forget_executorch(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "executorch"]:
        monkeypatch.delitem(sys.modules, name)


def test_a_pair_that_cannot_work_together_is_named(pte, tmp_path, monkeypatch):
    (tmp_path / "executorch").mkdir()
    (tmp_path / "executorch" / "__init__.py").write_text("import torch\ntorch.added_next_year")
    forget_executorch(monkeypatch)
    monkeypatch.syspath_prepend(tmp_path)
    assert not fxviz.load(pte).warnings
    with pytest.raises(fxviz.FxvizError) as raised:
        runtime()
    for part in (metadata.version("executorch"), metadata.version("torch"), "added_next_year"):
        assert part in str(raised.value)
    assert "damaged" not in str(raised.value)


def test_the_pair_that_is_advised_is_the_one_that_is_tested():
    assert TESTED.split() == (Path(__file__).parents[2] / "constraints.txt").read_text().split()


def rows(node):
    return [row for block in node.blocks for row in getattr(block, "rows", ())]


def test_a_delegates_scratch_memory_counts_at_the_peak(lower, tmp_path, monkeypatch):
    from executorch.backends.xnnpack.xnnpack_preprocess import XnnpackBackend
    from executorch.exir.backend import backend_details
    from executorch.exir.tensor import TensorSpec

    declare, preprocess = (
        getattr(backend_details, "DelegateScratchSpec", None),
        XnnpackBackend.preprocess,
    )

    def with_scratch(*arguments):
        result = preprocess(*arguments)
        result.scratch_specs = [declare(4096, "im2col")]
        return result

    if declare:
        monkeypatch.setattr(XnnpackBackend, "preprocess", staticmethod(with_scratch))
    program = lower(torch.export.export(torch.nn.Linear(4, 4), (X,))).to_executorch()
    if not declare:  # Before 1.6, put it where that release's planner leaves it.
        nodes = program.exported_program().graph.nodes
        at, call = next((i, n) for i, n in enumerate(nodes) if n.name == "executorch_call_delegate")
        spec = TensorSpec(torch.uint8, torch.Size([4096]))
        spec.mem_id, spec.mem_offset, spec.lifetime = 1, 128, [at, at]
        call.meta["delegate_scratch"] = [SimpleNamespace(label="im2col", spec=spec)]

    call = fxviz.load(program)[0]["executorch_call_delegate"]
    assert call.values["bytes_at_peak"] == 4096 + X.nbytes
    (row,) = (row for row in rows(call) if row[0] == "scratch im2col")
    assert row[2] == "4,096 B"
    if declare:
        program.save(path := str(tmp_path / "scratch.pte"))
        assert ("scratch", *row[1:]) in rows(fxviz.load(path)[0]["executorch_call_delegate"])
