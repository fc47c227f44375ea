"""A plug-in's file in JupyterLab, which knows nothing of its format."""

from driving import Viewer, jupyter
from example_plugin import install
from playwright.sync_api import expect


def test_a_plugins_file_opens_through_open_with(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(install(tmp_path)))
    size = {"width": 1500, "height": 1000}
    with jupyter(tmp_path) as (url, token), browser.new_page(viewport=size) as page:
        page.goto(f"{url}lab?token={token}")
        page.locator(".jp-DirListing-item").get_by_text("net.json").click(button="right")
        for label in ("Open With", "fxviz"):
            page.locator(".lm-Menu-itemLabel").get_by_text(label, exact=True).click()
        viewer = Viewer(page)
        assert sorted(viewer.names("op")) == ["act", "head", "hidden", "output", "x"]
        viewer.click("op", "act")
        expect(viewer.inspector).to_contain_text("relu")
