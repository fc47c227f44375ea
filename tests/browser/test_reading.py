"""Reading a large graph: stacks, groups, chips and the camera."""

import operator
import re

import models
import pytest
import torch
from playwright.sync_api import expect
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

import fxviz

STACK = "model.layers.0 – 5"


def tangle(count):
    """A graph with no modules and no repeats."""
    graph = fx.Graph()
    nodes = [graph.placeholder("x")]
    ops = (operator.add, operator.mul, operator.sub, operator.truediv, operator.pow)
    for i in range(1, count):
        noise = hash((i, i * i))
        nodes.append(
            graph.call_function(ops[noise % 5], (nodes[-1], nodes[max(-i, -1 - noise % 7)]))
        )
    graph.output(nodes[-1])
    return fxviz.load(graph)


def test_repeated_layers_fold_into_a_stack_that_can_be_stepped_through(open_page, llama):
    viewer = open_page(llama)
    assert viewer.target("frame", STACK)["layer"] == 0
    first = set(viewer.names("op"))
    viewer.click("page", STACK, value=1)
    assert viewer.target("frame", STACK)["layer"] == 1
    fresh = set(viewer.names("op")) - first
    assert {llama.graphs[0][name].module for name in fresh} == {"model.layers.1"}
    viewer.click("spread", STACK)
    assert {f"model.layers.{i}" for i in range(6)} <= set(viewer.names("toggle"))


def test_a_layer_that_differs_in_structure_stands_apart(open_page):
    model, inputs = models.llama(7)
    model.model.layers[3].mlp.act_fn = torch.nn.ReLU()
    viewer = open_page(fxviz.load(model, inputs), "#depth=0")
    layers = [name for name in viewer.names("toggle") if "layers" in name]
    assert layers == ["model.layers.0 – 2", "model.layers.3", "model.layers.4 – 6"]


def test_a_layer_that_differs_in_status_stands_apart(open_page, lower):
    class Layer(torch.nn.Module):
        def __init__(self, alpha):
            super().__init__()
            self.fc, self.alpha = torch.nn.Linear(4, 4), alpha

        def forward(self, x):
            return torch.add(x, self.fc(x), alpha=self.alpha)

    model = torch.nn.Sequential(*map(Layer, (1, 1, 1, 2, 1, 1)))
    viewer = open_page(
        fxviz.load(lower(torch.export.export(model, (torch.randn(1, 4),)))), "#depth=0"
    )
    faces = {t["name"]: t["face"].get("right") for t in viewer.targets("toggle")}
    assert faces == {"0 – 2": None, "3": "1 fallback", "4 – 5": None}


def test_a_layer_that_differs_in_an_overlay_stands_out(open_page, llama):
    times = {n.id: 9 if ".4." in n.module else 1 for n in llama.graphs[0].nodes if "silu" in n.name}
    llama.add_overlay("time", times, unit="ms")
    viewer = open_page(fxviz.show(llama, color="time"))
    stack = viewer.target("frame", STACK)
    viewer.page.mouse.click(stack["x"] + 20, stack["y"] - 2)  # The badge that names it.
    assert viewer.target("frame", STACK)["layer"] == 4


def test_grouping_by_partition_and_not_at_all(open_page, pipeline, llama):
    viewer = open_page(pipeline)
    viewer.choose("Group", "Partition")
    assert "XNNPACK 1" in viewer.names("toggle")
    flat = open_page(llama, "#group=none")
    assert flat.names("toggle") == [] and len(flat.names("op")) > 8


def test_expand_all_opens_every_group_and_fold(open_page, llama):
    viewer = open_page(llama, "#expand=all&ops=all")
    count = """(function count(frame) {
      return frame.boxes.reduce((n, box) => n + (box.frame ? count(box.frame) : 1), 0);
    })(store.main.shown.value.picture)"""
    hidden = ("weight", "check", "pick", "body")
    assert viewer.state(count) == sum(n.look.form not in hidden for n in llama.graphs[0].walk())


def test_a_long_edge_is_a_chip_until_its_node_is_selected(open_page, llama):
    graph = llama.graphs[0]
    far = next(
        n
        for n in graph.nodes
        if "layers.5" in n.module and "attention" in n.target and n.op != "placeholder"
    )
    viewer = open_page(llama)
    assert "rotary_emb" in viewer.target("chip", "self_attn")["chip"]
    assert viewer.state("[...surfaces][0].longEdges") == 0
    viewer.find(far.name)
    assert viewer.state("[...surfaces][0].longEdges") == 1
    viewer.click("chip", far.name)
    assert viewer.selected == [far.args["attn_mask"].node]


def test_a_backward_graph_with_no_module_paths_folds_its_repeats(open_page):
    model, inputs = models.llama(8)
    weights = dict(model.named_parameters())

    def step(weights, ids):
        loss = torch.func.functional_call(model, weights, (ids,)).sum()
        return torch.autograd.grad(loss, list(weights.values()))

    gm = make_fx(step, _error_on_data_dependent_ops=False)(weights, *inputs)
    viewer = open_page(fxviz.load(gm), "#depth=0")
    captions = [t["face"]["caption"] for t in viewer.targets("toggle")]
    assert sum(bool(re.match(r"[678] × \d+ ops", caption)) for caption in captions) == 2
    assert viewer.state("store.main.shown.value.picture.boxes.length") < 30


