"""The findings at the top of the side panel, and the view that each leads to."""

import re

import pytest
import torch
from playwright.sync_api import expect
from torch import nn

import fxviz

X = torch.linspace(-2, 2, 16).view(2, 8)


class Block(nn.Module):
    def __init__(self, width=8, activation=nn.Sigmoid):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(8, 8), activation(), nn.Linear(width, 8)

    def forward(self, x):
        return x + self.down(self.act(self.up(x)))


def tower(**odd):
    """Twelve layers, of which the tenth has other settings."""
    torch.manual_seed(0)
    return nn.Sequential(*(Block(**odd if index == 9 else {}) for index in range(12))).eval()


def assert_centred(viewer, id, side=False):
    box = viewer.target("op", id, side)
    pane = viewer.host.locator("canvas.picture").nth(0 if side else -1).bounding_box()
    for start, length in (("x", "width"), ("y", "height")):
        middle = pane[start] + pane[length] / 2
        assert box[start] + box[length] / 2 == pytest.approx(middle, abs=30)


@pytest.fixture(scope="module")
def wrong():
    model = tower()
    built = torch.export.export(model, (X,)).module()
    sigmoids = built.graph.find_nodes(op="call_function", target=torch.ops.aten.sigmoid.default)
    sigmoids[9].target = torch.ops.aten.tanh.default
    built.recompile()
    return fxviz.check(model, built, (X,))


def test_a_healthy_model_is_calm_and_says_what_was_not_checked(open_page):
    viewer = open_page(fxviz.load(tower(), (X,)))
    expect(viewer.findings).to_contain_text(re.compile("No problem.*numbers were not checked"))
    expect(viewer.inspector.get_by_text("Ops", exact=True)).to_be_visible()
    expect(viewer.inspector.locator("details[open]")).to_have_count(0)
    assert viewer.selected == []


def test_a_long_list_leaves_in_sight_what_was_not_checked(open_page):
    doc = fxviz.load(tower(), (X,))
    for index in range(6):
        doc.add_finding(fxviz.Finding("time", "warning", f"Layer {index} is slow.", "Very. " * 90))
    viewer = open_page(doc, viewport={"width": 900, "height": 500})
    expect(viewer.findings.get_by_role("listitem").last).not_to_be_in_viewport()
    expect(viewer.findings.get_by_text("The numbers were not checked")).to_be_in_viewport(ratio=1)
    expect(viewer.findings.get_by_text(f"{len(doc.findings)} in all")).to_be_in_viewport(ratio=1)


def test_a_model_that_raises_opens_on_the_failing_op(open_page):
    doc = fxviz.load(tower(width=5), (X,))
    viewer = open_page(doc)
    (id,) = viewer.selected
    assert doc[0][id].module == "9.down"
    assert_centred(viewer, id)
    expect(viewer.findings.get_by_role("listitem").first).to_contain_text("test_findings.py:")
    assert [node.id for node in doc[0].search("is:problem")] == [id]
    assert open_page(doc, "#depth=0").selected == []


def test_a_check_opens_on_the_node_to_blame_with_both_values(open_page, wrong):
    viewer = open_page(wrong.document)
    assert viewer.selected == ["sigmoid_9"]
    assert_centred(viewer, "sigmoid_9")
    table = viewer.inspector.get_by_role("table", name="Against the reference")
    expect(table).to_be_in_viewport(ratio=1)
    _, here, there = table.get_by_role("row").last.get_by_role("cell").all_inner_texts()
    given = torch.tensor(float(there)).logit()
    assert float(here) == pytest.approx(given.tanh().item(), abs=1e-3)


def test_in_a_split_a_finding_goes_to_the_pane_of_its_stage(open_page, wrong):
    first, last = (graph.name for graph in wrong.document.graphs)
    viewer = open_page(wrong.document, f"#stage={first}&split={last}&depth=0")
    viewer.findings.get_by_role("button").first.click()
    assert_centred(viewer, "sigmoid_9", side=True)
    assert viewer.state("store.view.value.stage") == 0
    expect(viewer.inspector.get_by_role("table", name="Against the reference")).to_be_visible()


def test_the_top_fix_leads_to_its_node_and_says_why(open_page, lower):
    model = nn.Sequential(*tower(activation=nn.Softplus)[8:11])
    with fxviz.record(program := torch.export.export(model, (X,))) as rec:
        rec.step("lowered", lower(program))
    viewer = open_page(rec.document, "#stage=original&depth=0")
    viewer.findings.get_by_role("button", name="softplus").first.click()
    expect(viewer.inspector.get_by_text(re.compile("no rule")).first).to_be_in_viewport()
    (id,) = viewer.selected
    assert rec.document["lowered"][id].status == "fallback"
    assert_centred(viewer, id)


@pytest.mark.parametrize("spoiled", [True, False])
def test_only_a_spoiled_quantisation_raises_an_alarm(open_page, lower, spoiled):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    torch.manual_seed(0)
    x = torch.randn(64, 16)
    program = torch.export.export(nn.Sequential(*(nn.Linear(16, 16) for _ in range(4))), (x,))
    config = xnnpack.get_symmetric_quantization_config()
    prepared = prepare_pt2e(program.module(), xnnpack.XNNPACKQuantizer().set_global(config))
    prepared(x)
    if spoiled:
        (observer,) = next(node for node in prepared.graph.nodes if node.name == "linear_2").users
        prepared.get_submodule(observer.target).max_val.div_(10)
    doc = fxviz.compare(program, convert_pt2e(prepared), example_inputs=(x,))
    doc.run(x)
    findings = open_page(doc).findings
    if spoiled:
        expect(findings.get_by_role("listitem").first).to_contain_text(re.compile(r"clip"))
        expect(findings.get_by_role("listitem").first).to_contain_text(re.compile("linear_2|'2'"))
    else:
        expect(findings).to_contain_text("No problem was found.")


def test_a_nir_mismatch_has_numbered_rasters_and_the_users_line(open_page):
    snn = pytest.importorskip("snntorch")
    from snntorch.export_nir import export_to_nir

    class Spiking(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 4, bias=False)
            self.lif = snn.Leaky(torch.full((4,), 0.9), torch.ones(4), init_hidden=True)

        def forward(self, x):
            current = self.fc(x)
            return self.lif(current)

    model, x = Spiking(), torch.zeros(20, 1, 4)
    nn.init.eye_(model.fc.weight)
    x[:, 0, 2] = 0.7  # Only neuron 2 ever fires.
    doc = fxviz.compare(model, export_to_nir(model, x[0], ignore_dims=[0]), dt=1e-4)
    doc.run(x)
    viewer = open_page(doc)
    rasters = viewer.inspector.locator(".raster")
    expect(rasters).to_have_count(3)
    for raster in rasters.all():
        assert sorted(raster.get_by_title("Neuron").all_inner_texts()) == ["0", "1", "2", "3"]
        # The mark's level line runs through the third of four rows.
        expect(raster.locator("path:has(title)")).to_have_attribute("d", re.compile(r"M0 2\.\d+h"))
    viewer.tab("Source")
    line = viewer.inspector.get_by_role("tabpanel").locator("[aria-current=true]")
    expect(line).to_have_text([re.compile(r"return self\.lif\(current\)")])
