"""A new spelling of an op is no change, and a real change among respellings is never quiet."""

import random

import pytest
import torch
from torch import fx, nn

import fxviz

aten = torch.ops.aten
QUIET = {"kept", "wiring"}

# Each has two spellings of one call, and calls that compute something else. `c` lifts a constant.
CALLS = [
    (
        lambda x, y, c: (aten.permute.default, x, [1, 0]),
        lambda x, y, c: (aten.permute_copy.default, x, [1, 0]),
        [lambda x, y, c: (aten.permute_copy.default, x, [0, 1])],
    ),
    (
        lambda x, y, c: (aten.view.default, x, [4, 4]),
        lambda x, y, c: (aten.view_copy.default, x, [4, 4]),
        [lambda x, y, c: (aten.view_copy.default, y, [4, 4]), lambda x, y, c: (aten.t.default, x)],
    ),
    (
        lambda x, y, c: (aten.mul.Scalar, x, 0.3),
        lambda x, y, c: (aten.mul.Tensor, x, c(0.3)),
        [
            lambda x, y, c: (aten.mul.Tensor, x, c(0.31)),
            lambda x, y, c: (aten.div.Tensor, x, c(0.3)),
        ],
    ),
    (
        lambda x, y, c: (aten.sub.Tensor, x, 2),
        lambda x, y, c: (aten.sub.Tensor, x, c(2.0)),
        [
            lambda x, y, c: (aten.sub.Tensor, c(2.0), x),
            lambda x, y, c: (aten.sub.Tensor, x, c(-2.0)),
        ],
    ),
    (
        lambda x, y, c: (torch.sub, x, y),
        lambda x, y, c: (aten.sub.Tensor, x, y),
        [lambda x, y, c: (aten.sub.Tensor, y, x)],
    ),
    (
        lambda x, y, c: (aten.sub.Tensor, x, y),
        lambda x, y, c: (aten.sub.Tensor, x, y),
        [lambda x, y, c: (aten.sub.Tensor, y, x)],
    ),
    (
        lambda x, y, c: (aten.clamp.default, x, 0.5),
        lambda x, y, c: (aten.clamp.Tensor, x, c(0.5)),
        [lambda x, y, c: (aten.clamp.Tensor, x, None, c(0.5))],
    ),
    (
        lambda x, y, c: (torch.cumsum, x, 0),
        lambda x, y, c: (aten.cumsum.default, x, 0),
        [lambda x, y, c: (aten.cumsum.default, x, 1)],
    ),
]


def kinds_after(edit, module):
    with fxviz.record(module) as rec:
        edit()
        module.recompile()
        rec.step("edited")
    return rec.document.changes[0]


@pytest.mark.parametrize("in_place", [True, False], ids=["edited", "made anew"])
@pytest.mark.parametrize("seed", range(12))
def test_each_change_that_is_planted_among_respellings_is_highlighted(seed, in_place):
    chance, graph = random.Random(seed), fx.Graph()
    values, calls = [graph.placeholder("x"), graph.placeholder("y")], []
    for _ in range(24):
        call, operands = chance.choice(CALLS), (values[-1], chance.choice(values[:-1]))
        target, *args = call[0](*operands, None)
        calls.append((call, len(values) - 1, values.index(operands[1])))
        values.append(graph.call_function(target, tuple(args)))
    graph.output(values[-1])
    module, planted = fx.GraphModule(nn.Module(), graph), set()

    def constant(number):
        name = f"_lifted_tensor_constant{len(list(module.buffers()))}"
        module.register_buffer(name, torch.tensor(number))
        return graph.get_attr(name)

    def respell():
        wrong = chance.sample(range(24), 4) if seed else []
        for place, ((_, same, others), x, y) in enumerate(calls):
            node, call = values[place + 2], chance.choice(others) if place in wrong else same
            with graph.inserting_before(node):
                target, *args = call(values[x], values[y], constant)
                if in_place or target is node.target:
                    node.target, node.args = target, tuple(args)
                else:
                    values[place + 2] = graph.call_function(target, tuple(args))
                    node.replace_all_uses_with(values[place + 2])
                    graph.erase_node(node)
            planted.update([values[place + 2].name] * (place in wrong))

    inputs = torch.randn(2, 4, 4).unbind()
    expected = module(*inputs)
    change = kinds_after(respell, module)
    assert {id for id, link in change.by_after.items() if link.kind not in QUIET} == planted
    assert {node.id for node in change.after.search("is:changed")} == planted
    if not planted:
        torch.testing.assert_close(module(*inputs), expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda x: aten.max.default(x), lambda x: aten.max.other(x, x)),
        (lambda x: aten.sum.default(x), lambda x: aten.sum.dim_IntList(x, [0])),
        (
            lambda x: aten.div.Tensor(x, x),
            lambda x: aten.div.Tensor_mode(x, x, rounding_mode="floor"),
        ),
        (lambda x: aten.var.default(x), lambda x: aten.var.correction(x, correction=0)),
        (
            lambda x: aten.to.dtype(x, torch.half),
            lambda x: aten._to_copy.default(x, dtype=torch.int8),
        ),
        (lambda x: torch.add(x, x), lambda x: aten.add.Tensor(x, x, alpha=2)),
        (lambda x: aten.relu.default(x), lambda x: aten.relu_.default(x)),
    ],
)
def test_an_overload_that_computes_something_else_is_a_change(old, new):
    change = fxviz.compare(fx.symbolic_trace(old), fx.symbolic_trace(new)).changes[0]
    assert set(change.counts()) - QUIET


def test_a_weight_of_another_dtype_is_modified():
    layer, x = nn.Linear(2, 2, bias=False), torch.ones(2)
    single = torch.export.export(layer, (x,))
    double = torch.export.export(nn.Linear(2, 2, bias=False).double(), (x.double(),))
    assert fxviz.compare(single, double).changes[0].by_after["p_weight"].kind == "modified"


@pytest.mark.slow
def test_lowering_a_llama_adds_nothing_and_replaces_only_what_was_rewritten(tmp_path):
    import lowering

    edge, emitted = lowering.lowered("llama")
    doc = fxviz.compare(lowering.exported("llama"), edge)
    doc.save(tmp_path / "llama.fxviz")
    for each in (doc, fxviz.load(tmp_path / "llama.fxviz")):
        change = each.changes[0]
        counts = change.node_counts()
        assert counts.get("added", 0) <= 5 and "modified" not in counts
        assert len(change.after.search("is:replaced")) == counts["replaced"]
        rewritten = {text.split(" -> ")[0] for text in change.rewrites() if " -> " in text}
        composite = {"transpose", "reshape", "new_ones", "diff", "silu"}
        assert rewritten == {*composite, "scaled_dot_product_attention"}
    assert "kept as aten.view_copy.default" in str(doc.graphs[0]["view_1"].history())
    assert set(fxviz.compare(edge, emitted).changes[0].counts()) == QUIET


def test_a_quantised_weight_keeps_the_name_of_its_module():
    import models

    model, inputs = nn.Sequential(nn.ReLU(), nn.Linear(4, 2)), (torch.randn(1, 4),)
    graph = fxviz.load(models.quantise(torch.export.export(model, inputs).module(), inputs)).graphs[
        0
    ]
    weights = {f"{node.module}.{node.look.label}" for node in graph.search("is:weight")}
    assert weights == set(model.state_dict())
