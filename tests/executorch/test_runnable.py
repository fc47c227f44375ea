"""`Graph.to_fx` of a lowered stage runs its partitions eagerly."""

import torch
from torch import nn
from torch.export import export

import fxviz


def test_lowered_stages_run(lower):
    class Mixed(nn.Linear):
        def forward(self, x):
            values, order = super().forward(x).cumsum(1).max(1)
            return values.sigmoid(), order

    model, x = Mixed(4, 4), torch.randn(3, 4)
    lowered = lower(export(model, (x,)))
    graphs = [fxviz.load(lowered).graphs[0], fxviz.load(lowered.to_executorch()).graphs[0]]
    for graph in graphs:
        assert any(node.status == "delegated" for node in graph.walk())
        torch.testing.assert_close(graph.to_fx()(x), model(x))
