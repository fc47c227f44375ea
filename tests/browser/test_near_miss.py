"""A pattern beside the graph in which it nearly matches."""

import torch
from playwright.sync_api import expect

import fxviz

aten = torch.ops.aten


def norm(x):
    variance = aten.mean.dim(aten.pow.Tensor_Scalar(x, 2), [-1], True)
    return aten.mul.Tensor(x, aten.rsqrt.default(aten.add.Tensor(variance, 1e-5)))


class Norms(torch.nn.Module):
    def forward(self, x):
        for epsilon in (1e-6, 1e-6, 1e-5):
            x = x * torch.rsqrt(x.pow(2).mean(-1, True) + epsilon)
        return torch.rsqrt(x.pow(2).mean(-1, True) + 1e-5) * x


def test_both_sides_mark_the_first_difference_and_the_summary_leads_to_each_kind(open_page):
    viewer = open_page(fxviz.explain(norm, torch.export.export(Norms(), (torch.ones(2, 3),))))
    expect(viewer.inspector).to_contain_text("add has other=1e-06, and the pattern has 1e-05.")
    fills = [viewer.fill_of(name) for name in ("mean", "add", "add_2")]
    agrees, differs, _ = fills
    assert len(set(map(tuple, fills))) == 3
    viewer.canvas = viewer.host.locator("canvas.picture").first
    ops = [op for op in viewer.targets("op", side=True) if op["name"] not in ("x", "output")]
    assert {op["name"]: viewer.pixel(op["x"] + 5, op["y"] + 12) for op in ops} == {
        **dict.fromkeys(["pow_tensor_scalar", "mean_dim", "rsqrt_default"], agrees),
        **dict.fromkeys(["add_tensor", "mul_tensor"], differs),
    }

    viewer.tab("Summary")
    viewer.inspector.get_by_role("link", name="mul_3 takes rsqrt_3 and then mul_2").click()
    viewer.host.get_by_role("searchbox").press("Enter")
    viewer.tab("Node")
    expect(viewer.inspector).to_contain_text("the pattern has them the other way round")
    assert "mul_3" in viewer.names("op")
