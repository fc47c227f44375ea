"""The modules that are inferred for a log, held against those of the same compile read live."""

import logging

import models
import pytest
import torch
from torch import nn
from torch._logging._internal import TorchLogsFormatter

import fxviz


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 8), nn.Linear(8, 4)

    def forward(self, x):
        return self.down(self.up(x).relu())


class Reusing(nn.Module):
    """It calls one block twice, and its head shares the embedding's weight."""

    def __init__(self):
        super().__init__()
        self.embed, self.block, self.head = nn.Embedding(9, 4), Block(), nn.Linear(4, 9, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        x = self.block(self.embed(ids))
        x = self.block(x.sin())
        return self.head(x)


def both_ways(model, inputs, path):
    torch.compiler.reset()
    logger, handler = logging.getLogger("torch.__trace"), logging.FileHandler(path)
    handler.setFormatter(TorchLogsFormatter(trace=True))
    logger.addHandler(handler)
    try:
        with fxviz.record() as rec:
            torch.compile(model, backend="aot_eager")(*inputs).sum().backward()
    finally:
        logger.removeHandler(handler)
        handler.close()
    return fxviz.load(path), rec.document


@pytest.mark.skipif(torch.__version__ < "2.10", reason="torch 2.9 gives some live nodes no module.")
@pytest.mark.parametrize(
    ("build", "least_exact"),
    [(lambda: models.llama(2), 0.9), (lambda: (Reusing(), (torch.arange(3),)), 0.7)],
)
def test_an_inferred_module_is_the_true_one_or_holds_it(build, least_exact, tmp_path):
    logged, live = both_ways(*build(), tmp_path / "trace.log")
    # Forward and backward have their nodes from the joint graph.
    truths = [live.graphs[0], *[live.graphs[1]] * 3]
    for graph, truth in zip(logged.graphs, truths, strict=True):
        ops = [node for node in graph.nodes if node.op.startswith("call") and node.id in truth]
        placed = [node for node in ops if node.module]
        assert [
            n.id for n in placed if not f"{truth[n.id].module}.".startswith(f"{n.module}.")
        ] == []
        assert len(placed) > len(ops) / 2
        assert all("inferred" in node.meta["module"] for node in placed)
        assert "Inferred" in graph.summary["Modules"].rows[0][0]
    exact = [n.module == live.graphs[0][n.id].module for n in logged.graphs[0] if "call" in n.op]
    assert sum(exact) >= least_exact * len(exact)
    assert logged.outline[0].title == live.outline[0].title
    assert not any("Modules" in graph.summary for graph in live.graphs)
