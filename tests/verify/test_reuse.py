"""What a run takes over from the stage before it leaves each node's numbers true."""

import pytest
import torch
from torch import fx, nn

import fxviz


class Steps(nn.Module):
    def forward(self, x):
        first = torch.sin(x) * 2
        second = torch.cos(first).t() + 1
        large = second[second > 1.5]
        return large.sum(), torch.log(second - 1.2), second.argmax(), second.half().float() * 3


def values_of(gm, x):
    interpreter = fx.Interpreter(gm, garbage_collect_values=False)
    interpreter.run(x)
    return {node.name: value for node, value in interpreter.env.items() if node.op != "output"}


@pytest.mark.parametrize("factor", [2 + 1e-6, 2.5])
def test_nodes_after_a_change_have_the_numbers_of_a_plain_run(factor):
    gm, x = fx.symbolic_trace(Steps()), torch.randn(6, 5)
    expected = values_of(gm, x)
    product = next(node for node in gm.graph.nodes if node.name == "mul")
    with fxviz.record(gm) as rec:
        for step, value in enumerate([2 - 1e-6, factor]):
            product.update_arg(1, value)
            rec.step(f"step {step}")
    rec.document.run(x)
    last = rec.document.graphs[-1]
    for name, value in values_of(gm, x).items():
        found, value, theirs = last[name].values, value.double(), expected[name].double()
        numbers = value[~value.isnan()]
        assert (found["min"], found["max"]) == (numbers.min(), numbers.max()), name
        assert found["nan_count"] == value.isnan().sum(), name
        if value.shape != theirs.shape or not value.isnan().equal(theirs.isnan()):
            assert found["max_abs_error"] == float("inf"), name
        else:
            error = (value - theirs).nan_to_num().abs().max()
            assert found["max_abs_error"] == pytest.approx(float(error)), name
        assert (found["local_error"] > 0) == (name == "mul"), name
