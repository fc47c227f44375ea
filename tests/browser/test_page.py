"""An exported page: the page contract, the two highlights, and the inspector."""

import re

import models
import torch
from playwright.sync_api import expect
from torch import fx

import fxviz


def test_weights_are_rows_and_shapes_are_on_edges(open_page):
    viewer = open_page(fxviz.load(*models.small()))
    linear = viewer.target("op", "linear")
    rows = [(row["name"], row["text"]) for row in linear["face"]["rows"]]
    assert rows == [("weight", "8×4"), ("bias", "8")]
    assert (linear["face"]["caption"], linear["labels"]) == ("fc", ["f32 3×8"])
    assert sorted(viewer.target("op", "split")["labels"]) == ["[0] f32 3×4", "[1] f32 3×4"]
    assert "getitem" not in viewer.names("op")
    expect(viewer.host).to_contain_text("2 getitems hidden")
    viewer.click("row", "linear")
    assert viewer.selected == ["p_fc_weight"]


def test_the_inspectors_inputs_and_users_are_links(open_page):
    viewer = open_page(fxviz.load(*models.small()))
    viewer.click("op", "linear")
    expect(viewer.inspector).to_contain_text("aten.linear.default")
    expect(viewer.inspector).to_contain_text("self.fc(x).split(4, dim=1)")
    viewer.inspector.get_by_role("link", name="split", exact=True).click()
    expect(viewer.inspector).to_contain_text("aten.split.Tensor")
    viewer.inspector.get_by_role("link", name="linear", exact=True).click()
    viewer.ready()
    assert viewer.selected == ["linear"]


def test_both_highlights_show_at_once(open_page, pipeline):
    viewer = open_page(pipeline, "#expand=all")
    lowered = pipeline.graphs[-1]
    for status in ("delegated", "fallback"):
        count = sum(node.status == status for node in lowered.walk())
        expect(viewer.legend).to_contain_text(f"{status.title()} {count}")
    faces = {target["name"]: target["face"] for target in viewer.targets("op")}
    linear = next(name for name in faces if name.endswith("/aten_linear_default"))
    assert faces[linear].get("right") is None
    assert (faces["aten_cumsum_default"]["right"], faces["aten_cumsum_default"]["left"]) == (
        "fallback",
        "modified",
    )
    red, green, _ = viewer.fill_of("aten_cumsum_default")
    assert red > green
    red, green, _ = viewer.fill_of(linear)
    assert red < green
    viewer.click("op", linear)
    expect(viewer.inspector).to_contain_text("XnnpackBackend")


def test_the_inspector_says_what_a_node_replaced(open_page, pipeline):
    viewer = open_page(pipeline)
    viewer.host.get_by_role("button", name=re.compile("^fuse")).click()
    expect(viewer.legend).to_contain_text("Replaced 1")
    face = viewer.target("op", "addcmul_default")["face"]
    assert (face["left"], face["ghost"]) == ("replaced 2", "mul add")
    viewer.click("op", "addcmul_default")
    expect(viewer.inspector).to_contain_text(
        re.compile(r"Replaced 2 ops.*aten\.mul.*aten\.add.*seen as the pass ran")
    )


def test_drag_pans_and_the_wheel_zooms_about_the_pointer(open_page, llama):
    viewer = open_page(llama)
    mouse, start = viewer.page.mouse, viewer.target("op", "embedding")
    mouse.move(80, 300)
    mouse.down()
    mouse.move(140, 340, steps=3)
    mouse.up()
    moved = viewer.target("op", "embedding")
    assert (round(moved["x"] - start["x"]), round(moved["y"] - start["y"])) == (60, 40)
    mouse.move(moved["x"], moved["y"])
    viewer.page.keyboard.down("Control")
    mouse.wheel(0, -100)
    viewer.page.keyboard.up("Control")
    zoomed = viewer.target("op", "embedding")
    assert zoomed["width"] > 1.1 * moved["width"] and abs(zoomed["x"] - moved["x"]) < 1
    viewer.host.get_by_role("button", name="Fit").click()
    assert {"inputs", "output"} <= set(viewer.names("op"))


def test_control_flow_is_drawn_in_place(open_page):
    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    viewer = open_page(fxviz.load(Model(), (torch.randn(3),)), "#expand=all")
    assert viewer.names("frame") == ["cond", "true_graph_0", "false_graph_0"]
    assert {"cond/true_graph_0/sin", "cond/false_graph_0/cos", "cond"} <= set(viewer.names("op"))


def test_users_text_stays_text(open_page):
    markup = "</script><!--<img src=x onerror=alert(1)>{x}"
    graph = fx.Graph()
    node = graph.create_node("call_method", markup, (graph.placeholder("x"), markup), name="odd")
    node.meta.update({markup: markup, "stack_trace": f'File "{markup}", line 1, in f\n  {markup}'})
    graph.output(node)
    doc = fxviz.compare({markup: graph, "b": graph})
    doc.add_overlay(markup, {"odd": markup}, graph=0)
    viewer = open_page(fxviz.show(doc, stage=0, color=markup))
    viewer.find("odd")
    for tab in ("Node", "Summary", "Code", "Source"):
        viewer.tab(tab)
        expect(viewer.inspector).to_contain_text(markup)
    assert viewer.page.locator("img").count() == 0
    assert markup in viewer.page.title()
    viewer.page.reload()
    viewer.ready()
    assert (viewer.selected, viewer.state("store.view.value.stage")) == (["odd"], 0)


def test_a_damaged_page_shows_its_error(open_page, llama, tmp_path):
    llama.save(path := tmp_path / "whole.html")
    text = path.read_text()
    for damaged in (text.replace('">eF', '">AA'), text.replace('{"format"', "{format")):
        assert damaged != text
        path.write_text(damaged)
        page = open_page(path, wait=False)
        expect(page.locator("[data-fxviz-state=error]")).to_contain_text("damaged")


def test_the_menu_saves_the_view(open_page, llama, tmp_path):
    viewer = open_page(llama)
    viewer.find("silu_3")
    for kind in ("svg", "png", "html"):
        viewer.host.get_by_role("button", name="Menu").click()
        with viewer.page.expect_download() as download:
            viewer.host.get_by_role("button", name=f"Save as {kind.upper()}").click()
        download.value.save_as(tmp_path / f"saved.{kind}")
    assert ">silu</text>" in (tmp_path / "saved.svg").read_text()
    assert (tmp_path / "saved.png").read_bytes().startswith(b"\x89PNG")
    again = open_page(tmp_path / "saved.html")
    assert again.selected == ["silu_3"] and "silu_3" in again.names("op")
