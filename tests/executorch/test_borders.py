"""Quantise and dequantise ops that a backend leaves outside, on a quantised XNNPACK lowering."""

import models
import pytest
import torch
from torch import nn

import fxviz


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 8), nn.Linear(8, 4)

    def forward(self, x):
        return self.last(self.first(x).cumsum(1))


@pytest.fixture(scope="module")
def lowering(lower):
    """The float program and its lowering, in which XNNPACK takes no conversion at a border."""
    import executorch.extension.pybindings.portable_lib
    import executorch.kernels.quantized  # noqa: F401
    from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
    from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    inputs = (torch.randn(2, 8),)
    program = torch.export.export(Net(), inputs)
    quantised = torch.export.export(models.quantise(program.module(), inputs), inputs)
    only = XnnpackPartitioner([LinearConfig], ConfigPrecisionType.STATIC_QUANT)
    with fxviz.record(program) as rec:
        rec.step("lowered", edge := to_edge_transform_and_lower(quantised, partitioner=[only]))
        rec.step("emitted", emitted := edge.to_executorch())
    return rec.document, emitted


def test_conversions_say_why_they_are_there_and_are_no_fix(lowering, tmp_path):
    doc, emitted = lowering
    doc.save(tmp_path / "net.fxviz", source=False)
    (tmp_path / "net.pte").write_bytes(emitted.buffer)
    others = map(fxviz.load, (emitted, tmp_path / "net.fxviz", tmp_path / "net.pte"))
    for report in (doc.delegation("lowered"), *(each.delegation() for each in (doc, *others))):
        fallen = [node for node in report.graph.search("is:fallback") if "quant" in node.target]
        assert [node.reason.partition("where it ")[2].partition(".")[0] for node in fallen] == [
            "quantises an input for XNNPACK",
            "dequantises the result of XNNPACK for cumsum",
            "quantises the result of cumsum for XNNPACK",
            "dequantises the result of XNNPACK for an output",
        ]
        assert all(node.reason.count("border") == 1 for node in fallen)
        assert report.total.fallback == 5 and [fix.name for fix in report.fixes] == ["cumsum"]


def test_a_fix_takes_its_conversions_along(lowering):
    doc, _ = lowering
    (found,) = [each for each in doc.findings if each.kind == "fallback"]
    assert found.title == "1 call of cumsum falls back, which costs 1 of 2 partitions."
    assert [node.status for node in doc[0].search("op:linear")] == ["delegated"] * 2
