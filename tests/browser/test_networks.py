"""NIR graphs in the viewer: feedback, sums, nesting and plots."""

import nir
import numpy as np
import torch
from playwright.sync_api import expect

import fxviz


def lif():
    ones = np.ones(4)
    return nir.LIF(tau=np.linspace(0.01, 0.02, 4), r=ones, v_leak=0 * ones, v_threshold=ones)


def network(nodes, edges):
    ends = {"input": nir.Input(np.array([4])), "output": nir.Output(np.array([4]))}
    return nir.NIRGraph(ends | nodes, [tuple(edge.split()) for edge in edges])


def recurrent():
    nodes = {
        "fc": nir.Linear(np.eye(4)),
        "lif": lif(),
        "again": nir.Linear(np.eye(4)),
        "top": lif(),
    }
    edges = ["input fc", "fc lif", "lif again", "again lif", "lif top", "top top", "top output"]
    return network(nodes, edges)


def test_the_forward_path_is_straight_and_the_rest_is_feedback(open_page):
    viewer = open_page(fxviz.load(recurrent()))
    path = [viewer.target("op", name) for name in ("input", "fc", "lif", "top", "output")]
    assert len({round(box["x"] + box["width"] / 2) for box in path}) == 1
    assert [box["y"] for box in path] == sorted(box["y"] for box in path)
    assert path[2]["face"]["right"] == "Σ sum"
    picture = "store.main.shown.value.picture"
    assert viewer.state(f"{picture}.nets.filter((net) => net.back).length") == 1
    assert viewer.state(f"{picture}.boxes.flatMap((box) => box.chips.map((c) => c.kind))") == [
        "loop"
    ]
    assert viewer.fill_of("fc") != viewer.fill_of("lif")


def test_a_nested_graph_opens_in_place(open_page):
    outer = network({"inner": recurrent()}, ["input inner", "inner output"])
    viewer = open_page(fxviz.load(outer), "#depth=0")
    viewer.click("toggle", "inner")
    viewer.find("inner/inner/output")
    viewer.page.keyboard.press("Escape")
    viewer.press("ArrowDown")
    assert viewer.selected == ["output"]


def test_the_inspector_has_the_equation_a_histogram_and_the_recording(open_page):
    doc, spikes = fxviz.load(recurrent(), dt=1e-3), np.arange(200).reshape(1, 50, 4) % 7 == 0
    observed = {"spikes": spikes, "v": np.cumsum(spikes, 1) / 9}
    data = nir.NIRNodeData({name: nir.TimeGriddedData(x, 1e-3) for name, x in observed.items()})
    doc.add_recording(nir.NIRGraphData({"lif": data}))
    viewer = open_page(doc)
    viewer.click("op", "lif")
    expect(viewer.inspector).to_contain_text("Equation")
    expect(viewer.inspector).to_contain_text("firing_rate")
    expect(viewer.inspector.get_by_role("img")).to_have_count(3)


def test_lists_follow_the_flow_and_the_inspector_has_no_checksum(open_page):
    names = ["9", "10", "2", "1"]
    edges = [f"{a} {b}" for a, b in zip(["input", *names], [*names, "output"], strict=True)]
    doc = fxviz.load(network({name: lif() for name in names}, edges))
    graph = doc.graphs[0]
    assert [node.id for node in graph.search("op:LIF")] == names
    assert [node.id for node in graph.nodes[:4]] == sorted(names)
    viewer = open_page(doc)
    viewer.find("op:LIF")
    assert viewer.selected == names[:1]
    assert viewer.state("store.found.value.nodes") == [graph.positions[name] for name in names]
    expect(viewer.inspector).to_contain_text("Equation")
    assert "crc" in graph["9"].meta["tau"]
    expect(viewer.inspector).not_to_contain_text("crc")


def test_a_lost_setting_is_in_view_when_its_node_is_selected(open_page):
    pool = nir.SumPool2d(*(np.array([n, n]) for n in (2, 2, 0)))
    viewer = open_page(fxviz.compare(torch.nn.AvgPool2d(2), pool))
    viewer.find("sumpool2d")
    row = viewer.inspector.get_by_role("row", name="≠ kind average pooling sum pooling")
    expect(row).to_be_in_viewport(ratio=1)