def test_quantise_pairs_fold_into_their_edge(open_page):
    import torch.ao.quantization.fx._decomposed

    ops = torch.ops.quantized_decomposed

    def model(x):
        scheme = (0.025, -3, -128, 127, torch.int8)
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x.relu(), *scheme), *scheme).sin()

    viewer = open_page(fxviz.load(make_fx(model)(torch.randn(2, 3))))
    assert viewer.names("op") == ["x_1", "relu", "sin", "output"]
    assert viewer.target("op", "relu")["labels"] == ["2×3 i8 scale 0.025 zp -3"]


@pytest.mark.parametrize("motion", ["no-preference", "reduce"])
def test_opening_a_group_keeps_it_still_and_moves_the_rest(open_page, llama, motion):
    viewer = open_page(llama, reduced_motion=motion)
    before, below = viewer.target("toggle", "self_attn"), viewer.target("toggle", "mlp")
    viewer.state("""(async () => {
      const [surface] = surfaces;
      const draw = surface.draw.bind(surface);
      surface.draw = () => { draw(); window.animated ||= surface.moving; };
    })()""")
    viewer.click("toggle", "self_attn")
    viewer.page.wait_for_timeout(400)
    after = viewer.target("toggle", "self_attn", open=True)
    assert (after["x"], after["y"]) == pytest.approx((before["x"], before["y"]), abs=0.5)
    assert viewer.page.evaluate("window.animated") == (motion != "reduce")
    viewer.click("toggle", "self_attn")
    viewer.page.wait_for_timeout(400)
    assert viewer.target("toggle", "mlp")["y"] == pytest.approx(below["y"], abs=0.5)


def test_detail_follows_zoom(open_page, llama):
    viewer = open_page(llama)
    viewer.page.evaluate("""() => {
      const { prototype } = CanvasRenderingContext2D, { fillText } = prototype;
      prototype.fillText = function (text, ...rest) {
        texts.push(text);
        fillText.call(this, text, ...rest);
      };
    }""")

    def texts():
        return viewer.state("(window.texts = [], [...surfaces][0].draw(), texts)")

    assert {"embedding", "f32 2×12×64"} <= set(texts())
    viewer.press("-", "-", "-", "-")
    assert "embedding" in texts() and "f32 2×12×64" not in texts()
    viewer.press("-", "-", "-")
    assert "embedding" not in texts()


def test_the_minimap_and_the_breadcrumb_move_the_view(open_page, llama):
    viewer = open_page(llama, "#expand=all")
    minimap = viewer.host.get_by_label("Minimap")
    size = minimap.bounding_box()
    minimap.click(position={"x": size["width"] / 2, "y": size["height"] - 1})
    assert "output" in viewer.names("op")
    viewer.find("silu_2")
    crumbs = viewer.host.get_by_role("navigation", name="Breadcrumb").get_by_role("button")
    title = "LlamaForCausalLM · 310 k parameters"
    expect(crumbs).to_have_text([title, STACK, "model.layers.2", "mlp"])
    crumbs.nth(2).click()
    assert viewer.target("toggle", "model.layers.2")["y"] < 150


def test_full_screen(open_page, llama):
    viewer = open_page(llama)
    viewer.host.get_by_role("button", name="Full screen").click()
    expect(viewer.page.locator("#fxviz:fullscreen")).to_have_count(1)


def test_a_long_layout_runs_in_a_worker_and_shows_progress(open_page):
    viewer = open_page(tangle(12000))
    assert 3 < len(viewer.targets()) < 200
    workers = []
    viewer.page.on("worker", lambda worker: workers.append(worker))
    viewer.host.evaluate("""(host) => new MutationObserver(() => {
      window.progressShown ||= !!host.shadowRoot.querySelector("progress");
    }).observe(host.shadowRoot, { childList: true, subtree: true })""")
    # A worker that fails leaves the work to the page, which would hide the failure.
    viewer.page.evaluate("""() => {
      const { postMessage } = Worker.prototype;
      Worker.prototype.postMessage = function (problem) {
        this.addEventListener("message", ({ data }) => (window.answered ||= !!data.segments));
        postMessage.call(this, problem);
      };
    }""")
    viewer.choose("Group", "None")
    assert viewer.page.evaluate("window.answered")
    assert len(workers) == 1 and viewer.page.evaluate("window.progressShown")
    assert "x" in viewer.names("op") and viewer.page.workers == []


def test_closing_a_viewer_ends_its_worker(open_page):
    viewer = open_page(tangle(12000))
    ended = viewer.state("""new Promise((resolve) => {
      Worker.prototype.postMessage = () => store.close();
      Worker.prototype.terminate = () => resolve(true);
      store.refold(undefined, { group: "none" });
    })""")
    assert ended


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_and_text_is_sharp(open_page, llama, scheme):
    viewer = open_page(llama, color_scheme=scheme, device_scale_factor=2)
    assert (max(viewer.pixel(5, 300)) < 60) == (scheme == "dark")
    assert viewer.canvas.evaluate("(canvas) => canvas.width / canvas.clientWidth") == 2
