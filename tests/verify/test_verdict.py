"""`run` says whether a pipeline kept the numbers, and which node lost them."""

import copy
import gc
import math
import random
from collections import Counter

import faults
import models
import pytest
import torch
from torch import fx, nn
from torch.export import export
from torch.fx.experimental.optimization import fuse
from torch.fx.passes.dialect.common.cse_pass import CSEPass

import fxviz
from fxviz import FxvizError

aten = torch.ops.aten


class Remembering(nn.Module):
    """A real model, with a cache that it writes to and a second result."""

    def __init__(self, model, x):
        super().__init__()
        self.model = model.requires_grad_(False)
        self.register_buffer("cache", torch.zeros(3, model(x).shape[-1]))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        y = self.model(x)
        earlier = self.cache.sum(0)
        self.cache.index_copy_(0, torch.arange(1), y.detach().flatten(0, -2)[:1])
        self.calls.add_(1.0)
        return y + earlier, y.tanh()


def outcome(gm, x):
    twin = copy.deepcopy(gm)
    with torch.no_grad():
        return [*twin(x.clone()), *twin.buffers()]


@pytest.mark.slow
def test_planted_faults_are_never_ok_and_are_blamed_on_their_place():
    subjects = []
    for model, (x,) in (models.llama(1), models.bert(1), models.resnet()):
        gm = export(Remembering(model, x), (x,)).module()
        subjects.append((gm, x, outcome(gm, x)))
    chance, tried, missed = random.Random(0), Counter(), []
    while tried.total() < 204:
        plant = faults.PLANTERS[tried.total() % 6]
        original, x, expected = chance.choice(subjects)
        gm = copy.deepcopy(original)
        try:
            with fxviz.record(gm) as rec:
                places = plant(gm.graph, chance)
            gm.recompile()
            pairs = list(zip(outcome(gm, x), expected, strict=True))
        except (IndexError, RuntimeError):  # There is no such place, or the fault is a crash.
            continue
        if all(torch.allclose(a, b, rtol=0, atol=1e-4) for a, b in pairs):
            continue
        tried[plant.__name__] += 1
        verdict = rec.document.run(x)
        assert not verdict.ok and verdict.stage is rec.document[1]
        true_error = max(
            float((a - b).abs().nan_to_num(math.inf, math.inf).max()) for a, b in pairs
        )
        assert verdict.max_abs_error == pytest.approx(true_error, rel=1e-3)
        if verdict.node.id not in places:
            missed.append((plant.__name__, places, verdict.node.id))
    print(f"{len(missed)} of {tried.total()} faults were blamed on another node: {missed}")
    assert len(missed) <= 0.05 * tried.total()


def conv_and_norm():
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Conv2d(3, 1, 1)
    ).eval()
    model[1].running_mean.fill_(2)
    model[1].running_var.fill_(0.25)
    model[1].bias.data.fill_(4)
    return model, torch.randn(1, 2, 6, 6)


def worst(graph, name):
    return max(node.values.get(name, 0) for node in graph.walk())


@pytest.mark.parametrize("build", [lambda: models.llama(1), lambda: models.resnet((1, 1, 1, 1))])
def test_decomposing_and_lowering_are_ok(build, lower):
    from executorch.exir import to_edge

    model, (x,) = build()
    program = export(Remembering(model, x), (x,))
    with fxviz.record(program) as rec:
        rec.step("core", core := program.run_decompositions())
        rec.step("edge", to_edge(core))
        rec.step("lowered", lowered := lower(program))
        rec.step("emitted", lowered.to_executorch())
    verdict = rec.document.run(x)
    assert (verdict.ok, verdict.stage, verdict.node) == (True, None, None), verdict
    assert verdict.max_abs_error < 1e-5 and "4 stages and the ExecuTorch runtime agree" in str(
        verdict
    )
    assert not any("not on a backend" in text for text in verdict.unchecked)
    assert max(worst(graph, "local_error") for graph in rec.document) < 1e-4


