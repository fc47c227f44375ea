"""A view is a thing that you can send: as a link, or as a picture."""

import random
import re
from xml.etree import ElementTree

import pytest
import traced
from playwright.sync_api import expect

import fxviz

SMALL = {"viewport": {"width": 1100, "height": 620}}
STACK = "0 – 3"

# Every pixel of each pane, and the state of the controls round them.
PICTURE = """({ internals: { surfaces }, shadowRoot: root }) => {
  for (const surface of surfaces) (surface.hover.value = undefined), surface.draw();
  const all = (selector, read) => [...root.querySelectorAll(selector)].map(read);
  const hash = (canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Int32Array(data.buffer).reduce((sum, pixel) => (Math.imul(sum, 31) + pixel) | 0, 0);
  };
  return {
    pixels: all("canvas.picture", hash),
    fields: all("select, [role=searchbox], .focus input", (field) => field.value),
    texts: all("output, .legend, .crumbs, [role=tab][aria-selected=true]", (e) => e.textContent),
  };
}"""


@pytest.fixture(scope="module")
def passes():
    return traced.passes()


def picture(viewer):
    viewer.page.mouse.move(0, 0)
    # The count of ops comes a frame after the picture, and may make the bottom bar taller.
    expect(viewer.host.locator("footer")).to_contain_text("drawn")
    viewer.ready()
    viewer.ready()
    return viewer.host.evaluate(PICTURE)


def assert_survives_a_reload(viewer, story=""):
    before = picture(viewer)
    viewer.page.reload()
    viewer.ready()
    assert picture(viewer) == before, (story, viewer.page.url)


KEYS = [*"[]uecr-+0ado,.pns1234", "Enter", "Backspace", "Escape", "Shift+ArrowDown"]
KEYS += ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "s", "Shift+ArrowLeft"]


def act(viewer, choose):
    """Does one thing at random, and says what."""
    kind = choose.choice(["key"] * 5 + ["click"] * 4 + ["search", "drag", "control"])
    mouse, what = viewer.page.mouse, None
    canvases = viewer.host.locator("canvas.picture")
    pane = choose.randrange(canvases.count())
    box = canvases.nth(pane).bounding_box()
    if kind == "key":
        viewer.press(what := choose.choice(KEYS))
    elif kind == "search":
        viewer.find(what := choose.choice(["relu", "op:add", "is:removed", "module:head", "no:"]))
    elif kind == "drag":
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        mouse.move(x, y)
        mouse.down()
        mouse.move(x + choose.randint(-90, 90), y + choose.randint(-200, 200), steps=2)
        mouse.up()
    elif kind == "control":
        label = choose.choice(["Group", "Colour", "Baseline", "Left stage", "Only changes"])
        for button in viewer.host.get_by_role("button", name=label).all():
            button.click()
        for select in viewer.host.get_by_label(label, exact=True).all():
            select.select_option(index=choose.randrange(select.locator("option").count()))
        what = label
    elif targets := viewer.targets(side=pane < canvases.count() - 1):
        target = choose.choice(targets)
        x, y = target["x"] + 5, target["y"] + 5
        if 0 < x - box["x"] < box["width"] and 0 < y - box["y"] < box["height"]:
            mouse.click(x, y)
            what = target["kind"], target["name"]
    viewer.ready()
    return kind, what


@pytest.mark.parametrize("seed", range(3))
def test_random_clicks_and_keys_give_the_same_picture_after_a_reload(open_page, passes, seed):
    viewer, choose, story = open_page(passes, **SMALL), random.Random(seed), []
    for _ in range(3):
        story += [act(viewer, choose) for _ in range(7)]
        assert_survives_a_reload(viewer, story)


def test_focus_changes_search_and_camera_each_last_through_a_reload(open_page, passes):
    viewer = open_page(passes, **SMALL)
    viewer.host.get_by_role("button", name="Only changes").click()
    viewer.host.get_by_role("searchbox").fill("tanh")
    viewer.press("+", "Shift+ArrowLeft")
    assert_survives_a_reload(viewer)
    assert "sin" not in viewer.names("op") and viewer.selected == []
    expect(viewer.host.get_by_label("Matches")).to_have_text("1 match")
    viewer.press("r")
    viewer.find("exp")
    viewer.press("o", "d")
    assert_survives_a_reload(viewer)
    expect(viewer.host.get_by_label("Steps")).to_have_value("2")
    viewer.press("r", ",")
    viewer.find("is:removed")
    assert_survives_a_reload(viewer)
    assert viewer.selected == ["clone"]
    expect(viewer.host.get_by_label("Matches")).to_have_text("1 of 1")


