"""The navigator of a trace."""

import re

import pytest
import torch
from playwright.sync_api import expect

import fxviz
from fxviz.model.outline import Section


def broken(x):
    y = x.relu()
    torch._dynamo.graph_break()
    return y.sin()


@pytest.fixture
def trace():
    torch.compiler.reset()
    compiled = torch.compile(broken, backend="aot_eager")
    with fxviz.record() as rec:
        compiled(torch.randn(3))
        compiled(torch.randn(3, dtype=torch.float64))
    return rec.document


def test_the_list_says_what_changed_and_a_finding_leads_to_its_compile(open_page):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.sin(), backend="eager", dynamic=False)
    with fxviz.record() as rec:
        compiled(torch.ones(4))
        compiled(torch.ones(8))
    viewer = open_page(rec.document)
    second = viewer.host.get_by_role("navigation", name="Compiles").get_by_role("button").last
    expect(second).to_contain_text("4 → 8")
    viewer.findings.get_by_role("button").first.click()
    expect(second).to_have_attribute("aria-current", "true")


def test_it_leads_to_each_compile_with_its_reasons_and_stages(open_page, trace):
    viewer = open_page(trace)
    navigator = viewer.host.get_by_role("navigation", name="Compiles")
    expect(navigator).to_contain_text(re.compile(r"graph break.*test_navigator\.py:\d+", re.DOTALL))
    assert "y" in viewer.names("op")
    viewer.host.get_by_label("Filter compiles").fill("recompile resume")
    navigator.get_by_role("button", name="1/1").click()
    expect(navigator).to_contain_text("dtype mismatch")
    assert viewer.target("op", "sin")["labels"] == ["f64 3"]
    stages = viewer.host.get_by_role("navigation", name="Stages").get_by_role("button")
    expect(stages.first).to_have_text("dynamo_output_graph")
    stages.get_by_text("aot_inference_graph").click()
    viewer.click("op", "sin")
    expect(viewer.inspector).to_contain_text("aten.sin.default")


def test_a_trace_does_not_open_at_an_abandoned_attempt(trace):
    first = trace.graphs[0]
    trace.outline.append(Section(first.path, "", abandoned=True))
    assert fxviz.show(trace).graph == next(g.name for g in trace.graphs if g.path != first.path)


def test_it_stays_small_with_thousands_of_compiles(open_page, trace):
    trace.outline += [Section((f"rank {i % 2}", f"{i}/0"), f"function_{i}") for i in range(2, 5000)]
    viewer = open_page(trace)
    rows = viewer.host.get_by_role("navigation", name="Compiles").get_by_role("button")
    expect(rows.first).to_be_visible()
    assert rows.count() < 30
    viewer.choose("Rank", "rank 1")
    viewer.host.get_by_label("Filter compiles").fill("function_499")
    expect(rows).to_have_count(6)
    rows.last.click()
    expect(viewer.host).to_contain_text("no graph")


def test_a_backward_graph_says_what_work_each_section_does(open_page):
    torch.compiler.reset()
    widths = range(2, 24)
    layers = [torch.nn.Linear(width, width + 1) for width in widths]

    def model(x):  # It calls no module, so that its ops are cut into sections.
        for layer in layers:
            x = torch.nn.functional.linear(x, layer.weight, layer.bias)
        return x

    with fxviz.record() as rec:
        torch.compile(model, backend="aot_eager")(torch.randn(3, 2)).sum().backward()
    viewer = open_page(fxviz.show(rec.document, stage="0/0 aot_backward_graph", depth=0))
    expect(viewer.legend).to_contain_text(f"Matrix product {2 * len(widths) - 1}")
    captions = [t["face"]["caption"] for t in viewer.targets("toggle")]
    assert sum(int(re.match(r"mm ×(\d+) · ", c)[1]) for c in captions) == 2 * len(widths) - 1


def switched(x, mode):
    if mode == "a":
        x = x.exp()
    if x.shape[0] == 6:
        x = x.abs()
    return x.neg()


@pytest.fixture
def reasons():
    torch.compiler.reset()
    compiled = torch.compile(switched, backend="eager", dynamic=True)
    with fxviz.record() as rec:
        compiled(torch.ones(6), "a")
        compiled(torch.ones(6), "b")
        torch.compile(lambda x: 3, backend="eager")(torch.ones(6))
    return rec.document


def test_a_recompile_leads_to_the_difference_and_a_size_to_its_node(open_page, reasons):
    viewer = open_page(reasons)
    navigator = viewer.host.get_by_role("navigation", name="Compiles")
    navigator.get_by_role("button", name="0/1").click()
    expect(navigator).to_contain_text("mode: 'a' → 'b'")
    navigator.get_by_role("link", name="Difference from 0/0").click()
    expect(viewer.inspector).to_contain_text("removed exp")
    assert len(viewer.names("op", side=True)) == len(viewer.names("op")) + 1
    viewer.click("op", "neg")
    assert viewer.state("store.side.shown.value.nodes.length") == 1
    navigator.get_by_role("button", name="0/0").click()
    navigator.get_by_role("link", name="Show l_x_").click()
    expect(viewer.inspector).to_contain_text("Specialised to 6")
    assert viewer.state("store.view.value.split") is None


def test_a_compile_with_no_graph_shows_its_reason_in_place_of_the_picture(open_page, reasons):
    viewer = open_page(reasons)
    navigator = viewer.host.get_by_role("navigation", name="Compiles")
    navigator.get_by_role("button", name="1/0").click()
    expect(viewer.host.get_by_label("Compile with no graph")).to_contain_text("no operation")
    expect(viewer.canvas).to_be_hidden()
    navigator.get_by_role("button", name="0/0").click()
    expect(viewer.canvas).to_be_visible()
    assert "neg" in viewer.names("op")
