"""Search, neighbours, the inspector's tabs, overlays, the keyboard, and the saved view."""

import re

import models
import pytest
import torch
from playwright.sync_api import expect

import fxviz


def test_search_counts_what_python_counts(open_page, llama):
    viewer, nodes = open_page(llama), list(llama.graphs[0].walk())
    frame = llama.graphs[0]["silu"].source[-1]
    cases = {
        "rsqrt": lambda n: "rsqrt" in n.name,
        r"/^silu_\d$/": lambda n: re.fullmatch(r"silu_\d", n.name),
        "^(cos|sin)$": lambda n: n.name in ("cos", "sin"),
        "op:linear module:mlp": lambda n: "aten.linear" in n.target and "mlp" in n.module,
        "module:layers.1": lambda n: ".layers.1." in f"{n.module}.",
        "dtype:i64": lambda n: any(v.dtype == "int64" for v in n.outputs),
        "shape:2x*x176": lambda n: any(v.shape == (2, 12, 176) for v in n.outputs),
        "is:buffer": lambda n: n.role == "buffer",
        f"activations.py:{frame.line}": lambda n: frame in n.source,
    }
    for query, test in cases.items():
        viewer.host.get_by_role("searchbox").fill(query)
        count = sum(bool(test(node)) for node in nodes)
        assert count > 1, query
        expect(viewer.host.get_by_label("Matches")).to_have_text(f"{count} matches")
    viewer.host.get_by_role("searchbox").fill("colour:red")
    expect(viewer.host.get_by_role("listbox")).to_contain_text("There is no filter")


def test_enter_takes_an_exact_name_first_and_reveals_it(open_page, llama):
    viewer = open_page(llama)
    assert "linear_1" not in viewer.names("op")
    viewer.find("linear_1")
    assert viewer.selected == ["linear_1"] and "linear_1" in viewer.names("op")
    viewer.page.keyboard.press("Enter")
    viewer.ready()
    assert viewer.selected == ["linear_10"] and "linear_10" in viewer.names("op")
    viewer.host.get_by_role("searchbox").fill("silu")
    viewer.host.get_by_role("option", name="silu_4").click()
    assert "silu_4" in viewer.names("op")


def test_is_fallback(open_page, pipeline):
    viewer = open_page(pipeline)
    viewer.find("is:fallback")
    assert viewer.selected == [
        next(n.id for n in pipeline.graphs[-1].walk() if n.status == "fallback")
    ]


def test_ancestors_descendants_and_neighbours(open_page):
    viewer = open_page(fxviz.load(*models.small()))
    viewer.click("op", "cumsum")
    plain = {name: viewer.fill_of(name) for name in ("linear", "linear_1")}
    for button, faint in (("Ancestors", "linear_1"), ("Descendants", "linear")):
        viewer.inspector.get_by_role("button", name=button).click()
        assert [name for name in plain if viewer.fill_of(name) != plain[name]] == [faint]
    viewer.inspector.get_by_role("button", name="Neighbours").click()
    assert set(viewer.names("op")) == {"linear", "split", "cumsum", "mul", "add"}
    viewer.host.get_by_label("Steps").fill("1")
    assert set(viewer.names("op")) == {"split", "cumsum", "mul"}
    viewer.host.get_by_role("button", name="Show all").click()
    assert "output" in viewer.names("op")


def test_the_summary_leads_into_the_graph(open_page, llama):
    viewer = open_page(llama)
    parameters = sum(p.numel() for p in models.llama(6)[0].parameters())
    expect(viewer.inspector).to_contain_text(f"{round(parameters / 1000)} k")
    viewer.open_tables("Ops")
    viewer.inspector.get_by_role("link", name="linear", exact=True).click()
    assert "linear" in viewer.names("op") and viewer.selected == ["linear"]


def test_selection_follows_between_picture_code_and_source(open_page):
    viewer = open_page(fxviz.load(*models.small()))
    current = viewer.inspector.locator("[aria-current=true]")
    viewer.tab("Code")
    viewer.click("op", "cumsum")
    expect(current).to_contain_text("cumsum = aten.cumsum.default(getitem, dim=1)")
    viewer.inspector.get_by_role("button", name=re.compile("^relu =")).click()
    viewer.tab("Source")
    expect(current).to_contain_text("return self.head(mixed)")
    viewer.inspector.get_by_role("button", name="self.calls.add_(1)").click()
    expect(current).to_contain_text("self.calls.add_(1)")
    assert viewer.selected == ["add_"]


