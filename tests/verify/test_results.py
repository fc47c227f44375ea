"""A verdict on results and inputs that are not one plain float tensor."""

import copy

import pytest
import torch
from models import Calls
from torch import fx, nn
from torch.export import export
from torch.fx.experimental.proxy_tensor import make_fx

import fxviz
from fxviz import FxvizError
from fxviz.verify.distance import sqnr_db

CAPTURES = {
    "export": lambda f, x: export(Calls(f), (x,)),
    "module": lambda f, x: export(Calls(f), (x,)).module(),
    "symbolic": lambda f, x: fx.symbolic_trace(Calls(f)),
    "make_fx": lambda f, x: make_fx(f)(x),
    "run": lambda f, x: fxviz.load(Calls(f), (x,), capture="run")[0],
}


def verdict_of(first, second, x, capture="export"):
    return fxviz.compare(*(CAPTURES[capture](f, x) for f in (first, second))).run(x)


@pytest.mark.parametrize("start", [2**53, 2**62, -(2**63)])
def test_long_integers_are_compared_exactly(start):
    verdict = verdict_of(lambda x: x + 4, lambda x: x + 5, torch.tensor([start]))
    assert (verdict.ok, verdict.max_abs_error, verdict.node.id) == (False, 1, "add")


def test_integers_at_the_two_ends_of_their_range_are_far_apart():
    verdict = verdict_of(lambda x: x + 0, lambda x: x + 1, torch.tensor([2**63 - 1]))
    assert verdict.max_abs_error == 2.0**64


def test_a_long_python_integer_is_compared_exactly():
    pair = (lambda x: (x.sin(), 2**60), lambda x: (x.sin(), 2**60 + 1))
    assert verdict_of(*pair, torch.ones(1), "symbolic").max_abs_error == 1


def test_conjugated_values_are_compared():
    x = torch.tensor([1 + 2j])
    assert verdict_of(lambda x: x.conj(), lambda x: x.conj_physical(), x).ok
    assert verdict_of(lambda x: x.conj(), lambda x: x.clone(), x).max_abs_error == 4
    assert verdict_of(lambda x: x.conj().imag, lambda x: x.imag, x).max_abs_error == 4


@pytest.mark.parametrize("capture", CAPTURES)
def test_results_under_other_keys_are_not_ok(capture):
    def first(x):
        return x.exp(), {"a": x.sin(), "b": [x.cos()], "none": None}

    def swapped(x):
        return x.exp(), {"b": x.sin(), "a": [x.cos()], "none": None}

    x = torch.ones(2)
    verdict = verdict_of(first, swapped, x, capture)
    assert not verdict.ok and verdict.node.op == "output"
    assert "keys none, ['b'], ['a'], and the reference's have none, ['a'], ['b']" in str(verdict)
    for other in CAPTURES.values():
        assert fxviz.compare(CAPTURES[capture](first, x), other(first, x)).run(x).ok


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_key_on_another_result_is_not_ok(capture):
    pair = (lambda x: ({"a": x.sin()}, x.cos()), lambda x: (x.sin(), {"a": x.cos()}))
    verdict = verdict_of(*pair, torch.ones(2), capture)
    assert not verdict.ok and "keys none, ['a'], and the reference's have ['a'], none" in str(
        verdict
    )


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_dict_against_a_tuple_is_compared_by_place_and_says_so(capture):
    def keyed(x):
        return {"a": x.sin(), "b": x.cos()}

    x = torch.ones(2)
    verdict = verdict_of(keyed, lambda x: (x.sin(), x.cos()), x, capture)
    assert verdict.ok and "keys were not compared" in verdict.unchecked[0]
    assert not verdict_of(keyed, lambda x: (x.cos(), x.sin()), x, capture).ok


@pytest.mark.parametrize("size", [2, 3])
def test_a_complex_value_has_no_signal_in_common_with_a_real_one(size):
    assert sqnr_db(torch.ones(size) * (1 + 1j), torch.ones(size)) == -torch.inf


