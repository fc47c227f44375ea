"""The sections on modules and memory, and their links with the picture."""

import re

import models
import torch
from playwright.sync_api import expect

import fxviz


def test_modules_are_sorted_and_linked_both_ways(open_page):
    model = torch.nn.Sequential(
        torch.nn.Linear(4, 50), torch.nn.Linear(50, 50), torch.nn.Linear(50, 50)
    )
    model[2].weight = model[1].weight
    model[0].add_module("spare", torch.nn.Linear(10, 10, bias=False))
    doc = fxviz.load(model, (torch.ones(3, 4),), capture="run")
    viewer = open_page(doc)
    total = sum(each.numel() for each in model.parameters())
    expect(viewer.inspector).to_contain_text(f"{total / 1000:.3g} k parameters")
    viewer.open_tables("Modules")
    table = viewer.inspector.get_by_role("table", name="Modules")
    table.get_by_role("button", name="Params").click()
    expect(table.get_by_role("link")).to_have_text(["1", "2", "0"])
    viewer.inspector.get_by_title("0: 350").click()
    viewer.ready()
    assert doc[0][viewer.selected[0]].module == "0"
    viewer.click("op", "linear_2")
    expect(table.locator("[aria-current=true]").get_by_role("link")).to_have_text("2")


def test_the_peak_and_the_plan_lead_to_their_ops(open_page, lower):
    doc = fxviz.load(lower(torch.export.export(*models.small())).to_executorch())
    memory, viewer = doc[0].memory(), open_page(doc)
    expect(viewer.inspector).to_contain_text(f"{memory.peak_bytes} B at the peak")
    viewer.open_tables("Memory", "Memory plan")
    viewer.inspector.get_by_role("link", name=memory.node.id, exact=True).first.click()
    viewer.ready()
    assert viewer.selected == [memory.node.id]
    slot = viewer.inspector.locator("rect", has_text=re.compile("^aten_cumsum_default:"))
    slot.click()
    expect(slot).to_have_attribute("aria-current", "true")
    assert viewer.selected == ["aten_cumsum_default"]


def test_a_page_with_no_table_of_modules_still_totals_its_weights(open_page, monkeypatch):
    monkeypatch.setattr("fxviz.format.encode._add_costs", lambda *_: 0)
    model = torch.nn.Sequential(
        torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)
    )
    model[2].weight = model[0].weight
    viewer = open_page(fxviz.load(model, (torch.ones(3, 4),), capture="export"))
    viewer.open_tables("Modules")
    parameters = sum(each.numel() for each in model.parameters())
    size = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))
    cells = viewer.inspector.get_by_role("table", name="Modules").get_by_role("cell")
    expect(cells).to_contain_text(["all", str(parameters), f"{size} B"])


def test_a_stack_counts_the_parameters_of_layers_with_different_parents(tmp_path):
    model, inputs = models.resnet((1, 1, 1, 1))
    fxviz.show(model, inputs, depth=1).save(path := tmp_path / "stack.svg")
    total = sum(each.numel() for each in model.resnet.encoder.stages[1:].parameters())
    assert re.search(rf"3 × \d+ ops · {total / 1000:.3g} k params", path.read_text())
