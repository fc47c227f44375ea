"""What a run found, as the viewer shows it."""

import copy
import math
import re

import models
import pytest
import torch
from playwright.sync_api import expect
from torch import fx, nn

import fxviz

aten = torch.ops.aten
X = torch.linspace(-2, 2, 12).view(3, 4)


def edited(target):
    """After a stage that is right, `sin` becomes `target`. A later stage changes nothing."""
    gm = fx.symbolic_trace(lambda x: aten.neg.default(aten.sin.default(aten.relu.default(x))))
    with fxviz.record(gm) as rec:
        rec.step("sound")
        (node,) = gm.graph.find_nodes(op="call_function", target=aten.sin.default)
        node.target = target
        rec.step("edit")
        rec.step("later")
    return rec.document


def verdict(viewer):
    words = "^(Numbers (agree|differ)|Failed to run|Not checked|No stages compared)"
    return viewer.host.locator("header").get_by_role("button", name=re.compile(words))


@pytest.fixture(scope="module")
def quantised(lower):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Linear(4, 4), nn.Softsign()) for _ in range(4))
    gm = torch.export.export(nn.Sequential(*blocks), (X,)).module()
    config = xnnpack.get_symmetric_quantization_config()
    with fxviz.record(copy.deepcopy(gm)) as rec:
        gm = prepare_pt2e(gm, xnnpack.XNNPACKQuantizer().set_global(config))
        gm(X)
        rec.step("prepared", gm)
        rec.step("converted", convert_pt2e(gm))
    rec.document.run(X)
    return rec.document


def test_one_click_goes_to_the_stage_and_node_to_blame(open_page, tmp_path):
    (doc := edited(aten.cos.default)).run(X)
    doc.save(path := tmp_path / "run.fxviz")
    viewer = open_page(fxviz.load(path))
    expect(verdict(viewer)).to_have_text("Numbers differ edit › sin_default")
    verdict(viewer).click()
    table = viewer.inspector.get_by_role("table", name="Against the reference")
    expect(table.get_by_role("columnheader")).to_have_text(["", "here", "reference"])
    worst = ["worst, at [2, 3]", f"{math.cos(2):.6g}", f"{math.sin(2):.6g}"]
    expect(table.get_by_role("row").last.get_by_role("cell")).to_have_text(worst)
    expect(viewer.inspector.get_by_role("img", name=re.compile("^Values"))).to_have_count(2)
    assert (viewer.state("store.view.value.stage"), viewer.selected) == (2, ["sin_default"])


def test_only_stages_that_were_compared_read_as_fine(open_page):
    doc = edited(aten.sin.default)
    expect(verdict(open_page(doc))).to_have_count(0)
    doc.run(X)
    expect(verdict(open_page(doc))).to_have_text("Numbers agree")
    expect(verdict(open_page(fxviz.compare(doc[1], doc[2])))).to_have_count(0)
    doc.run(X, baseline="edit")
    expect(verdict(open_page(doc))).to_have_text("Numbers agree 2 stages not run")
    doc.run(X, baseline="later")
    expect(verdict(open_page(doc))).to_contain_text("No stages compared")

    (doc := edited(aten.linalg_inv.default)).run(X)
    viewer = open_page(doc)
    expect(verdict(viewer)).to_have_text("Failed to run edit › sin_default")
    expect(viewer.host.locator("footer")).to_contain_text("Not checked for max_abs_error above")


def test_an_open_viewer_follows_a_later_run(open_page):
    from fxviz.format.archive import to_json
    from fxviz.format.encode import encode

    viewer = open_page(doc := edited(aten.cos.default))
    doc.run(X)
    archive = encode(doc)
    viewer.host.evaluate(
        """({ internals: { store } }, [manifest, chunks]) => store.replaceArchive(
          { manifest: JSON.parse(manifest), chunk: (key) => new Uint8Array(chunks[key]) })""",
        [to_json(archive.manifest).decode(), {k: list(v) for k, v in archive.chunks.items()}],
    )
    expect(verdict(viewer)).to_contain_text("Numbers differ")
    expect(viewer.host.get_by_label("Colour", exact=True)).to_have_value("max_abs_error")


def test_a_bad_tolerance_is_refused(open_page):
    (doc := edited(aten.cos.default)).run(X)
    viewer = open_page(doc)
    box, alert = viewer.host.get_by_label("Tolerance of"), viewer.host.get_by_role("alert")
    for text in ("-1", "abc", "", "NaN"):
        box.fill("0")
        expect(alert).to_have_count(0)
        expect(viewer.host.get_by_role("button", name="First max_abs_error")).to_be_enabled()
        box.fill(text)
        expect(alert).to_have_text("Enter a number that is 0 or more.")
        expect(viewer.host.get_by_role("button", name="max_abs_error above")).to_be_disabled()


def test_the_summary_plots_decibels_in_node_order(open_page):
    doc = fxviz.load(torch.export.export(*models.small()))
    ids = [node.id for node in doc[0].nodes if node.op == "call_function"][:4]
    values = dict(zip(ids, (30, math.inf, -math.inf, 12), strict=True))
    doc.add_overlay("mine", dict(reversed(values.items())), unit="dB")
    viewer = open_page(doc)
    plot = viewer.inspector.get_by_role("img", name="Decibels along the model")
    expect(viewer.inspector).to_contain_text(f"Lowest: {ids[2]}")
    assert not re.search("NaN|Infinity", plot.inner_html())
    for place, id in enumerate(ids):
        plot.click(position={"x": plot.bounding_box()["width"] * (place + 0.5) / 4, "y": 20})
        viewer.ready()
        assert viewer.selected == [id]


def test_the_dtype_colouring_shows_what_an_op_computes_in(open_page, quantised):
    viewer = open_page(quantised, "#stage=converted&color=dtype&group=none")
    graph = quantised["converted"]
    assert viewer.fill_of("linear") != viewer.fill_of("div")
    narrow = len(graph.search("compute_dtype=int8"))
    floats = len(graph.search("dtype:f32 -has:compute_dtype"))
    expect(viewer.legend).to_contain_text(re.compile(rf"f32 {floats}\D*Computes in i8 {narrow}"))


def test_observers_fold_into_edges_and_rows(open_page, quantised):
    graph = quantised["prepared"]
    plain, prepared = (
        open_page(quantised, f"#stage={n}&depth=0") for n in ("original", "prepared")
    )
    assert [t["name"] for t in prepared.targets() if t["kind"] in ("op", "group")] == [
        t["name"] for t in plain.targets() if t["kind"] in ("op", "group")
    ]
    box = open_page(quantised, "#stage=prepared&group=none&select=linear").target("op", "linear")
    output, weight = (graph[id] for id in (graph["linear"].users[0], graph["linear"].inputs[1]))
    assert box["labels"] == [f"3×4 [{output.look.caption}]"]
    assert box["face"]["rows"][0]["text"] == f"4×4 [{weight.look.caption}]"