@pytest.mark.parametrize("capture", ["export", "module", "make_fx", "run"])
def test_the_items_of_an_input_are_taken_by_key(capture):
    def model(x):
        return x["a"] - x["b"]

    a, b = torch.tensor([5.0]), torch.tensor([1.0])
    stages = [CAPTURES[capture](model, x) for x in ({"a": a, "b": b}, {"b": b, "a": a})]
    doc = fxviz.compare(*stages)
    assert doc.run({"b": b, "a": a}).ok
    assert [graph["sub"].values["max"] for graph in doc] == [4, 4]
    with pytest.raises(FxvizError, match=r"keys \['a'\], \['b'\], and those given have \['a'\], "):
        doc.run({"a": a, "c": b})


def test_a_dict_in_second_place_is_not_taken_for_keywords():
    def model(x, others):
        return x + others["a"] - others["b"]

    x, others = torch.ones(1), {"a": torch.tensor([5.0]), "b": torch.tensor([2.0])}
    doc = fxviz.load(make_fx(model)(x, others))
    doc.run(x, dict(reversed(others.items())))
    assert doc[0]["sub"].values["max"] == 4


@pytest.mark.parametrize(
    ("result", "text"), [(lambda x: x[:0], "is empty"), (lambda x: (-x).log(), "is all NaN")]
)
def test_a_result_that_shows_nothing_is_unchecked_and_not_ok(result, text):
    verdict = verdict_of(result, lambda x: result(x * 2), torch.ones(2))
    assert not verdict.ok and verdict.stage is None and text in verdict.unchecked[0]


def branches(factor):
    return lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: (x * factor).cos(), (x,))


def test_a_branch_that_no_input_took_is_listed_and_one_that_was_taken_is_blamed():
    x = torch.ones(2)
    doc = fxviz.compare(*(export(Calls(branches(factor)), (x,)) for factor in (2, 3)))
    verdict = doc.run(x)
    assert verdict.ok and [text.split("took the branch ")[1] for text in verdict.unchecked] == [
        "'cond/false_graph_0'."
    ]
    verdict = doc.run(batches=[x, -x])
    assert (verdict.node.name, verdict.unchecked) == ("mul", [])


def test_a_wrong_write_in_place_is_blamed_on_the_op_that_was_edited():
    x = torch.randn(4, 3)
    gm = export(nn.BatchNorm1d(3), (x,)).module()
    with fxviz.record(gm) as rec:
        next(node for node in gm.graph.nodes if node.name == "batch_norm").update_arg(6, 0.5)
    assert rec.document.run(x).node.id == "batch_norm"


def test_the_report_names_the_users_module_and_says_each_thing_once():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.GELU()), torch.full((2,), 2.0)
    other = copy.deepcopy(model)
    other[1] = nn.ReLU()
    doc = fxviz.compare(model, other, example_inputs=(x,))
    assert str(doc.run(x, tolerance=0)).splitlines()[0].endswith("in the module '1'.")
    with torch.no_grad():
        other[0].weight.mul_(2)
    verdict = doc.run(x)
    assert str(verdict).count("changed in place") == 1 == len(verdict.unchecked)
    assert verdict._repr_html_().count("changed in place") == 1


def test_one_stage_is_not_said_to_have_others():
    doc = fxviz.load(fx.symbolic_trace(lambda x: x.sin()))
    doc.run(torch.ones(1))
    assert doc[0].ruling.text == "It was run alone."


def test_several_compiles_ask_for_one_to_be_picked():
    torch.compiler.reset()
    with fxviz.record() as rec:
        torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(1))
        torch.compile(lambda x: x.cos(), backend="eager")(torch.ones(1))
    with pytest.raises(FxvizError, match=r"several graphs to run\. Pass method="):
        rec.document.run(torch.ones(1))
