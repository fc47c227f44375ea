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


def test_a_saved_run_opens_on_the_stage_and_node_to_blame(open_page, tmp_path):
    (doc := edited(aten.cos.default)).run(X)
    doc.save(path := tmp_path / "run.fxviz")
    viewer = open_page(fxviz.load(path))
    table = viewer.inspector.get_by_role("table", name="Against the reference")
    expect(table.get_by_role("columnheader")).to_have_text(["", "here", "reference"])
    worst = ["worst, at [2, 3]", f"{math.cos(2):.6g}", f"{math.sin(2):.6g}"]
    expect(table.get_by_role("row").last.get_by_role("cell")).to_have_text(worst)
    expect(viewer.inspector.get_by_role("img", name=re.compile("^Values"))).to_have_count(2)
    assert (viewer.state("store.view.value.stage"), viewer.selected) == (2, ["sin_default"])


def test_only_stages_that_were_compared_read_as_fine(open_page):
    doc = edited(aten.sin.default)
    expect(open_page(doc).findings).to_contain_text("The numbers were not checked")
    doc.run(X)
    expect(open_page(doc).findings).to_contain_text(re.compile("Numbers agree(?!,)"))
    expect(open_page(fxviz.compare(doc[1], doc[2])).findings).not_to_contain_text("agree")
    doc.run(X, baseline="edit")
    expect(open_page(doc).findings).to_contain_text("Numbers agree, with 2 stages not run")
    doc.run(X, baseline="later")
    expect(open_page(doc).findings).to_contain_text("No stages compared")

    (doc := edited(aten.linalg_inv.default)).run(X)
    viewer = open_page(doc, "#tolerance=1e9")
    expect(viewer.findings.get_by_role("img", name="error").first).to_be_visible()
    expect(viewer.findings).not_to_contain_text("agree")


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
    expect(viewer.findings).to_contain_text(doc.findings[0].title)
    expect(viewer.host.get_by_label("Colour", exact=True)).to_have_value("max_abs_error")


@pytest.mark.parametrize(("as_run", "typed"), [(10, 0.5), (0.5, 10)])
def test_a_typed_tolerance_gives_pythons_verdict_and_outlasts_a_reload(open_page, as_run, typed):
    doc = edited(aten.cos.default)
    agrees = doc.run(X, tolerance=typed).ok
    assert doc.run(X, tolerance=as_run).ok != agrees
    viewer = open_page(doc, "#stage=edit&color=max_abs_error")
    box = viewer.findings.get_by_label("Tolerance")
    box.press_sequentially(str(typed))
    for _ in range(2):
        expect(box).to_have_value(str(typed))
        expect(viewer.findings.get_by_role("img", name="error")).to_have_count(int(not agrees))
        assert ("Numbers agree" in viewer.findings.inner_text()) == agrees
        red, _, blue = viewer.fill_of("neg_default")
        assert (blue > red) == agrees
        viewer.page.reload()
        viewer.ready()


def test_a_bad_tolerance_is_refused(open_page):
    (doc := edited(aten.cos.default)).run(X)
    viewer = open_page(doc)
    box, alert = viewer.host.get_by_label("Tolerance of"), viewer.host.get_by_role("alert")
    for text in ("-1", "abc", "NaN"):
        box.fill("0")
        expect(alert).to_have_count(0)
        box.fill(text)
        expect(alert).to_have_text("Enter a number that is 0 or more.")
        assert viewer.state("store.view.value.tolerance") == 0


def test_the_summary_plots_decibels_in_node_order(open_page):
    doc = fxviz.load(torch.export.export(*models.small()))
    ids = [node.id for node in doc[0].nodes if node.op == "call_function"][:4]
    values = dict(zip(ids, (30, math.inf, -math.inf, 12), strict=True))
    doc.add_overlay("mine", dict(reversed(values.items())), unit="dB")
    viewer = open_page(doc)
    viewer.open_tables("Along the model")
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
