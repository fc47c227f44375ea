"""The two panes of a split view."""

import pytest
import traced
from playwright.sync_api import expect

import fxviz

CAMERAS = "[store.main.camera.value, store.side.camera.value]"


def test_a_removed_op_can_be_selected_on_the_left(open_page):
    viewer = open_page(traced.passes(), "#stage=pruned&split=original")
    viewer.click("op", "clone", side=True)
    expect(viewer.inspector).to_contain_text("It is in original, and has no counterpart in pruned")
    viewer.page.reload()
    expect(viewer.inspector).to_contain_text("clone · call_method")
    viewer.inspector.get_by_role("link", name="sin", exact=True).click()
    viewer.ready()
    assert viewer.selected == ["sin"]
    viewer.page.keyboard.press("Escape")
    viewer.find("is:removed")
    expect(viewer.inspector).to_contain_text("clone · call_method")
    expect(viewer.host.get_by_label("Right stage")).to_have_value("1")


def test_a_split_keeps_the_chosen_baseline(open_page):
    viewer = open_page(traced.passes(), "#stage=swapped&split=pruned&baseline=original")
    expect(viewer.legend).to_contain_text("Removed 1")
    viewer.choose("Baseline", "pruned")
    expect(viewer.legend).not_to_contain_text("Removed")
    viewer.choose("Baseline", "original")
    expect(viewer.legend).to_contain_text("Removed 1")
    expect(viewer.host.get_by_label("Left stage")).to_have_value("0")
    viewer.host.get_by_role("button", name="Only changes").click()
    assert {"clone", "cos"} <= set(viewer.names("op", side=True))
    assert "neg" not in viewer.names("op", side=True)


def test_both_panes_open_alike_and_keep_the_selection_level(open_page):
    viewer = open_page(traced.passes(), "#stage=swapped&split=original&depth=0")

    def assert_level(kind, name):
        right, left = (viewer.target(kind, name, side) for side in (False, True))
        assert (left["y"], left["height"]) == pytest.approx((right["y"], right["height"]))

    viewer.click("toggle", "head", side=True)
    assert_level("frame", "head")
    viewer.find("relu_2")
    assert_level("op", "relu_2")
    viewer.press("0")
    assert len({camera["scale"] for camera in viewer.state(CAMERAS)}) == 1


def test_panes_of_very_different_lengths_stay_in_step(open_page):
    names = [f"op{i}" for i in range(20)]
    module = traced.chain(*(step for name in names for step in (name, "clone", "detach")))
    with fxviz.record(module) as rec:
        for node in list(module.graph.nodes):
            if node.target in ("clone", "detach"):
                traced.remove(module.graph, node)
    viewer = open_page(
        rec.document, "#split=original&group=none", viewport={"width": 1200, "height": 560}
    )
    start = viewer.state(CAMERAS)
    viewer.page.mouse.move(600, 300)
    for distance in (250, 250):
        viewer.page.mouse.wheel(0, distance)
        right = viewer.names("op")
        assert right[len(right) // 2] in viewer.names("op", side=True)
    viewer.page.mouse.wheel(0, -500)
    viewer.ready()
    for now, then in zip(viewer.state(CAMERAS), start, strict=True):
        assert now == pytest.approx(then)
    for distance in (9000, -9000, 400):
        viewer.page.mouse.wheel(0, distance)
        assert set(viewer.names("op")) & set(viewer.names("op", side=True))
    viewer.press(*"-" * 9)
    assert len({camera["scale"] for camera in viewer.state(CAMERAS)}) == 1
