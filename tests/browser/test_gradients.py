"""A compiled training step: its stacks, and the tie between forward and backward."""

import pytest
import torch
from playwright.sync_api import expect
from torch import nn

import fxviz

FORWARD, BACKWARD = "0/0%20aot_forward_graph", "0/0%20aot_backward_graph"


@pytest.fixture(scope="module")
def step():
    torch.compiler.reset()
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(4)))
    with fxviz.record() as rec:
        x = torch.ones(2, 4, requires_grad=True)
        torch.compile(model, backend="aot_eager")(x).sum().backward()
    return rec.document


def test_selecting_a_backward_op_lights_its_forward_op_and_no_other(open_page, step):
    node = step.graphs[-1]["tanh_backward_1"]
    viewer = open_page(step, f"#stage={BACKWARD}&split={FORWARD}&select={node.id}")
    expect(viewer.inspector).to_contain_text("Differentiates")
    lit = viewer.state(
        """{
          const { selected, scene: { flow } } = store.side.shown.value;
          return [...selected.ops].map((op) => flow.graph.id(flow.nodes[op]));
        }"""
    )
    assert (node.module, lit) == ("2.1", ["tanh_2"])
