"""What a viewer must show of each sample in `samples/0.1`, in the order of the notebook's cells."""

from playwright.sync_api import expect


def passes(viewer):
    # It opens on the node to blame with no click, though the file has no findings.
    expect(viewer.findings.get_by_role("listitem").first).to_contain_text("addcmul")
    assert viewer.selected == ["addcmul_default"]
    expect(viewer.inspector).to_contain_text("Against the reference")


def lowering(viewer):
    outline = viewer.host.get_by_role("navigation", name="Passes")
    expect(outline).to_contain_text("77 passes, 68 changed nothing")
    expect(viewer.legend).to_contain_text("Fallback 3")
    expect(viewer.inspector).to_contain_text("softplus")
    viewer.find("op:log1p")
    expect(viewer.inspector).to_contain_text("XNNPACK has no rule for this operator.")


def compiles(viewer):
    navigator = viewer.host.get_by_role("navigation", name="Compiles")
    expect(navigator).to_contain_text("Data-dependent branching")
    navigator.get_by_role("button", name="2/1").click()
    expect(navigator).to_contain_text("'hard'")
    navigator.get_by_role("link", name="Difference from 2/0").click()
    assert "tanh" in str(viewer.targets("op"))
    assert "softmax" in str(viewer.targets("op", side=True))


def spikes(viewer):
    viewer.click("op", "lif")
    expect(viewer.inspector).to_contain_text("125")
    expect(viewer.inspector.get_by_role("img", name="spikes")).to_be_visible()


CHECKS = {check.__name__: check for check in (passes, lowering, compiles, spikes)}