@pytest.mark.parametrize("capture", ["symbolic", "export", "core"])
def test_an_exact_fold_is_ok_and_no_node_has_an_error(capture):
    model, x = conv_and_norm()
    stages = [fx.symbolic_trace(model), fuse(model)]
    if capture != "symbolic":
        stages = [export(each, (x,)) for each in stages]
    if capture == "core":
        stages = [each.run_decompositions() for each in stages]
    doc = fxviz.compare(*stages)
    assert doc.run(x).ok
    assert worst(doc[1], "max_abs_error") < 1e-5 and worst(doc[1], "local_error") < 1e-5


def test_removing_dead_code_and_common_subexpressions_is_ok():
    def model(x):
        _ = x.log()
        return x.sin() * x.sin()

    gm, x = fx.experimental.proxy_tensor.make_fx(model)(torch.randn(4)), torch.randn(4)
    with fxviz.record(gm) as rec:
        gm.graph.eliminate_dead_code()
        rec.step("dead code")
        rec.step("shared", CSEPass()(gm))
    assert [len(graph.nodes) for graph in rec.document] == [6, 5, 4]
    assert rec.document.run(x).ok


def edited(model, inputs, *edits):
    gm = export(model, inputs).module()
    with fxviz.record(gm) as rec:
        for edit in edits:
            edit({node.name: node for node in gm.graph.nodes})
            rec.step("edit")
    return rec.document


class Chain(nn.Module):
    def forward(self, x):
        return ((x.exp() * 2.0).abs() * 3.0).sin() + 1.0


def set_number(name, number):
    return lambda nodes: nodes[name].update_arg(1, number)


def test_local_error_is_on_the_cause_and_not_downstream():
    x = torch.randn(5)
    doc = edited(Chain(), (x,), set_number("mul", 2.5))
    verdict = doc.run(x)
    local = {n.id: n.values["local_error"] for n in doc[1] if n.values.get("local_error")}
    assert local == {"mul": pytest.approx(float(0.5 * x.exp().max()))}
    assert doc[1]["sin"].values["max_abs_error"] > 0 and verdict.node is doc[1]["mul"]
    table, here, there = verdict.node.blocks[:3]
    assert table.rows[-1][0] == f"worst, at [{int(x.argmax())}]"
    assert sum(here.counts) == sum(there.counts) == 5 and here.counts != there.counts
    assert "not ok" in str(verdict) and "'mul'" in verdict._repr_html_().replace("&#x27;", "'")


@pytest.mark.parametrize("fault", ["exp", "add"])
def test_values_that_are_changed_on_purpose_are_not_blamed(fault):
    def move_scale(nodes):
        nodes["mul"].update_arg(1, 6.0)
        nodes["mul_1"].update_arg(1, 1.0)

    def plant(nodes):
        move_scale(nodes)
        nodes[fault].target = {"exp": aten.cosh.default, "add": aten.sub.Tensor}[fault]

    x = torch.randn(5) / 10
    assert edited(Chain(), (x,), move_scale).run(x).ok
    assert edited(Chain(), (x,), plant).run(x).node.id == fault


@pytest.mark.parametrize(
    ("result", "text", "error"),
    [
        (lambda x: (x, x), "2 results", math.inf),
        (lambda x: x[None], "shape", math.inf),
        (lambda x: x.double(), "float64", 0),
        (lambda x: x / 0 * 0, "NaN", math.inf),
        (lambda x: x.add_(1) - 1, "input 1", 1),
    ],
)
def test_count_shape_dtype_nans_and_written_inputs_matter(result, text, error):
    doc = fxviz.compare(fx.symbolic_trace(lambda x: x * 1), fx.symbolic_trace(result))
    verdict = doc.run(torch.ones(2))
    assert not verdict and text in str(verdict) and verdict.max_abs_error == error
    assert verdict.node is not None


def test_a_write_that_a_functional_program_drops_is_seen():
    model, (x,) = models.llama(1)
    program = export(Remembering(model, x), (x,)).run_decompositions()
    with fxviz.record(program) as rec:
        output = program.graph.output_node()
        cache = next(n for n in program.graph.nodes if n.name == "b_cache")
        output.update_arg(0, (cache, *output.args[0][1:]))
    verdict = rec.document.run(x)
    assert "writes to 'cache'" in str(verdict) and verdict.node.op == "output"


