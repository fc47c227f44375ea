"""The built-in overlays, against torch's own counts."""

import models
import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import fxviz


def counted(work):
    # torch has no count for its fused attention on a CPU, but has one for the plain form.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def flops(doc):
    return sum(node.values.get("flops", 0) for node in doc.graphs[0].walk())


@pytest.mark.parametrize("build", [models.resnet, models.llama, models.vit])
def test_flops_equal_torchs(build):
    model, inputs = build()
    assert flops(fxviz.load(model, inputs)) == counted(lambda: model(*inputs))


def test_flops_of_modules_and_of_a_backward_pass():
    model = nn.Sequential(
        nn.Conv2d(4, 6, 3, groups=2), nn.ConvTranspose2d(6, 2, 2), nn.Linear(7, 3)
    )
    x = torch.randn(1, 4, 8, 8, requires_grad=True)
    assert flops(fxviz.load(fx.symbolic_trace(model), (x,))) == counted(lambda: model(x))

    def step(x):
        return torch.autograd.grad(model(inner := x * 1).sum(), inner)

    assert flops(fxviz.load(make_fx(step)(x))) == counted(lambda: step(x))


def test_bytes_are_what_a_node_makes():
    graph = fxviz.load(make_fx(lambda x: x.t().half())(torch.ones(3, 5))).graphs[0]
    assert [node.values.get("bytes") for node in graph.nodes] == [60, None, 30, None]
