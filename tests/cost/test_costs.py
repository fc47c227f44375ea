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


def printed(gm, folder):
    (folder / "graph.txt").write_text(gm.print_readable(print_output=False))
    return fxviz.load(folder / "graph.txt")


class Einsum(nn.Module):
    def forward(self, equation, operands):
        return torch.einsum(equation, *operands)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("ij, jk", [(3, 4), (4, 5)]),
        ("...ij,...jk->...ik", [(6, 1, 3, 4), (2, 4, 5)]),
        ("ij,jk->k", [(3, 4), (4, 5)]),
        ("ij,jk->ik", [(3, 1), (4, 5)]),
        ("i,j->ij", [(3,), (4,)]),
        ("ii,ij->j", [(3, 3), (3, 4)]),
        ("ij,jk,kl->il", [(9, 3), (3, 8), (8, 2)]),
    ],
)
def test_flops_of_einsum(equation, shapes, tmp_path):
    inputs = (equation, [torch.ones(shape) for shape in shapes])
    program, expected = torch.export.export(Einsum(), inputs), counted(lambda: Einsum()(*inputs))
    assert flops(fxviz.load(program)) == flops(printed(program.graph_module, tmp_path)) == expected


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.LSTM(4, 6, 2, bidirectional=True, batch_first=True), (2, 3, 4)),
        (lambda: nn.LSTM(4, 6, proj_size=5, bias=False), (3, 2, 4)),
        (lambda: nn.GRU(4, 6), (3, 4)),
        (lambda: nn.RNN(4, 6, nonlinearity="relu"), (3, 2, 4)),
        (lambda: nn.LSTMCell(4, 6), (2, 4)),
        (lambda: nn.GRUCell(4, 6), (2, 4)),
        (lambda: nn.RNNCell(4, 6), (2, 4)),
        (lambda: nn.ConvTranspose1d(4, 6, 3, stride=2, groups=2), (2, 4, 5)),
    ],
)
def test_flops_of_recurrent_and_transposed_layers(layer, shape, tmp_path, monkeypatch):
    model, x = nn.Sequential(layer()), torch.ones(shape)
    program = torch.export.export(model, (x,))
    docs = [fxviz.load(program), printed(program.graph_module, tmp_path)]
    docs += [fxviz.load(fx.symbolic_trace(model), (x,)), fxviz.load(make_fx(model)(x))]
    # torch has no count for its fused LSTM on a CPU, but has one for the plain form.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert [flops(doc) for doc in docs] == [counted(lambda: model(x))] * 4


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize("wanted", [(0,), (1,), (0, 1)])
def test_flops_of_backward_convolutions(kind, wanted, tmp_path):
    layer = kind(4, 6, 3, stride=2, bias=False)
    tensors = [torch.ones(2, 4, 7, 7), layer.weight.detach()]
    tensors = [tensor.requires_grad_(index in wanted) for index, tensor in enumerate(tensors)]

    def step(x, weight):
        x, weight = x * 1, weight * 1  # torch's counter refuses to follow leaves.
        y = torch.func.functional_call(layer, {"weight": weight}, (x,))
        return torch.autograd.grad(y.sum(), [(x, weight)[index] for index in wanted])

    gm = make_fx(step)(*tensors)
    assert flops(fxviz.load(gm)) == flops(printed(gm, tmp_path)) == counted(lambda: step(*tensors))


def test_each_gradient_of_a_grouped_convolution_costs_what_the_forward_call_does():
    layer, x = nn.Conv2d(4, 4, 3, groups=4), torch.ones(1, 4, 5, 5, requires_grad=True)
    gm = make_fx(lambda x: torch.autograd.grad(layer(x).sum(), [x, layer.weight]))(x)
    assert flops(fxviz.load(gm)) == 3 * counted(lambda: layer(x))


@pytest.mark.parametrize("capture", ["export", "run"])
def test_a_sparse_tensor_is_not_given_the_bytes_of_a_dense_one(capture):
    class Densify(torch.nn.Module):
        def forward(self, x):
            return x.to_dense().sin()

    graph = fxviz.load(Densify(), (torch.eye(64).to_sparse(),), capture=capture)[0]
    assert "bytes" not in graph["x"].values and "bytes_unknown" in graph["x"].values
    assert graph["sin"].values["bytes"] == torch.eye(64).nbytes
