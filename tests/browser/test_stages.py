"""Stepping through passes, the split view, and the way to what a pass broke."""

import copy
import re

import models
import pytest
import torch
from playwright.sync_api import expect
from torch import fx

import fxviz
from fxviz.cli import main

aten = torch.ops.aten


def stage(viewer, name):
    viewer.host.get_by_role("button", name=re.compile(f"^{name}")).click()
    viewer.ready()


def test_the_stage_bar_has_counts_and_collapses_idle_passes(open_page, pipeline):
    viewer = open_page(pipeline)
    stages = viewer.host.get_by_role("navigation", name="Stages").get_by_role("button")
    texts = ["original", "fuse 1 replaced, 1 modified", "1 pass, no change", re.compile("lowered")]
    expect(stages).to_have_text(texts)
    stages.nth(2).click()
    expect(stages.nth(2)).to_have_text("idle no change")


def test_stepping_keeps_the_selection_and_the_camera(open_page, pipeline):
    viewer = open_page(pipeline, "#stage=original&select=split")
    viewer.press("+")
    place, scale = viewer.target("op", "split"), viewer.camera["scale"]
    stage(viewer, "lowered")
    (name,) = [id for id in viewer.selected if "split" in id]
    there = viewer.target("op", name)
    assert viewer.camera["scale"] == scale
    middle = [box["x"] + box["width"] / 2 for box in (place, there)]
    assert (middle[1], there["y"]) == pytest.approx((middle[0], place["y"]), abs=1)


def test_a_rewrite_to_another_overload_names_both(open_page):
    module = torch.fx.symbolic_trace(lambda x: torch.ops.aten.sum.default(x))
    graph, (x, total, _) = module.graph, module.graph.nodes
    with fxviz.record(module) as rec, graph.inserting_before(total):
        total.replace_all_uses_with(graph.call_function(torch.ops.aten.sum.dim_IntList, (x, [0])))
        graph.erase_node(total)
        rec.step("by rows")
    doc = rec.document
    assert doc.changes[0].rewrites() == {"aten.sum.default -> aten.sum.dim_IntList": 1}
    expect(open_page(doc).inspector).to_contain_text("aten.sum.default → aten.sum.dim_IntList")


def test_a_graph_and_a_printed_one_differ_by_the_arguments_name(open_page, tmp_path):
    program = torch.export.export(torch.nn.Softmax(0), (torch.ones(2, 2),))
    (tmp_path / "pasted").write_text(str(program).replace(", 0)", ", 1)"))
    viewer = open_page(fxviz.compare(program, tmp_path / "pasted"), "#select=softmax")
    expect(viewer.inspector.locator("del")).to_have_text(["0"])
    expect(viewer.inspector).to_contain_text(re.compile(r"dim\s*0 → 1"))


def test_next_change_differences_history_and_the_filter(open_page, pipeline):
    viewer = open_page(pipeline, "#stage=fuse")
    expect(viewer.inspector).to_contain_text("mul, add → addcmul")
    viewer.host.get_by_role("button", name="Next change").click()
    expect(viewer.inspector).to_contain_text(re.compile(r"Differences.*dim\s*1 → 0"))
    viewer.host.get_by_role("button", name="Next change").click()
    expect(viewer.inspector).to_contain_text(
        re.compile("History.*original.*mul.*add.*replaced · seen as the pass ran")
    )
    viewer.host.get_by_role("button", name="Only changes").click()
    assert set(viewer.names("op")) == {"split", "cumsum", "addcmul_default", "linear_1"}


def test_the_baseline_can_be_picked(open_page, pipeline):
    viewer = open_page(pipeline)
    expect(viewer.legend).to_contain_text("Modified")
    viewer.choose("Baseline", "idle")
    assert viewer.target("op", "aten_cumsum_default")["face"].get("left") is None


