"""What the picture marks and leaves unmarked, its edges, and how it fits a narrow window."""

import re

import torch
import transformers
from playwright.sync_api import expect
from torch import fx, nn

import fxviz

# What sticks out of the viewer, or holds more than it shows, in the bars and the side panel.
CUT = """({ shadowRoot: root }) => {
  const { left, right } = root.querySelector(".app").getBoundingClientRect();
  return [...root.querySelectorAll("header *, footer *, [role=tablist] *")].filter((part) => {
    const box = part.getBoundingClientRect();
    const overflows = part.clientWidth && part.scrollWidth > part.clientWidth + 1;
    return box.width && (overflows || box.left < left || box.right > right);
  }).map((part) => part.outerHTML.slice(0, 80));
}"""


def click_edge_from(viewer, name, side=False, aside=0):
    box = viewer.target("op", name, side)
    viewer.page.mouse.click(box["x"] + box["width"] / 2 + aside, box["y"] + box["height"] + 6)
    viewer.ready()


def texts_of(doc, tmp_path, **view):
    fxviz.show(doc, **view).save(tmp_path / "picture.svg")
    return re.findall(r">([^<>]+)</text>", (tmp_path / "picture.svg").read_text())


class Heads(nn.Module):
    def forward(self, x):
        y = x.sin().view(50, 2, 4).permute(1, 0, 2)
        return y.exp() + y.cos()


def test_an_edge_shows_its_tensor_and_its_ends_beyond_the_views(open_page):
    x = torch.ones(50, 8, dtype=torch.float16)
    viewer = open_page(fxviz.load(Heads(), (x,)))
    click_edge_from(viewer, "sin", aside=3)
    facts = rf"f16 50×8{x.nbytes} B.*Made bysin.*view.*permutef16 2×50×4.*Used byexp.*Used bycos"
    expect(viewer.inspector).to_contain_text(re.compile(facts))
    expect(viewer.inspector).not_to_contain_text("Border")

    viewer.page.reload()
    expect(viewer.inspector).to_contain_text(re.compile(facts))
    viewer.inspector.get_by_role("link", name="exp", exact=True).click()
    expect(viewer.inspector).not_to_contain_text("Made by")
    assert viewer.selected == ["exp"]

    click_edge_from(viewer, "x", aside=30)  # Its label.
    expect(viewer.inspector).to_contain_text("Used bysin")
    assert viewer.selected == []
    viewer.press("Escape")
    expect(viewer.inspector).not_to_contain_text("Made by")
    click_edge_from(viewer, "sin", aside=-20)
    expect(viewer.inspector).not_to_contain_text("Made by")


def test_an_edge_says_whether_it_crosses_a_border(open_page, pipeline):
    viewer = open_page(pipeline, "#expand=all&ops=all", viewport={"width": 1400, "height": 1600})
    names = {name.rpartition("/")[2]: name for name in reversed(viewer.names("op"))}
    for maker, sentence in (
        ("aten_linear_default", "It crosses a border: it leaves XNNPACK 1."),
        ("aten_cumsum_default", "It crosses a border: it enters XNNPACK 2."),
        ("aten_mul_tensor", "It crosses none, and stays in XNNPACK 2."),
    ):
        click_edge_from(viewer, names[maker])
        expect(viewer.inspector).to_contain_text(sentence)


def test_an_edge_of_the_left_pane_is_described_in_its_own_stage(open_page):
    before, after = fx.symbolic_trace(lambda x: x.sin().exp()), fx.symbolic_trace(lambda x: x.sin())
    viewer = open_page(fxviz.compare(before, after))
    viewer.press("s")
    click_edge_from(viewer, "sin", side=True)
    expect(viewer.inspector).to_contain_text("Used byexp")
    click_edge_from(viewer, "sin")
    expect(viewer.inspector).to_contain_text("Used byoutput")


def test_only_an_exception_has_a_badge(lower, pipeline, tmp_path):
    texts = texts_of(pipeline, tmp_path, depth="all")
    fallbacks = [node for node in pipeline.graphs[-1].walk() if node.status == "fallback"]
    assert texts.count("fallback") == len(fallbacks) > 0
    assert not [text for text in texts if "XNNPACK" in text]

    class Sums(nn.Module):
        def forward(self, x):
            return x.cumsum(0).cumsum(1).cumsum(0).cumsum(1).cumsum(0).relu()

    mostly = fxviz.load(lower(torch.export.export(Sums(), (torch.ones(2, 2),))))
    texts = texts_of(mostly, tmp_path)
    assert "Fallback 5" in texts
    assert "fallback" not in texts


class Norm(nn.Module):
    def forward(self, x):
        return (x.square().mean().rsqrt() * x).neg()


class Gate(nn.Module):
    def forward(self, x):
        return (x - 1).relu()


def test_a_fusion_stands_out_from_other_rewrites_under_changes(open_page):
    module = fx.symbolic_trace(nn.Sequential(Norm(), Gate()))
    graph, nodes = module.graph, {node.name: node for node in module.graph.nodes}
    with fxviz.record(module) as rec:
        for target, names in (("sign", ["square", "mean", "rsqrt", "mul"]), ("tanh", ["relu"])):
            old = [nodes[name] for name in names]
            with graph.inserting_before(old[-1]):
                new = graph.call_method(target, old[0].args)
            old[-1].replace_all_uses_with(new, propagate_meta=True)
            for node in reversed(old):
                graph.erase_node(node)
        rec.step("rewritten")
    viewer = open_page(rec.document, "#color=changes&depth=0")
    norm, gate = (viewer.target("toggle", name) for name in "01")
    assert (norm["face"]["left"], gate["face"]["left"]) == ("4 ops → sign", "1 rewrite")
    assert viewer.pixel(gate["x"] + 5, gate["y"] + 20) == [255, 255, 255]
    _, green, blue = viewer.pixel(norm["x"] + 5, norm["y"] + 20)
    assert blue > green + 10


def test_a_window_of_900_pixels_cuts_nothing(open_page, pipeline):
    viewer = open_page(pipeline, viewport={"width": 900, "height": 700})
    expect(viewer.host.locator("footer")).to_contain_text("drawn")
    expect(viewer.host.get_by_role("heading", level=1)).to_have_text(
        re.compile(r"Small · [\d.]+( k)? parameters")
    )
    assert viewer.host.evaluate(CUT) == []
    viewer.press("s")
    viewer.find("is:fallback")
    viewer.press("Escape")
    assert viewer.host.evaluate(CUT) == []


def test_the_two_layers_of_a_mamba_do_not_differ(tmp_path):
    config = transformers.MambaConfig(
        vocab_size=32, hidden_size=8, state_size=2, num_hidden_layers=2, use_cache=False
    )
    doc = fxviz.load(transformers.MambaModel(config).eval(), (torch.ones(1, 3, dtype=torch.long),))
    texts = texts_of(doc, tmp_path)
    assert "1 of 2" in texts
    assert not [text for text in texts if "differ" in text]
