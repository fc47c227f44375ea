"""A pass that raises keeps the node that it was working on, and that node's line."""

import pytest
import torch
from torch.fx.passes.infra.pass_manager import PassManager

import fxviz


class Wave(torch.nn.Module):
    def forward(self, x):
        x = x.sin()
        x = x.cos()
        return x * 2


def indexes_too_far(gm):
    for each in gm.graph.nodes:
        if each.name == "cos":
            each.args[3]


def interprets(gm):
    class Picky(torch.fx.Transformer):
        def call_function(self, target, args, kwargs):
            assert target is not torch.ops.aten.cos.default
            return super().call_function(target, args, kwargs)

    Picky(gm).transform()


@pytest.mark.parametrize("broken", [indexes_too_far, interprets])
def test_the_finding_has_the_node_and_its_line_also_in_a_file(broken, tmp_path):
    gm = torch.export.export(Wave(), (torch.ones(2),)).graph_module
    with pytest.raises(Exception, match=broken.__name__), fxviz.record(gm, passes=True) as rec:
        PassManager([broken])(gm)
    rec.document.save(tmp_path / "failed.fxviz")
    for doc in (rec.document, fxviz.load(tmp_path / "failed.fxviz")):
        finding = doc.findings[0]
        assert [node.id for node in finding.nodes] == ["cos"]
        assert finding.source.code == "x = x.cos()" and "test_failed_pass.py" in finding.detail
    assert not rec.document.graphs[0]["cos"].notes
