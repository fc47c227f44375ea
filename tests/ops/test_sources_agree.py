"""One model has the same kinds, FLOPs and bytes whatever it is read from."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import fxviz


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            *(nn.Conv2d(4, 6, 3, groups=2), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.ConvTranspose2d(6, 4, 3, stride=2), nn.GroupNorm(2, 4), nn.Flatten(2)),
        )
        self.norm, self.gru, self.head = nn.LayerNorm(49), nn.GRU(49, 5), nn.Linear(20, 3)

    def forward(self, x):
        x = self.gru(self.norm(self.image(x)))[0]
        scores = torch.einsum("bij,bkj->bik", x, x).softmax(-1)
        x = nn.functional.scaled_dot_product_attention(*[(scores @ x)[None]] * 3)[0]
        return self.head(x.flatten(1)), x.max(1).values, x.topk(2).indices


def facts(node):
    return node.look.family, node.values.get("flops"), node.values.get("bytes")


def calls(source):
    return [n for n in fxviz.load(source).graphs[0].walk() if n.op == "call_function"]


def total(source):
    return sum(node.values.get("flops", 0) for node in calls(source))


@pytest.fixture(scope="module")
def program():
    return torch.export.export(Mixed().eval(), (torch.randn(2, 4, 8, 8),))


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_pt2_and_printed_text_agree_with_the_live_program(program, decomposed, tmp_path):
    program = program.run_decompositions() if decomposed else program
    torch.export.save(program, tmp_path / "a.pt2")
    (tmp_path / "a.txt").write_text(program.graph_module.print_readable(print_output=False))
    live = {n.id: (facts(n), n.look.view) for n in calls(program) if n.look.form != "pick"}
    assert sum(flops is not None for (_, flops, _), _ in live.values()) >= 7
    # torch 2.9 does not save the name of a node that has several results.
    for file in ("a.pt2", "a.txt") if torch.__version__ >= "2.10" else ("a.txt",):
        read = {n.id: (facts(n), n.look.view) for n in calls(tmp_path / file)}
        assert {id: read[id] for id in live} == live


def test_a_pt2_keeps_module_names_that_hold_its_separators(tmp_path):
    inner, model = nn.Sequential(), nn.Sequential()
    inner.add_module("left;right", nn.Linear(4, 4))
    model.add_module("3x3, stride 2", inner)
    program = torch.export.export(model, (torch.ones(1, 4),))
    torch.export.save(program, tmp_path / "a.pt2")
    (saved,), (live,) = calls(tmp_path / "a.pt2"), calls(program)
    assert saved.scope == live.scope and live.module == "3x3, stride 2.left;right"


def test_a_pte_agrees_with_the_live_program(program, lower, tmp_path):
    from executorch.exir import to_edge

    edge = to_edge(program)
    live = calls(edge.exported_program())
    (tmp_path / "a.pte").write_bytes(edge.to_executorch().buffer)
    saved = calls(tmp_path / "a.pte")
    shared = {node.look.label for node in live} & {node.look.label for node in saved}
    assert {"convolution", "addmm", "bmm", "native_layer_norm", "permute_copy"} <= shared

    def tally(nodes):
        return Counter((n.look.label, *facts(n)) for n in nodes if n.look.label in shared)

    assert tally(saved) == tally(live)
    assert total(tmp_path / "a.pte") == total(program)


def test_the_ops_inside_xnnpacks_blobs_have_torchs_flops(lower, tmp_path):
    class Net(nn.Sequential):
        def forward(self, x):
            return torch.bmm(y := super().forward(x)[0], y.transpose(1, 2))

    convolutions = nn.Conv2d(4, 6, (3, 2), groups=2), nn.Conv2d(6, 6, 3, groups=6)
    transposed = nn.ConvTranspose2d(6, 4, 3, stride=2), nn.ConvTranspose2d(4, 6, 2, groups=2)
    model, x = Net(*convolutions, *transposed, nn.Linear(12, 3)).eval(), torch.randn(1, 4, 8, 8)
    with FlopCounterMode(display=False) as counter:
        model(x)
    program = lower(torch.export.export(model, (x,))).to_executorch()
    (tmp_path / "a.pte").write_bytes(program.buffer)
    inside = {n.look.label for n in calls(tmp_path / "a.pte") if n.status == "delegated"}
    assert {"Conv2d", "DepthwiseConv2d", "ConvTranspose2d", "FullyConnected"} <= inside
    assert total(tmp_path / "a.pte") == counter.get_total_flops()


def test_the_upper_bounds_in_a_pte_give_no_costs(lower, tmp_path):
    from executorch.exir import to_edge

    varying = ({0: torch.export.Dim("batch", max=9)},)
    program = torch.export.export(nn.Linear(4, 3), (torch.ones(2, 4),), dynamic_shapes=varying)
    for manager in (to_edge(program), lower(program)):
        (tmp_path / "a.pte").write_bytes(manager.to_executorch().buffer)
        for source in (program, tmp_path / "a.pte"):
            found = [facts(n) for n in calls(source) if n.look.family == "matrix product"]
            assert found == [("matrix product", None, None)]