def test_a_split_view_links_selection_and_panning(open_page, pipeline):
    viewer = open_page(pipeline, "#stage=fuse")
    viewer.host.get_by_role("button", name="Split", exact=True).click()
    viewer.click("op", "mul", side=True)
    assert viewer.selected == ["addcmul_default"]
    left = "store.side.shown.value.nodes.map((node) => store.side.shown.value.graph.id(node))"
    assert viewer.state(left) == ["mul", "add"]

    def heights():
        return [viewer.target("op", "cumsum", side)["y"] for side in (False, True)]

    before = heights()
    viewer.press("Shift+ArrowUp")
    assert heights() == pytest.approx([y + 80 for y in before])
    viewer.choose("Left stage", "lowered")
    assert all("cumsum" not in name for name in viewer.state(left)) and viewer.state(left)


def test_an_inferred_link_looks_different_and_a_removed_node_is_a_ghost(open_page):
    before = fx.symbolic_trace(lambda x: x.relu().exp().abs().neg().sin())
    after = fx.symbolic_trace(lambda x: x.relu().abs().tanh().sin())
    viewer = open_page(fxviz.compare(copy.deepcopy(before), after))
    assert viewer.target("op", "tanh")["face"]["left"] == "≈ replaced"
    assert viewer.target("op", "relu")["face"]["ghost"] == "exp"
    viewer.click("op", "tanh")
    expect(viewer.inspector).to_contain_text("inferred from structure")


def test_one_click_goes_to_the_first_nan_or_error(open_page):
    model, inputs = models.small()
    program = torch.export.export(model, inputs)
    with fxviz.record(program) as rec:
        nodes = {node.name: node for node in program.graph.nodes}
        nodes["cumsum"].update_arg(1, 0)
        nodes["linear_1"].target, nodes["linear_1"].args = aten.log.default, (nodes["add"],)
        nodes["add"].target = aten.sub.Tensor
        del nodes["relu"].meta["val"]
    rec.document.run(*inputs)
    viewer = open_page(rec.document, "#expand=all")
    assert viewer.target("op", "relu")["face"]["left"] == "! No value"
    expect(viewer.inspector).to_contain_text(f"{rec.document.findings[0].nodes[0].id} · call_")
    viewer.findings.get_by_role("button", name="First NaN").click()
    expect(viewer.inspector).to_contain_text("linear_1 · call_function")


def test_fallbacks_times_and_memory_are_on_the_graph(open_page, lower):
    model, inputs = models.small()
    program = torch.export.export(model, inputs)
    with fxviz.record(program) as rec:
        rec.step("emitted", lower(program).to_executorch())
    rec.document.profile(*inputs, runs=2)
    viewer = open_page(rec.document, "#expand=all")
    for table in ("Time", "Memory plan", "Delegation by module"):
        viewer.open_tables(table)
        expect(viewer.inspector.get_by_role("table", name=table)).to_be_visible()
    viewer.open_tables("Fallbacks to fix first")
    ranked = viewer.inspector.get_by_role("table", name="Fallbacks to fix first")
    # The split and the cumsum after it pay only together, so they are one entry.
    ranked.get_by_role("link", name=re.compile("split.*cumsum|cumsum.*split")).click()
    viewer.tab("Node")
    expect(viewer.inspector).to_contain_text(re.compile("split.*no rule.*borders XNNPACK 1"))
    viewer.find("aten_cumsum_default")
    expect(viewer.inspector).to_contain_text(
        re.compile("no rule.*borders XNNPACK 2.*time_ms.*arena 1")
    )
    viewer.find("aten_mul_tensor")
    expect(viewer.inspector).to_contain_text("its whole partition")
    viewer.inspector.get_by_role("link", name="XNNPACK 2").click()
    expect(viewer.inspector).to_contain_text(re.compile("blob.*Crosses its border"))
    stage(viewer, "original")
    assert viewer.target("op", "cumsum")["face"]["right"] == "fallback"


def test_the_page_of_a_diff_counts_from_the_stage_that_its_text_does(
    open_page, pipeline, tmp_path, monkeypatch
):
    for name in ("old", "new"):
        pipeline.save(tmp_path / f"{name}.fxviz")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["fxviz", "diff", "old.fxviz", "new.fxviz", "-o", "diff.html"])
    with pytest.raises(SystemExit):
        main()
    viewer = open_page(tmp_path / "diff.html")
    assert (
        viewer.state("store.main.shown.value.scene.changes.baseline.entry.name")
        == "old.fxviz: lowered"
    )
