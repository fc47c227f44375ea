"""Which nodes one op became, checked against decomposing that op alone."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fxviz
from fxviz.format.origins import Origins


class Gated(nn.Module):
    def forward(self, x):
        hidden = F.silu(x)
        return torch.diff(F.silu(hidden + 1))


def origins(doc):
    """Each origin in the last stage, with the labels of its nodes."""
    finder = Origins()
    *_, last = (list(finder.of(graph)) for graph in doc.graphs)
    graph = doc.graphs[-1]
    return [(*labels, [graph[id].look.label for id in ids]) for labels, ids in last]


@pytest.mark.parametrize("strict", [False, True])
def test_a_decomposed_op_is_known_with_its_earlier_stage_alone_and_from_a_file(strict, tmp_path):
    program = torch.export.export(Gated(), (torch.randn(2, 4),), strict=strict)
    core = program.run_decompositions()
    torch.export.save(core, tmp_path / "core.pt2")
    silu = ("silu", ["sigmoid", "mul"])
    assert origins(fxviz.load(program)) == []
    docs = [fxviz.compare(program, core), fxviz.load(core)]
    if torch.__version__ >= "2.10":  # Before that, a file does not say where its nodes came from.
        docs.append(fxviz.load(tmp_path / "core.pt2"))
    for doc in docs:
        assert origins(doc) == [silu, silu, ("diff", ["slice", "slice", "sub"])]


def test_a_fused_op_keeps_its_sources_and_an_added_op_joins_no_box():
    program = torch.export.export(Gated(), (torch.randn(2, 4),)).run_decompositions()
    graph, aten = program.graph, torch.ops.aten
    nodes = {node.name: node for node in graph.nodes}
    with fxviz.record(program) as rec:
        with graph.inserting_before(nodes["mul_1"]):
            fused = graph.call_function(aten.addcmul.default, (nodes["mul"],) * 3)
        nodes["mul_1"].replace_all_uses_with(fused, propagate_meta=True)
        for name in ("mul_1", "sigmoid_1", "add"):
            graph.erase_node(nodes[name])
        rec.step("fuse")
        with graph.inserting_after(nodes["sigmoid"]):
            clamp = graph.call_function(aten.relu.default, (nodes["sigmoid"],))
        clamp.meta = dict(nodes["sigmoid"].meta)
        nodes["mul"].replace_input_with(nodes["sigmoid"], clamp)
        rec.step("clamp")
    found = origins(rec.document)
    assert ("add", "silu", ["addcmul"]) in found and ("silu", ["sigmoid", "mul"]) in found
