"""What one op became is one box, and a chain of views is a label."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fxviz


class Heads(nn.Module):
    def forward(self, x):
        heads = x.view(2, 3, 2, 4).permute(0, 2, 1, 3)
        return F.silu(heads).relu()


LABEL = "view, permute → f32 2×2×3×4"


@pytest.fixture(scope="module")
def programs():
    program = torch.export.export(Heads(), (torch.randn(2, 3, 8),))
    return program, program.run_decompositions()


def test_what_one_op_became_is_one_box_that_shows_its_change(open_page, programs, tmp_path):
    doc = fxviz.compare(*programs)
    viewer = open_page(doc, "#depth=9")
    face = viewer.target("toggle", "silu")["face"]
    assert (face["caption"], face["link"]) == ("sigmoid, mul · 2 ops", "replaced")
    assert viewer.names("op") == ["x", "relu", "output"]
    viewer.click("toggle", "silu")
    assert {"sigmoid", "mul"} <= set(viewer.names("op"))
    doc.save(tmp_path / "heads.svg")
    assert {"silu", LABEL} <= set((tmp_path / "heads.svg").read_text().replace("<", ">").split(">"))


def test_a_view_that_torch_rewrote_is_an_outlined_label_and_a_changed_one_is_a_box(open_page):
    class Swap(nn.Module):
        def forward(self, x):
            return x.transpose(0, 1).relu()

    program = torch.export.export(Swap(), (torch.randn(3, 3),))
    with fxviz.record(program) as rec:
        rec.step("core", core := program.run_decompositions())
        next(node for node in core.graph.nodes if node.name == "permute").update_arg(1, [0, 1])
        rec.step("spoiled")
    (label,) = open_page(rec.document, "#stage=core").targets("toggle")
    assert (label["name"], label["face"]["link"]) == ("permute → f32 3×3", "replaced")
    assert "permute" in open_page(rec.document).names("op")


def test_views_leave_their_label_while_found_and_once_selected(open_page, programs):
    viewer = open_page(fxviz.load(programs[0]))
    assert viewer.names("toggle") == [LABEL]
    search = viewer.host.get_by_role("searchbox")
    search.fill("op:permute")
    viewer.page.wait_for_function("!!fxviz.internals.store.main.shown.value.unfolded.length")
    assert {"view", "permute"} <= set(viewer.names("op"))
    search.fill("")
    viewer.page.wait_for_function("!fxviz.internals.store.main.shown.value.unfolded.length")
    assert viewer.names("toggle") == [LABEL]
    viewer.click("op", "x")
    viewer.press("ArrowDown")
    assert viewer.selected == ["view"] and "permute" in viewer.names("op")


def test_every_op_is_shown_by_a_key_a_link_or_python_with_the_same_counts(open_page, programs):
    doc = fxviz.compare(*programs)
    everything = [node.id for node in doc.graphs[-1]]
    viewer = open_page(doc)
    footer = viewer.host.locator("footer").filter(has_text="ops drawn")
    counts = footer.inner_text()
    viewer.press("v")
    assert viewer.names("op") == everything and footer.inner_text() == counts
    viewer.page.wait_for_url("**ops=all**")
    viewer.page.reload()
    assert viewer.names("op") == everything
    assert open_page(fxviz.show(doc, ops="all")).names("op") == everything


def test_a_linear_with_a_quantised_weight_is_one_box(open_page):
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    model = nn.Sequential(nn.Linear(32, 32), nn.ReLU()).eval()
    quantize_(model, Int8DynamicActivationInt8WeightConfig())
    viewer = open_page(fxviz.load(model, (torch.randn(2, 32),)), "#depth=9")
    assert (viewer.names("toggle"), viewer.names("op")) == (["linear"], ["input", "relu", "output"])
