"""The site builds with warnings as errors, which runs every example, and it reads offline."""

import html
import re
import subprocess
import sys
from pathlib import Path

import pytest
from driving import Viewer
from playwright.sync_api import expect

ROOT = Path(__file__).parent.parent
EXAMPLES = [sys.executable, ROOT / "docs" / "tools" / "examples.py"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, lower):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", folder], cwd=ROOT, check=True)
    return folder


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_context(offline=True, viewport={"width": 1500, "height": 1000}) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: asked.url.startswith("http") and faults.append(asked.url))
        yield page
    assert faults == []


def test_a_recipe_has_its_output_and_a_viewer_in_which_a_node_can_be_selected(site, page):
    page.goto((site / "index.html").as_uri())
    page.get_by_role("article").get_by_role("link", name="Check my pass").click()
    expect(page.locator(".output").first).to_contain_text("mul, add -> addcmul")
    frame = page.locator("iframe.viewer")
    frame.scroll_into_view_if_needed()
    viewer = Viewer(frame.element_handle().content_frame())
    box, corner = viewer.target("op", "sigmoid"), frame.bounding_box()
    page.mouse.click(corner["x"] + box["x"] + 20, corner["y"] + box["y"] + 12)
    expect(viewer.inspector).to_contain_text("aten.sigmoid.default")


def test_search_finds_the_reference_that_is_made_from_docstrings(site, page):
    page.goto((site / "index.html").as_uri())
    page.get_by_role("textbox", name="Search").press_sequentially("tokenizer's output", delay=30)
    expect(page.locator(".md-search-result a[href*='reference.html']").first).to_be_attached()


def test_the_reference_has_the_methods_that_the_api_lists_and_no_internal_member(site):
    reference = (site / "reference.html").read_text("utf-8")
    shown = set(re.findall(r'<h\d id="fxviz\.(?:\w+\.)*([a-z]\w*)"', reference))
    api, plugins = ((ROOT / "docs" / name).read_text("utf-8") for name in ("api.md", "plugins.md"))
    assert set(re.findall(r"`(?:\w+\.)?(\w+)\(", api)) <= shown
    assert shown <= set(re.findall(r"`(?:\w+\.)?(\w+)[`(]", api + plugins))


def test_every_recipe_has_a_viewer(site):
    for recipe in [*site.glob("recipes/*.html"), site / "plugins.html"]:
        assert 'class="viewer"' in recipe.read_text("utf-8"), recipe.name


# A part of each recipe's answer.
ANSWERS = {
    "check-a-build": "flip",
    "check-a-pass": "addcmul",
    "fallback": "softplus",
    "look": "No problem was found",
    "nir": "LIF|reset",
    "pattern": "1e-06",
    "quantisation": "clip",
    "recompile": "from 4 to 6|'soft' to 'hard'",
    "regression": "softplus",
    "size": "embed.weight is stored twice",
}


def test_each_recipes_page_leads_with_the_finding_that_python_gives(site, page):
    assert {path.stem for path in site.glob("recipes/*.html")} == ANSWERS.keys()
    for name, answer in ANSWERS.items():
        recipe = site / "recipes" / f"{name}.html"
        frames = re.findall(r'title="Viewer\. ?([^"]*)" src="([^"]*)"', recipe.read_text("utf-8"))
        title, viewer = map(html.unescape, frames[0])
        page.goto((recipe.parent / viewer).resolve().as_uri())
        findings = Viewer(page).findings
        assert findings.locator(".title").all_text_contents()[:1] == [title] * bool(title), name
        # A sound model's answer stands above the list.
        expect(findings.locator("p, .title").first).to_contain_text(re.compile(answer))


def test_the_pictures_are_drawn_from_the_viewers_of_the_examples(site, tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/tools/picture.py", site, tmp_path], check=True)
    drawn = {path.name for path in tmp_path.glob("*.png")}
    assert drawn | {"lowered.png"} == {path.name for path in ROOT.glob("docs/images/*")}


def test_the_readme_runs_and_a_page_that_does_not_is_named(tmp_path, lower):
    (page := tmp_path / "page.md").write_text("Text.\n\n```python\nprint(model)\n```\n")
    done = subprocess.run([*EXAMPLES, ROOT / "README.md", page], capture_output=True, text=True)
    assert "README.md, block 1, with a viewer" in done.stdout
    assert done.returncode == 1 and done.stdout.count("An example failed") == 1
    assert "page.md:3" in done.stdout and "NameError" in done.stdout
