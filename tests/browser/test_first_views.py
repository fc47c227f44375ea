"""What a reader sees of stock models without a click."""

import pytest
import torch
import transformers
from playwright.sync_api import expect
from torch import nn

import fxviz
from fxviz.model.parts import Note

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "vocab_size": 128}
TEXT = {"input_ids": torch.ones(2, 8, dtype=torch.long)}
TEXT["attention_mask"] = torch.tensor([[1] * 8, [1] * 6 + [0] * 2])


def stock(kind, inputs, **sizes):
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)
    return fxviz.load(transformers.AutoModel.from_config(config).eval(), example_kwargs=inputs)


def closed(viewer):
    return {t["name"]: t["face"] for t in viewer.targets("toggle") if not t["open"]}


def test_bert_shows_its_layer_and_folds_its_mask_away(open_page):
    viewer = open_page(stock("bert", TEXT, num_hidden_layers=3, **SMALL))
    assert {"encoder", "layer.0 – 2"} <= set(viewer.names("frame"))
    assert "input setup" in closed(viewer)
    assert not [name for name in viewer.names("op") if name.startswith(("arange", "unsqueeze"))]


@pytest.mark.parametrize("height", [600, 900])
def test_whisper_shows_the_layers_of_both_its_halves(open_page, height):
    inputs = {
        "input_features": torch.randn(1, 80, 3000),
        "decoder_input_ids": TEXT["input_ids"][:1],
    }
    sizes = {"d_model": 24, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    viewer = open_page(
        stock("whisper", inputs, **sizes), viewport={"width": 1400, "height": height}
    )
    assert viewer.names("toggle").count("layers.0 – 3") == 2


def test_a_cache_leaves_its_layers_as_one_line(open_page):
    config = transformers.T5Config(num_layers=4, d_model=32, d_ff=32, d_kv=8, vocab_size=128)
    inputs = TEXT | {"decoder_input_ids": TEXT["input_ids"]}
    model = transformers.T5Model(config).eval()
    viewer = open_page(fxviz.load(model, example_kwargs=inputs, capture="run"), "#depth=1")
    values, lines = viewer.state("""(({ outs }) => [outs.size, new Set(outs.values()).size])(
      store.main.shown.value.picture.boxes.find((box) => box.key === "/decoder").frame)""")
    assert values > 4 and lines == 2


def test_gemma_marks_its_global_layers_and_says_that_their_mask_differs(open_page):
    sizes = SMALL | {"num_hidden_layers": 7, "head_dim": 8, "sliding_window": 4}
    document = stock("gemma3_text", TEXT, **sizes)
    viewer = open_page(document, "#depth=0")
    marks = {name: face.get("left") for name, face in closed(viewer).items() if "layers" in name}
    assert marks == {"layers.0 – 4": None, "layers.5": "differs: attn_mask", "layers.6": None}
    viewer.click("badge", "layers.5")
    attention = document.graphs[0][viewer.selected[0]]
    assert attention.module == "layers.5.self_attn"
    expect(viewer.inspector).to_contain_text("layers.5 differs")
    expect(viewer.inspector).to_contain_text(f"comes from {attention.args['attn_mask'].node}")


def test_one_argument_sets_a_layer_apart(open_page):
    slopes = (0.1, 0.3, 0.1, 0.1)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(s)) for s in slopes))
    viewer = open_page(fxviz.load(model, (torch.randn(1, 4),)), "#depth=0")
    marks = {name: face.get("left") for name, face in closed(viewer).items()}
    assert marks == {"0": None, "1": "differs: negative_slope", "2 – 3": None}
    viewer.click("badge", "1")
    expect(viewer.inspector).to_contain_text("negative_slope is 0.3, not 0.1")


def test_mobilenet_is_one_stack_of_convolutions(open_page):
    viewer = open_page(stock("mobilenet_v2", {"pixel_values": torch.randn(1, 3, 32, 32)}))
    assert [name for name in viewer.names("toggle") if "layer." in name] == ["layer.0 – 15"]
    expect(viewer.legend).to_contain_text("Convolution 52")
    expect(viewer.legend).not_to_contain_text("Matrix product")


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.yes = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))
        self.no = nn.Linear(8, 8)

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.yes(x), lambda x: self.no(x), (x,))


def test_each_branch_of_a_cond_shows_and_counts_only_its_own(open_page):
    document = fxviz.load(Branching(), (torch.randn(2, 8),))
    viewer = open_page(document)
    canvas, boxes = viewer.canvas.bounding_box(), viewer.targets("op")
    assert all(0 < t["x"] - canvas["x"] < canvas["width"] - t["width"] for t in boxes)
    rows = [(t["face"]["title"], row["text"]) for t in boxes for row in t["face"]["rows"]]
    assert sorted(rows) == [("linear", size) for size in ("16", "16×8", "8", "8", "8×16", "8×8")]
    captions = [face["caption"] for face in closed(open_page(document, "#depth=1")).values()]
    assert sorted(captions) == ["1 op", "3 ops"]


def test_the_steps_of_a_decoding_loop_are_one_stack(open_page):
    config = transformers.LlamaConfig(num_hidden_layers=2, **SMALL)
    model = transformers.LlamaForCausalLM(config).eval()
    options = TEXT | {"min_new_tokens": 4, "max_new_tokens": 4}
    viewer = open_page(fxviz.load(model.generate, example_kwargs=options, capture="run"))
    assert viewer.target("frame", "LlamaForCausalLM, 4 calls")["layer"] == 0
    assert "model.layers.0 – 1" in viewer.names("toggle")
    viewer.click("page", "LlamaForCausalLM, 4 calls", value=1)
    assert "model.layers.0 – 1" in viewer.names("toggle")
    expect(viewer.legend).not_to_contain_text("Problems")


def test_an_error_deep_in_a_layer_is_one_click_away_and_a_remark_is_no_problem(open_page, llama):
    first, *_, last = (node for node in llama.graphs[0].nodes if node.name.startswith("silu"))
    first.notes = (Note("Read by Python", "An `if` read this value.", "info"),)
    last.notes = (Note("Raised", "The sizes do not match.", "error"),)
    viewer = open_page(llama)
    expect(viewer.legend).to_contain_text("Problems 1")
    viewer.click("badge", "model.layers.5")
    assert viewer.selected == [last.id]
    expect(viewer.inspector).to_contain_text("The sizes do not match.")
