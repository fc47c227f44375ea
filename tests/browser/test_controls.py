"""The keyboard's cursor, the inspector's size and text, and a stage bar with many stages."""

import itertools
import re

import traced
from playwright.sync_api import expect
from torch import fx, nn

import fxviz
from fxviz.matching.linking import match
from fxviz.model.contents import Contents


class Pair(nn.Module):
    """Two lines of ops that never meet, in one frame."""

    def forward(self, a, b):
        return a.sin().cos().tan(), b.exp()


class Crossed(nn.Module):
    def __init__(self):
        super().__init__()
        self.pair = Pair()

    def forward(self, x, y):
        a, b = self.pair(x.neg(), y.abs())
        return a.relu(), b.sqrt()


def test_up_and_down_follow_only_edges_of_the_graph(open_page):
    module = fx.symbolic_trace(Crossed())
    viewer = open_page(fxviz.load(module), "#expand=all")
    for node in module.graph.nodes:
        for key, ends in (("ArrowDown", node.users), ("ArrowUp", node.all_input_nodes)):
            viewer.click("op", node.name)
            viewer.page.keyboard.press(key)
            viewer.ready()
            assert viewer.selected[0] in [end.name for end in ends or [node]], (node, key)


def test_a_new_page_takes_keys_and_the_cursor_follows_clicks_and_searches(open_page):
    viewer = open_page(traced.passes(), "#stage=original&depth=0")
    keyboard, status = viewer.page.keyboard, viewer.host.locator("[aria-live]")
    keyboard.press("ArrowDown")
    expect(status).to_contain_text("Selected x")
    viewer.click("toggle", "head")
    keyboard.press("ArrowDown")
    expect(status).to_contain_text("Selected abs")
    viewer.press("Backspace")
    viewer.find("sin")
    viewer.press("ArrowDown")
    assert viewer.selected == ["clone"]
    viewer.host.get_by_role("button", name="Fit").click()
    keyboard.press("ArrowUp")
    expect(status).to_contain_text("Selected sin")
    viewer.find("add_1")
    viewer.press("ArrowDown")
    assert viewer.selected == ["layers_2_up"] and "layers_2_up" in viewer.names("op")


# The runs of letters and digits that lie on more than one line.
BROKEN = """(panel) => {
  const [walker, broken] = [document.createTreeWalker(panel, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) {
    for (const { 0: word, index } of walker.currentNode.data.matchAll(/[a-z0-9]+/gi)) {
      const range = new Range();
      range.setStart(walker.currentNode, index);
      range.setEnd(walker.currentNode, index + word.length);
      if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) broken.push(word);
    }
  }
  return broken;
}"""


def test_the_inspector_can_be_resized_and_keeps_words_whole(open_page):
    name = "native_batch_normalisation_legitimate_without_training_default"
    module = traced.chain("contiguous_format", name, "scaled_dot_product_attention")
    list(module.graph.nodes)[2].meta["quantization_annotation"] = "torch.ao.quantization.observer"
    viewer = open_page(fxviz.compare(module, module), f"#select={name}")
    expect(viewer.inspector).to_contain_text(re.compile("History.*quantization_annotation"))
    box = viewer.inspector.bounding_box()
    mouse = viewer.page.mouse
    mouse.move(box["x"], 400)
    mouse.down()
    mouse.move(box["x"] - 200, 400)
    mouse.up()
    viewer.page.reload()
    assert viewer.inspector.bounding_box()["width"] == box["width"] + 200
    grip = viewer.inspector.get_by_role("separator")
    for _ in range(16):
        grip.press("ArrowRight")
    assert viewer.inspector.bounding_box()["width"] == 240
    panel = viewer.inspector.get_by_role("tabpanel")
    assert panel.evaluate(BROKEN) == []
    assert panel.evaluate("(panel) => panel.scrollWidth <= panel.clientWidth")


def test_history_is_in_the_order_of_the_stages(open_page):
    # Two branches leave the first stage, as a forward and a backward graph do.
    names = ["joint", "forward", "forward_late", "backward", "backward_late"]
    graphs = fxviz.compare(dict.fromkeys(names, traced.chain("relu"))).graphs
    changes = [match(graphs[a], graphs[b]) for a, b in ((0, 1), (1, 2), (0, 3), (3, 4))]
    viewer = open_page(fxviz.Document(Contents(graphs, changes)), "#stage=joint&select=relu")
    rows = viewer.inspector.locator(".section", has_text="History").locator(".name")
    expect(rows).to_have_text(names)


def test_the_stage_bar_holds_two_hundred_stages_and_a_button_beside_them(open_page):
    module = traced.chain("relu")
    node = list(module.graph.nodes)[1]
    with fxviz.record(module) as rec:
        for index, target in zip(range(1, 200), itertools.cycle(["sin", "cos"])):
            node.target = target
            rec.step(f"rewrite_{index}")
    viewer = open_page(rec.document, viewport={"width": 900, "height": 620})
    bar = viewer.host.get_by_role("navigation", name="Stages")
    bar.evaluate("(bar) => bar.insertAdjacentHTML('afterend', '<button>All stages agree</button>')")
    current = bar.locator("[aria-current=true]")

    def assert_at(name):
        expect(current).to_contain_text(name)
        for part in (
            current,
            bar.get_by_label("Next stage"),
            viewer.host.get_by_text("All stages"),
        ):
            expect(part).to_be_in_viewport(ratio=0.99)

    assert_at("rewrite_199")
    bar.get_by_label("Stage", exact=True).select_option(index=120)
    assert_at("rewrite_120")
    bar.get_by_label("Previous stage").click()
    assert_at("rewrite_119")
    expect(bar).to_contain_text("120 of 200")
    assert viewer.host.locator("header").bounding_box()["height"] < 90


def test_ten_stages_are_all_in_sight(open_page):
    steps = {f"rewrite_{i}": traced.chain(*["relu"] * (i + 1)) for i in range(10)}
    bar = open_page(fxviz.compare(steps)).host.get_by_role("navigation", name="Stages")
    expect(bar.get_by_role("button")).to_have_count(10)
    for button in bar.get_by_role("button").all():
        expect(button).to_be_in_viewport(ratio=0.99)
