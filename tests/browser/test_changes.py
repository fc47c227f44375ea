"""How the page words a change, and how it steps from one to the next."""

import re

import pytest
import torch
import traced
from playwright.sync_api import expect
from torch import fx, nn

import fxviz

aten = torch.ops.aten


def rewritten(function, pattern, replacement):
    module = fx.symbolic_trace(function)
    with fxviz.record(module) as rec:
        fx.replace_pattern(module, pattern, replacement)
        rec.step("rewritten")
    return rec.document


def with_insertions(*places):
    """A chain of 60 ops, with `tanh` put in after the ops at these places."""
    module = traced.chain(*(f"op{i}" for i in range(60)))
    nodes = list(module.graph.nodes)[1:]
    with fxviz.record(module) as rec:
        for place in places:
            with module.graph.inserting_after(nodes[place]):
                added = module.graph.call_method("tanh", (nodes[place],))
            nodes[place + 1].replace_input_with(nodes[place], added)
        rec.step("inserted")
    return rec.document


def test_a_rewrite_reads_as_the_same_sentence_in_python_and_the_page(open_page):
    doc = rewritten(lambda x, y: (x.sin() - y).exp(), lambda a, b: a - b, lambda a, b: a + -b)
    change = doc.changes[0]
    assert change.sentence(change.by_after["neg"]) == "a - b became a + (-b)"
    viewer = open_page(doc)
    viewer.find("neg")
    expect(viewer.inspector).to_contain_text("a - b became a + (-b)")
    expect(viewer.inspector).to_contain_text("seen as the pass ran")
    expect(viewer.inspector).not_to_contain_text(re.compile("hook|from_node"))


def test_a_respelled_op_is_not_highlighted_and_its_history_has_the_new_spelling(open_page):
    before = fx.symbolic_trace(lambda x: aten.view.default(x, [4]))
    after = fx.symbolic_trace(lambda x: aten.view_copy.default(x, [4]))
    viewer = open_page(fxviz.compare(before, after))
    viewer.find("op:view_copy")
    expect(viewer.inspector).to_contain_text(re.compile(r"History.*as aten\.view_copy\.default"))
    expect(viewer.legend).not_to_contain_text(re.compile("Replaced|Modified"))


def test_an_old_value_keeps_its_sign_in_sight(open_page):
    module = fx.symbolic_trace(lambda x: x.cumsum(-1))
    with fxviz.record(module) as rec:
        list(module.graph.nodes)[1].update_arg(1, 0)
        rec.step("edited")
    viewer = open_page(rec.document)
    viewer.find("cumsum")
    expect(viewer.inspector.locator("del")).to_have_text("-1")
    expect(viewer.inspector.locator("del")).to_have_css("text-decoration-line", "none")


def test_the_next_change_is_the_next_from_the_selection(open_page):
    viewer = open_page(with_insertions(3, 20, 40), "#depth=9")
    for start, key, expected in (("op10", "n", "tanh_1"), ("op30", "p", "tanh_1")):
        viewer.find(start)
        viewer.press(key)
        assert viewer.selected == [expected]
    viewer.press("Escape", "Escape", "n")
    assert viewer.selected == ["tanh_2"]


@pytest.mark.parametrize("depth", ["", "&depth=9"])
def test_stepping_to_an_added_op_brings_the_other_pane_level(open_page, depth):
    viewer = open_page(with_insertions(50), f"#stage=inserted&split=original{depth}")
    viewer.press("n")
    assert viewer.selected == ["tanh"]
    right, left = (viewer.target("op", "op50", side) for side in (False, True))
    assert left["y"] == pytest.approx(right["y"], abs=right["height"])


def test_the_other_pane_opens_the_layer_in_which_an_op_was_added(open_page):
    module = fx.symbolic_trace(traced.Model())
    relu = next(node for node in module.graph.nodes if node.name == "relu_2")
    (user,) = relu.users
    with fxviz.record(module) as rec, module.graph.inserting_after(relu):
        added = module.graph.call_method("tanh", (relu,))
        added.meta = dict(relu.meta)
        user.replace_input_with(relu, added)
        rec.step("inserted")
    viewer = open_page(rec.document, "#stage=inserted&split=original&depth=0")
    viewer.press("n")
    right, left = (viewer.target("op", "relu_2", side) for side in (False, True))
    assert left["y"] == pytest.approx(right["y"], abs=2 * right["height"])


def test_an_op_is_found_as_code_spells_it_and_a_near_match_says_so(open_page):
    doc = fxviz.load(fx.symbolic_trace(lambda x: aten.add.Tensor(aten.addmm.default(x, x, x), x)))
    viewer = open_page(doc)
    for query, said, ids in (
        ("torch.ops.aten.add.Tensor", "1 match", ["add_tensor"]),
        ("op:torch.ops.aten.add", "1 match", ["add_tensor"]),
        ("op:mm", "0 matches", []),
        ("op:ddm", "1 near match", ["addmm_default"]),
    ):
        viewer.host.get_by_role("searchbox").fill(query)
        expect(viewer.host.get_by_label("Matches")).to_have_text(said)
        assert [node.id for node in doc.graphs[0].search(query)] == ids


class Product(nn.Module):
    def forward(self, x):
        return x @ x


def test_a_count_of_flops_keeps_its_unit(tmp_path):
    doc = fxviz.load(torch.export.export(Product(), (torch.empty(400, 400, device="meta"),)))
    fxviz.show(doc, color="flops").save(tmp_path / "flops.svg")
    texts = re.findall(r">([^<]+)</text>", (tmp_path / "flops.svg").read_text())
    assert texts[texts.index("matmul") + 1] == "128 MFLOP"


def test_a_page_is_titled_with_its_model(open_page, tmp_path):
    program = torch.export.export(nn.Sequential(nn.Linear(40, 30)), (torch.ones(40),))
    assert open_page(fxviz.load(program)).page.title().startswith("Sequential · 1.23 k parameters")
    torch.export.save(torch.export.export(Product(), (torch.eye(2),)), tmp_path / "square.pt2")
    assert re.match(
        "Product|square.pt2", open_page(fxviz.load(tmp_path / "square.pt2")).page.title()
    )