def test_an_overlay_has_a_legend_a_sortable_table_and_group_totals(open_page, llama):
    llama.add_overlay("time", {"silu": 2.5, "linear_4": 1.0, "embedding": 0.5}, unit="ms")
    viewer = open_page(llama)
    plain = viewer.fill_of("embedding")
    viewer.choose("Colour", "time")
    assert viewer.fill_of("embedding") != plain
    expect(viewer.legend).to_contain_text(re.compile(r"time\s*0\.5 ms\s*2\.5 ms"))
    names = viewer.inspector.get_by_role("table").get_by_role("link")
    expect(names).to_have_text(["silu", "linear_4", "embedding"])
    viewer.inspector.get_by_role("button", name="time").click()
    expect(names).to_have_text(["embedding", "linear_4", "silu"])
    mlp = "[...surfaces][0].targets.find((t) => t.spot.box.face.title === 'mlp').spot.box.child"
    assert viewer.state(f"store.main.shown.value.colouring.tint({mlp}).text") == "3.5 ms · 88%"


def test_an_overlay_of_categories(open_page, llama):
    llama.add_overlay("owner", {"silu": "ours", "silu_1": "ours", "embedding": "theirs"})
    viewer = open_page(fxviz.show(llama, color="owner"))
    expect(viewer.legend.get_by_role("button")).to_have_text(["ours 2", "theirs 1"])
    viewer.legend.get_by_role("button", name="theirs").click()
    viewer.ready()
    assert viewer.selected == ["embedding"]


def test_the_view_survives_in_the_fragment(open_page, llama):
    viewer = open_page(fxviz.compare({"a b": llama, "c&d": llama}))
    viewer.host.get_by_role("button", name="a b").click()
    viewer.find("silu_3")
    viewer.choose("Colour", "flops")
    view = "[store.view.value, store.main.shown.value.picture.height]"
    before = viewer.state(view)
    viewer.page.reload()
    assert "silu_3" in viewer.names("op")
    assert viewer.state(view) == before and before[0]["stage"] == 0


def test_python_sets_the_view_and_a_saved_page_keeps_it(open_page, pipeline):
    view = fxviz.show(pipeline, stage="fuse", depth=0, color="bytes")
    view.selected = ["cumsum"]
    viewer = open_page(view)
    assert viewer.selected == ["cumsum"] and not viewer.target("toggle", "head")["open"]
    expect(viewer.host.get_by_label("Colour")).to_have_value("bytes")
    assert open_page(fxviz.show(pipeline, group="none")).names("toggle") == []


def test_the_keyboard_walks_the_graph_and_a_screen_reader_is_told(open_page):
    viewer = open_page(fxviz.load(*models.small()), "#depth=0")
    status = viewer.host.locator("[aria-live]")
    viewer.find("mul")
    viewer.page.keyboard.press("Escape")
    viewer.press("ArrowDown")
    expect(status).to_contain_text("Selected add, aten.add.Tensor, f32 3×4")
    viewer.press("ArrowDown")
    expect(status).to_contain_text("Closed group head")
    viewer.press("Enter", "ArrowDown", "ArrowRight")
    assert viewer.selected == ["relu"]
    viewer.press("Backspace", "3")
    assert not viewer.target("toggle", "head")["open"]
    expect(viewer.inspector.get_by_role("tab", name="Code")).to_have_attribute(
        "aria-selected", "true"
    )
    viewer.press("?")
    expect(viewer.host.get_by_role("dialog", name="Help")).to_contain_text("Follow an edge")
    viewer.press("Escape", "Escape", "/")
    assert viewer.selected == []
    expect(viewer.host.get_by_role("searchbox")).to_be_focused()


def test_the_keyboard_steps_through_layers_and_stages(open_page, llama):
    viewer = open_page(fxviz.compare(llama, llama))
    viewer.press("]", "]", "[", ",")
    assert viewer.target("frame", "model.layers.0 – 5")["layer"] == 1
    assert viewer.state("store.view.value.stage") == 0


def test_the_first_view_opens_a_long_layer_sooner_than_show_three_boxes(open_page):
    class Long(torch.nn.Module):
        def forward(self, x):
            for name in ("sin", "cos", "exp", "abs", "neg"):
                for step in range(1, len(name) + 9):
                    x = getattr(x, name)() if step % 3 else x.repeat(1)[: 99 - step]
            return x

    viewer = open_page(fxviz.load(torch.nn.Sequential(Long(), Long()), (torch.ones(80),)))
    assert len(viewer.targets("op")) >= 8 and viewer.camera["scale"] >= 0.8


@pytest.mark.parametrize("build", [lambda: models.resnet((3, 4, 6, 3)), models.whisper])
def test_the_first_view_is_readable_and_full(open_page, build):
    doc = fxviz.load(torch.export.export(*build()))
    viewer = open_page(doc, viewport={"width": 1000, "height": 680})
    assert viewer.camera["scale"] >= 0.8
    assert 8 <= len(viewer.targets("op") + viewer.targets("toggle")) <= 60