def test_a_reload_does_not_turn_or_open_a_stack_to_show_the_selection(open_page, passes):
    viewer = open_page(passes, "#select=relu_2")
    viewer.press("]")
    assert_survives_a_reload(viewer)
    assert viewer.target("frame", STACK)["layer"] == 3
    viewer.press("Backspace")
    assert_survives_a_reload(viewer)
    assert not viewer.target("toggle", STACK)["open"] and viewer.selected == ["relu_2"]


def test_a_link_opens_the_same_groups_on_a_smaller_screen(open_page, passes):
    viewer = open_page(passes, viewport={"width": 1400, "height": 1300})
    viewer.click("op", "neg")
    opened = "store.main.shown.value.picture.height"
    fragment = "#" + viewer.page.url.split("#")[1]
    other = open_page(passes, viewport={"width": 900, "height": 400})
    assert other.state(opened) != viewer.state(opened)
    other.page.evaluate("(fragment) => (location.hash = fragment)", fragment)
    assert "neg" in other.names("op") and other.state(opened) == viewer.state(opened)


def test_a_link_to_a_missing_stage_or_node_opens_the_default_view_and_says_so(open_page, passes):
    viewer = open_page(passes, "#stage=original&group=none&select=gone")
    alert = viewer.host.get_by_role("alert")
    expect(alert).to_contain_text("“original” has no node “gone”, so this is the default view")
    shown = picture(viewer)
    viewer.page.evaluate("location.hash = ''")
    expect(alert).to_have_count(0)
    assert picture(viewer) == shown
    for key in ("stage", "split", "baseline", "focus", "split=original&left"):
        name = f"<b>{key[:6]}".replace("=", "")
        viewer.page.evaluate("(text) => (location.hash = text)", f"expand=all&{key}={name}")
        expect(alert).to_contain_text(f"“{name}”")
        assert picture(viewer) == shown
    viewer.page.evaluate("location.hash = 'camera=1,NaN,0&steps=-1&tab=x&inspector=wide'")
    expect(alert).to_have_count(0)
    assert picture(viewer) == shown


def save(viewer, kind, folder):
    viewer.host.get_by_role("button", name="Menu").click()
    with viewer.page.expect_download() as download:
        viewer.host.get_by_role("button", name=f"Save as {kind.upper()}").click()
    download.value.save_as(path := folder / f"saved.{kind}")
    return path


def test_saved_files_have_both_panes_the_highlights_and_the_legend(open_page, passes, tmp_path):
    viewer = open_page(passes, "#stage=swapped&split=original&select=mul&light=ancestors")
    viewer.host.get_by_role("searchbox").fill("exp")
    viewer.ready()
    svg = ElementTree.parse(save(viewer, "svg", tmp_path)).getroot()
    texts = [text for text in svg if text.tag.endswith("text")]
    words = [text.text for text in texts]
    assert {"original", "swapped", "clone", "cos", "tanh", "Matches of exp"} <= set(words)
    legend = viewer.legend.get_by_role("button").all_text_contents()
    assert legend and set(legend) <= set(words)
    left, right = (
        float(text.get("x")) for text in texts if text.text == "mul" and text.get("font-weight")
    )
    assert left < float(svg.get("width")) / 2 < right
    assert [text.get("opacity") for text in texts if text.text == "neg"] == ["0.22"] * 2
    box = viewer.target("op", "exp")
    halo = "#{:02x}{:02x}{:02x}".format(*viewer.pixel(box["x"] - 2, box["y"] + 12))
    assert sum(shape.get("fill") == halo for shape in svg) == 2  # The match, and its legend.

    # The PNG is the same sheet at twice the size.
    places = [[2 * float(s.get(k)) + 4 for k in "xy"] for s in svg if s.get("fill") == halo]
    width, colours = viewer.page.evaluate(
        """async ([bytes, places]) => {
          const image = await createImageBitmap(new Blob([new Uint8Array(bytes)]));
          const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
          context.drawImage(image, 0, 0);
          const at = ([x, y]) => [...context.getImageData(x, y + 12, 1, 1).data.slice(0, 3)];
          return [image.width, places.map(at)];
        }""",
        [list(save(viewer, "png", tmp_path).read_bytes()), places],
    )
    assert width == 2 * int(svg.get("width")) and colours == [list(bytes.fromhex(halo[1:]))] * 2

    # Python draws the same from the view that a live viewer has reported.
    view = fxviz.show(passes, stage="swapped")
    view.selected, view._fragment = ["mul"], viewer.state("store.fragment")
    view.save(tmp_path / "python.svg")
    assert (tmp_path / "python.svg").read_text() == (tmp_path / "saved.svg").read_text()

    viewer.press("+")
    assert picture(open_page(save(viewer, "html", tmp_path))) == picture(viewer)
    assert re.search(r"search=exp.*camera=", viewer.page.url)
