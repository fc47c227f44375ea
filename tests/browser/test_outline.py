"""The outline of passes. What it says is checked against the passes that the test itself ran."""

import re

import pytest
import torch
from playwright.sync_api import expect
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager

import fxviz

aten = torch.ops.aten


def rest(gm):
    return PassResult(gm, False)


def swap(gm):
    (node,) = gm.graph.find_nodes(op="call_function", target=aten.relu.default)
    with gm.graph.inserting_after(node):
        node.replace_all_uses_with(new := gm.graph.call_function(aten.gelu.default, node.args))
    new.meta = dict(node.meta)
    gm.graph.erase_node(node)
    return PassResult(gm, True)


def prune(gm):
    (node,) = gm.graph.find_nodes(op="call_function", target=aten.dropout.default)
    node.replace_all_uses_with(node.args[0])
    gm.graph.erase_node(node)
    return PassResult(gm, True)


def explode(gm):
    raise ValueError("no <b>good</b>")


class Model(torch.nn.Linear):
    def forward(self, x):
        x = torch.nn.functional.dropout(super().forward(x).relu(), training=False)
        for _ in range(4):
            x = x.cumsum(0).sigmoid()
        return x


def export():
    return torch.export.export(Model(4, 4), (torch.ones(2, 4),))


def outline_in(viewer):
    return viewer.host.get_by_role("navigation", name="Passes")


def stage_of(viewer):
    viewer.ready()
    return viewer.state("store.manifest.value.graphs[store.view.value.stage].made_by.name")


def test_two_hundred_passes_are_a_few_lines_that_lead_to_each_change(open_page):
    with fxviz.record(passes=True) as rec:
        PassManager([*[rest] * 99, swap, *[rest] * 99, prune])(export().graph_module)
    viewer = open_page(rec.document)
    outline = outline_in(viewer)
    folded = outline.get_by_role("button", name=re.compile("^198 passes changed nothing"))
    expect(folded).to_be_visible()
    assert outline.locator(".pass").count() < 12
    outline.get_by_role("button", name=re.compile("^swap.*1 replaced")).click()
    assert "gelu_default" in viewer.names("op") and "dropout" in viewer.names("op")
    expect(outline).to_contain_text(f"{__file__}:{swap.__code__.co_firstlineno}")
    folded.click()
    outline.get_by_role("button", name=re.compile("^rest")).first.click()
    expect(outline).to_contain_text(f"{__file__}:{rest.__code__.co_firstlineno}")
    assert stage_of(viewer) == "swap"

    search, found = outline.get_by_label("Search passes"), outline.locator(".pass")
    search.fill("removed dropout")
    expect(found).to_have_text([re.compile("^prune.*removed 1 dropout")])
    found.click()
    assert stage_of(viewer) == "prune"
    search.fill("gelu")
    expect(found).to_have_text([re.compile("^swap.*made 1 gelu")])
    search.press("Enter")
    expect(viewer.inspector).to_contain_text("aten.gelu.default")
    assert stage_of(viewer) == "swap"
    search.fill("PRUN")
    expect(found).to_have_text([re.compile("^prune")])
    search.fill("made dropout")
    expect(outline).to_contain_text("No pass has that name")


def test_a_lowering_nests_by_partition_and_prints_the_same_outline(open_page, lower):
    with fxviz.record(passes=True) as rec:
        edge = lower(export())
    partitions = str(edge.exported_program().graph).count("get_attr")
    viewer = open_page(rec.document, viewport={"width": 1400, "height": 1400})
    outline = outline_in(viewer)
    expect(outline).to_contain_text(f"XNNPACK ×{partitions}")
    expect(viewer.host.locator(".stages")).not_to_have_attribute("data-form", re.compile("crowded"))
    drawn = {
        (line.locator(".title").inner_text(), line.locator("small").inner_text())
        for line in outline.locator(".phase").all()
    }
    printed = re.findall(r"^ +(.*): (\d+ pass.*), [\d.<]+ m?s$", str(rec.document), re.MULTILINE)
    assert len(printed) > 1 and set(printed) <= drawn
    outline.get_by_role("button", name="XNNPACK ×").click()
    outline.get_by_role("button", name="XNNPACK 2").click()
    expect(outline.get_by_role("button", name="XNNPACK 2")).to_have_attribute(
        "aria-expanded", "true"
    )


def test_a_page_opens_on_a_failed_pass_and_shows_its_error(open_page):
    with pytest.raises(Exception, match="explode"), fxviz.record(passes=True) as rec:
        PassManager([swap, explode])(export().graph_module)
    viewer = open_page(rec.document)
    failure = viewer.host.get_by_role("region", name="Failed pass")
    expect(failure).to_contain_text("ValueError: no <b>good</b>")
    expect(outline_in(viewer).locator("[aria-current=true]")).to_contain_text("explode")
    assert "gelu_default" in viewer.names("op")
    viewer.press(",")
    expect(failure).to_have_count(0)