def test_a_write_through_a_view_is_followed():
    class Filling(nn.Module):
        def forward(self, x):
            out = torch.zeros(2, 3)
            out[0] = x * 2.0
            return out.sin()

    x = torch.randn(3)
    doc = edited(Filling(), (x,), lambda nodes: None, set_number("mul", 3.0))
    verdict = doc.run(x)
    assert (verdict.stage, verdict.node.id) == (doc[2], "mul")
    assert doc[2]["sin"].values["local_error"] == 0 < doc[2]["sin"].values["max_abs_error"]


def test_a_stage_that_fails_or_is_skipped_is_never_ok(tmp_path):
    x = torch.randn(5)
    doc = edited(Chain(), (x,), set_number("mul", "two"))
    verdict = doc.run(x)
    assert (verdict.ok, verdict.stage, verdict.node.id) == (False, doc[1], "mul")
    assert "failed at 'mul'" in verdict.unchecked[0]
    fxviz.load(Chain(), (x,)).save(tmp_path / "a.fxviz")
    verdict = fxviz.compare(Chain(), tmp_path / "a.fxviz", example_inputs=(x,)).run(x)
    assert (verdict.ok, verdict.stage.name, verdict.node) == (False, "a.fxviz", None)


def test_tolerances():
    x = torch.full((2,), 100.0)
    doc = fxviz.compare(fx.symbolic_trace(lambda x: x * 1), fx.symbolic_trace(lambda x: x * 1.001))
    assert [
        doc.run(x, **o).ok for o in ({}, {"tolerance": 0.2}, {"rtol": 2e-3}, {"rtol": 5e-4})
    ] == [*(False, True, True, False)]
    assert not any(node.notes for node in doc.run(x, tolerance=1) and doc[1])
    for bad in ({"tolerance": -1}, {"tolerance": "1"}, {"rtol": math.nan}, {"rtol": True}):
        with pytest.raises(FxvizError, match="0 or more"):
            doc.run(x, **bad)


def test_batches_keep_the_worst_of_each():
    doc = fxviz.compare(fx.symbolic_trace(lambda x: x.abs()), fx.symbolic_trace(lambda x: x.relu()))
    verdict = doc.run(batches=((torch.tensor([value]),) for value in (5.0, -2.0, 1.0)))
    assert (verdict.node.id, verdict.max_abs_error) == ("relu", 2)
    assert [doc[1]["relu"].values[name] for name in ("min", "max", "local_error")] == [0, 5, 2]
    assert doc.examples["forward",][0][0].item() == 1
    for bad in ([], 3, torch.ones(2), [(torch.ones(1), 1, 2)]):
        with pytest.raises(FxvizError):
            doc.run(batches=bad)
    assert doc[1]["relu"].values["max"] == 5


def test_a_baseline_keeps_earlier_noise_from_hiding_a_fault():
    x = torch.randn(5)
    doc = edited(Chain(), (x,), set_number("mul", 2.5), lambda nodes: None, set_number("add", 1.01))
    assert doc.run(x).node.id == "mul"
    verdict = doc.run(x, baseline=1)
    assert (verdict.stage, verdict.node.id) == (doc[3], "add")
    assert (
        verdict.max_abs_error == pytest.approx(0.01, rel=1e-3)
        and "'original'" in verdict.unchecked[0]
    )
    assert "max" not in doc[0]["exp"].values and not doc[1]["mul"].notes


def test_a_run_gives_times_and_statistics_of_weights():
    model, x = nn.Linear(4, 4, bias=False), torch.randn(4)
    verdict = (doc := fxviz.load(model, (x,))).run(x)
    values, weight = doc[0]["linear"].values, model.weight.detach()
    assert verdict.ok and not verdict.unchecked and values["eager_ms"] > 0
    expected = [weight.min(), weight.max(), weight.square().mean().sqrt()]
    assert [values[f"weight_{name}"] for name in ("min", "max", "rms")] == pytest.approx(
        [*map(float, expected)]
    )


