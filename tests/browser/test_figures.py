"""The page's totals are Python's, and say what they leave out."""

import torch
from playwright.sync_api import expect
from torch import nn

import fxviz


class Inverse(nn.Module):
    def forward(self, x):
        return torch.linalg.matrix_power(x, -1)


def test_a_share_of_flops_says_that_some_are_unknown(open_page):
    model = nn.Sequential(
        *(nn.Sequential(nn.Linear(4, 4), last) for last in (nn.ReLU(), Inverse()))
    )
    viewer = open_page(fxviz.show(model, (torch.eye(4),), color="flops"))
    expect(viewer.host.get_by_label("Legend")).to_contain_text("1 unknown")
    viewer.find("linear_1")
    expect(viewer.inspector).to_contain_text("50% of what is known")


def test_the_summary_weighs_a_packed_weight_by_what_it_stores(open_page, lower):
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(model := nn.Sequential(nn.Linear(64, 8, bias=False)), Int8WeightOnlyConfig())
    weight = model[0].weight
    stored = sum(getattr(weight, name).nbytes for name in weight.__tensor_flatten__()[0])
    viewer = open_page(fxviz.load(torch.export.export(model, (torch.ones(2, 64),))))
    viewer.open_tables("Modules")
    cells = viewer.inspector.get_by_role("table", name="Modules").get_by_role("cell")
    expect(cells).to_contain_text(["all", "512", f"{stored} B"])