def test_what_is_unchanged_is_not_run_again_and_memory_does_not_grow_with_stages(monkeypatch):
    from fxviz.fx.interpreter import _Run
    from fxviz.verify.distance import Sample

    calls, alive, call = Counter(), [], _Run._call

    def counted(self, node, *rest):
        calls[node.id] += 1
        if node.id == "add":
            alive.append(sum(type(each) is Sample for each in gc.get_objects()))
        return call(self, node, *rest)

    x = torch.randn(5)
    doc = edited(Chain(), (x,), *(set_number("add", float(n)) for n in range(2, 10)))
    monkeypatch.setattr(_Run, "_call", counted)
    doc.run(x, tolerance=100)
    assert (calls["exp"], calls["sin"], calls["add"]) == (1, 1, 9)
    assert alive[-1] == alive[3]


def test_an_op_that_returns_its_input_cannot_lead_a_write_to_a_weight():
    model, x, graph = nn.Linear(2, 2), torch.ones(2), fx.Graph()
    addend = graph.placeholder("x")
    dense = graph.call_function(aten.to_dense.default, (graph.get_attr("weight"),))
    graph.output(graph.call_function(aten.add_.Tensor, (dense, addend)))
    before = model.weight.clone()
    gm = fx.GraphModule(model, graph)
    fxviz.compare(gm, gm).run(x)
    fxviz.load(gm).run(x)
    assert torch.equal(model.weight, before)


def test_a_ruling_is_saved_and_loses_its_paths_without_source(tmp_path):
    def missing(x):
        raise OSError("There is no /data/private/table.bin here")

    gm = fx.symbolic_trace(lambda x: x.relu() + 1)
    with fxviz.record(gm) as rec:
        next(node for node in gm.graph.nodes if node.name == "add").target = lambda x, _: missing(x)
    rec.document.run(torch.ones(2))
    rec.document.save(path := tmp_path / "run.fxviz")
    assert [g.ruling for g in fxviz.load(path).graphs] == [g.ruling for g in rec.document.graphs]
    assert "/data/private" in fxviz.load(path)[1].ruling.text
    rec.document.save(path, source=False)
    ruling = fxviz.load(path)[1].ruling
    assert (ruling.state, ruling.node) == ("failed", "add")
    assert ruling.text.endswith("Error: <left out>.") and "private" not in ruling.text


def test_a_stage_in_a_long_pipeline_gets_the_numbers_that_it_gets_alone():
    """Later stages take over readings of the one before, which must never be stale ones."""
    model, (x,) = models.llama(1)
    gm, chance = export(Remembering(model, x), (x,)).module(), random.Random(1)
    names = ("min", "max", "max_abs_error", "local_error")
    edited = chance.sample(gm.graph.find_nodes(op="call_function", target=aten.mul.Tensor), 4)
    # Each edit is made, and later undone.
    states = [edited[max(0, end - 2) : end] for end in range(1, 7)]

    def numbers(steps):
        with fxviz.record(gm) as rec:
            for index, wrong in enumerate(steps):
                for node in edited:
                    node.target = aten.add.Tensor if node in wrong else aten.mul.Tensor
                rec.step(f"pass {index}")
        for node in edited:
            node.target = aten.mul.Tensor
        rec.document.run(x)
        return [{n: graph.overlays[n].values for n in names} for graph in rec.document.graphs[1:]]

    together = numbers(states)[: len(states)]
    assert together == [numbers([state])[0] for state in states]
    assert any(together[0]["max_abs_error"].values())
    assert not any(together[-1]["max_abs_error"].values())


def test_the_cause_of_a_crash_says_so_and_shows_both_shapes():
    gm = fx.symbolic_trace(lambda x: aten.mm.default(aten.permute.default(x, [1, 0]), x))
    with fxviz.record(gm) as rec:
        next(node for node in gm.graph.nodes if "permute" in node.name).update_arg(1, [0, 1])
    node = rec.document.run(torch.ones(2, 3)).node
    assert (node.id, node.notes[-1].title) == ("permute_default", "Causes a failure")
    assert ("shape", "2×3", "3×2") in node.blocks[0].rows


def test_a_stage_that_is_taken_into_another_comparison_leaves_its_ruling_behind():
    doc = fxviz.compare(*(fx.symbolic_trace(lambda x: x.sin()) for _ in range(2)))
    assert doc.run(torch.ones(1)).ok and doc[1].ruling.state == "agrees"
    assert fxviz.compare(fx.symbolic_trace(lambda x: x.cos()), doc[1])[1].ruling is None
