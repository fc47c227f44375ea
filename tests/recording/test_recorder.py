"""Recording pipelines, and catching what a pass broke."""

import copy
import math

import models
import pytest
import torch
from oracle import links_of
from torch import fx, nn
from torch.export import export
from torch.fx.passes import pass_manager as plain
from torch.fx.passes.infra import pass_manager as infra
from torch.fx.passes.infra.pass_base import PassBase, PassResult

import fxviz

aten = torch.ops.aten


def swap(gm, old, new, *extra, meta=True, erase=True):
    for node in gm.graph.find_nodes(op="call_function", target=old):
        with gm.graph.inserting_before(node):
            heir = gm.graph.call_function(new, (*node.args[:1], *extra))
        node.replace_all_uses_with(heir, propagate_meta=meta)
        if erase:
            gm.graph.erase_node(node)
    gm.recompile()


def to_gelu(gm):
    swap(gm, aten.relu.default, aten.gelu.default)
    return PassResult(gm, True)


class ToTanh(PassBase):
    def call(self, gm):
        swap(gm, aten.gelu.default, aten.tanh.default)
        return PassResult(copy.deepcopy(gm), True)


def idle(gm):
    return PassResult(gm, False)


@pytest.fixture
def program():
    return export(*models.small())


def executorch_manager(passes):
    from executorch.exir.pass_manager import PassManager

    return PassManager(passes)


def constrained(passes):
    order = [infra.this_before_that_pass_constraint(*passes[i : i + 2]) for i in (0, 1)]
    return infra.PassManager(passes[::-1], order)


def plain_manager(passes):
    def unwrapped(each):
        run = lambda gm: each(gm).graph_module  # noqa: E731
        run.__name__ = getattr(each, "__name__", type(each).__name__)
        return run

    return plain.PassManager(list(map(unwrapped, passes)))


@pytest.mark.parametrize(
    "make", [infra.PassManager, constrained, plain_manager, executorch_manager]
)
def test_a_wrapped_manager_gives_a_timed_step_per_pass(program, make, lower):
    manager = make([to_gelu, idle, ToTanh()])
    passes = list(manager.passes)
    with fxviz.record(program) as rec:
        rec.wrap(manager)(program.graph_module)
    doc = rec.document
    assert [graph.name for graph in doc.graphs] == ["original", "to_gelu", "idle", "ToTanh"]
    assert [change.rewrites() for change in doc.changes] == [
        {"relu -> gelu": 1},
        {},
        {"gelu -> tanh": 1},
    ]
    assert all(graph.seconds > 0 for graph in doc.graphs[1:])
    assert doc.graphs[-1]["p_fc_weight"].role == "parameter"
    assert manager.passes == passes and doc.warnings == []


def test_wrapped_passes_need_no_first_graph_and_outlive_the_recorder(program):
    with fxviz.record() as rec:
        (wrapped,) = rec.wrap([to_gelu])
        wrapped(program.graph_module)
    assert wrapped(program.graph_module).modified
    assert [graph.name for graph in rec.document.graphs] == ["original", "to_gelu"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_failing_pass_raises_its_own_error_and_leaves_its_half_done_graph(program, wrapped):
    error = KeyError("mine")

    def failing(gm):
        swap(gm, aten.relu.default, aten.gelu.default, erase=False)
        raise error

    with pytest.raises(KeyError) as caught, fxviz.record(program) as rec:
        (rec.wrap(failing) if wrapped else failing)(program.graph_module)
    assert caught.value is error
    _, last = rec.document.graphs
    assert "failed" in last.name and "gelu_default" in last
    assert program.graph_module._replace_hooks == []


def test_recorders_nest_beside_other_hooks(program):
    gm, calls = program.graph_module, []
    gm._register_replace_node_hook(theirs := lambda **call: calls.append(call["new"]))
    with fxviz.record(gm) as outer:
        with fxviz.record(gm) as inner:
            to_gelu(gm)
        swap(gm, aten.gelu.default, aten.tanh.default)
    assert links_of(inner.document.changes[0]) == {("replaced", "relu", "gelu_default")}
    assert links_of(outer.document.changes[0]) == {("replaced", "relu", "tanh_default")}
    assert calls == ["gelu_default", "tanh_default"]
    assert type(gm._replace_hooks) is list and gm._replace_hooks == [theirs]


def test_history_leads_back_to_the_source_line(program):
    with fxviz.record(program) as rec:
        swap(program.graph_module, aten.relu.default, aten.silu.default, meta=False)
        rec.step("silu")
        rec.step("core", program.run_decompositions())
    steps = rec.document.graphs[2]["sigmoid"].history()
    assert [([n.id for n in step.nodes], step.kind, step.evidence) for step in steps] == [
        (["relu"], None, None),
        (["silu_default"], "replaced", "hook"),
        (["sigmoid"], "replaced", "from_node"),
    ]
    assert steps[0].source[-1].code == "return self.head(mixed)"
    assert len(rec.document.graphs[0]["relu"].history()) == 3


def test_a_change_prints_its_rewrites_and_problems(program):
    with fxviz.record(program) as rec:
        swap(program.graph_module, aten.relu.default, aten.gelu.default, meta=False)
        rec.step("gelu")
    assert str(rec.document.changes[0]).splitlines() == [
        "original -> gelu: 1 replaced",
        "  relu -> gelu (x1)",
        "  ! No value (x1)",
        "  ! No stack trace (x1)",
        "  ! No module path (x1)",
    ]


def test_dead_nodes_and_changed_outputs_are_flagged(program):
    with fxviz.record(program) as rec:
        swap(program.graph_module, aten.cumsum.default, aten.exp.default, erase=False)
        rec.step("dead")
        (relu,) = program.graph.find_nodes(op="call_function", target=aten.relu.default)
        relu.meta["val"] = relu.meta["val"].half().flatten()
        rec.step("outputs")
    assert [change.problems() for change in rec.document.changes] == [
        {"cumsum": ["Dead"]},
        {"relu": ["Dtype changed", "Shape changed"]},
    ]


def test_run_locates_a_wrong_fusion():
    model, inputs = models.llama(2)
    program = export(model, inputs)
    graph = program.graph
    with fxviz.record(program) as rec:
        for index, rsqrt in enumerate(
            graph.find_nodes(op="call_function", target=aten.rsqrt.default)
        ):
            (mul,), add = rsqrt.users, rsqrt.args[0]
            with graph.inserting_before(mul):
                epsilon = add.args[1] * (1000 if index == 2 else 1)
                fused = graph.call_function(
                    aten.rms_norm.default, (mul.args[0], [64], None, epsilon)
                )
            mul.replace_all_uses_with(fused, propagate_meta=True)
        graph.eliminate_dead_code()
    doc = rec.document
    doc.run(*inputs)
    errors = {n.id: n.values.get("max_abs_error") for n in doc.graphs[1].nodes}
    assert (
        next(id for id, error in errors.items() if error and error > 1e-4) == "rms_norm_default_2"
    )
    assert errors["rms_norm_default_1"] < 1e-5 and doc.warnings == []
    logits, last = model(*inputs), doc.graphs[0].nodes[-2].values
    assert (last["min"], last["max"]) == pytest.approx((logits.min().item(), logits.max().item()))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(4, 4)

    def forward(self, x):
        return self.cell(x)[0]


@pytest.mark.parametrize(
    "build", [lambda: models.llama(1), lambda: (Recurrent().eval(), (torch.randn(3, 2, 4),))]
)
def test_an_op_that_is_split_between_partitions_is_compared_at_its_result(lower, build):
    model, inputs = build()
    program = export(model, inputs)
    doc = fxviz.compare(program, lower(program))
    doc.run(*inputs)
    (change,) = doc.changes
    split = [node for node in change.before.nodes if node.status == "partial"]
    assert split
    for node in split:
        heirs = [change.after[id] for id in change.by_before[node.id].after]
        compared = [heir for heir in heirs if "max_abs_error" in heir.values]
        assert [heir.outputs[0].shape for heir in compared] == [node.outputs[0].shape]
    assert max(node.values.get("max_abs_error", 0) for node in change.after.walk()) < 1e-4


def test_a_step_that_another_op_shares_is_not_taken_for_the_result():
    def model(x):
        return torch.nn.functional.silu(x) + x.sigmoid()

    gm, x = fx.symbolic_trace(model), torch.randn(8)
    _, silu, sigmoid, *_ = gm.graph.nodes
    with fxviz.record(gm) as rec:
        with gm.graph.inserting_before(silu):
            gate = gm.graph.call_function(torch.sigmoid, silu.args)
            silu.replace_all_uses_with(gm.graph.call_function(torch.mul, (*silu.args, gate)))
        gm.graph.erase_node(silu)
        rec.step("expand")
        sigmoid.replace_all_uses_with(gate)
        gm.graph.erase_node(sigmoid)
    rec.document.run(x)
    last = rec.document.graphs[-1]
    assert last["mul"].values["max_abs_error"] < 1e-6
    assert max(node.values.get("max_abs_error", 0) for node in last.nodes) < 1e-6


def test_memory_that_was_never_set_is_no_error():
    class Scatter(nn.Module):
        def forward(self, x):
            return torch.empty_like(x).index_put((torch.arange(64),), x) + x.new_empty(0).sum()

    x = torch.randn(64)
    program = torch.export.export(Scatter(), (x,))
    doc = fxviz.compare(program, program.run_decompositions())
    torch.use_deterministic_algorithms(True)  # Fills such memory with NaN.
    try:
        doc.run(x)
    finally:
        torch.use_deterministic_algorithms(False)
    for name in ("nan_count", "max_abs_error"):
        assert {n.values[name] for n in doc.graphs[1].nodes if name in n.values} == {0}


def test_run_agrees_across_decomposition_lowering_and_control_flow(lower):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.MaxPool2d(2))

        def forward(self, x, *, scale):
            x = self.body(x) * scale
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    args, kwargs = (torch.randn(1, 2, 4, 4),), {"scale": torch.ones(1)}
    program = export(Model().eval(), args, kwargs)
    doc = fxviz.compare(program, program.run_decompositions(), lower(program))
    doc.run(*args, kwargs=kwargs)
    assert doc.warnings == []
    for graph in doc.graphs[1:]:
        errors = {
            n.look.label: n.values["max_abs_error"]
            for n in graph.walk()
            if "max_abs_error" in n.values
        }
        assert {"convolution", "mul", "cond"} <= errors.keys() and errors.keys() & {"sin", "cos"}
        assert max(errors.values()) < 1e-5


def test_run_counts_nans_and_shows_a_failure_on_its_node(program):
    with fxviz.record(program) as rec:
        swap(program.graph_module, aten.cumsum.default, aten.log.default)
        rec.step("log")
        swap(program.graph_module, aten.relu.default, aten.view.default, [5])
        rec.step("broken")
    doc, x = rec.document, torch.randn(3, 4)
    for _ in range(2):
        doc.run(x)
    negative = int((nn.functional.linear(x, *list(program.parameters())[:2])[:, :4] < 0).sum())
    values = doc.graphs[1]["log_default"].values
    assert (values["nan_count"], values["max_abs_error"]) == (negative, math.inf)
    assert doc.graphs[1]["linear"].values["nan_count"] == 0
    assert [note.title for note in doc.graphs[2]["view_default"].notes] == ["Failed to run"]
    assert len(doc.warnings) == 1 and "'broken' failed at 'view_default'" in doc.warnings[0]
    with pytest.raises(fxviz.FxvizError, match="takes 1 inputs"):
        doc.run(x, x)


@pytest.mark.parametrize("exported", [False, True])
def test_run_leaves_inputs_weights_buffers_and_random_state(exported):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    x = torch.randn(3, 4)
    source = export(model, (x.clone(),)) if exported else fx.symbolic_trace(model)
    before = copy.deepcopy((x, model.state_dict(), torch.get_rng_state()))
    doc = fxviz.compare(source, source)
    doc.run(x)
    torch.testing.assert_close(
        (x, model.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0
    )
    assert doc.graphs[1].nodes[-2].values["max_abs_error"] == 0


@pytest.mark.parametrize("write", [lambda w: w.detach().mul_(2), lambda w: w.data.mul_(2)])
def test_weights_changed_in_place_are_reported(write):
    gm = fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4)))
    with fxviz.record(gm) as rec:
        write(gm.get_submodule("0").weight)
        rec.step("scale")
    doc = rec.document
    doc.run(torch.randn(1, 4))
    (warning,) = doc.warnings
    assert "'original' was not run" in warning and "changed in place" in warning
    ran, weights = (
        {"nan_count", "min", "max", "eager_ms"},
        {"weight_min", "weight_max", "weight_rms"},
    )
    assert [set(graph["_0"].values) for graph in doc.graphs] == [set(), ran | weights]


def test_an_earlier_stage_runs_on_the_weights_that_it_had():
    gm, x = fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4))), torch.randn(1, 4)
    with fxviz.record(gm) as rec:
        gm.get_submodule("0").bias.data = gm.get_submodule("0").bias.data + 1
        rec.step("shift")
    rec.document.run(x)
    assert rec.document.graphs[1]["_0"].values["max_abs_error"] == pytest.approx(1)


@pytest.mark.parametrize("rewired", ["add", "mul"])
def test_an_input_that_is_rewired_to_another_old_node_is_a_stage(rewired):
    gm = fx.symbolic_trace(lambda x, y: (x.sin() + y) * y)
    nodes = {node.name: node for node in gm.graph.nodes}
    with fxviz.record(gm) as rec:
        nodes[rewired].replace_input_with(nodes["sin" if rewired == "add" else "y"], nodes["x"])
    (change,) = rec.document.changes
    expected = ({"sin": ["Dead"]}, "kept") if rewired == "add" else ({}, "modified")
    assert (change.problems(), change.by_after[rewired].kind) == expected


def test_a_wrapped_pass_on_a_bare_graph_is_a_timed_step():
    def to_cosine(graph):
        graph.find_nodes(op="call_method", target="sin")[0].target = "cos"

    gm = fx.symbolic_trace(lambda x: x.sin())
    with fxviz.record(gm) as rec:
        rec.wrap(to_cosine)(gm.graph)
    _, last = rec.document.graphs
    assert last.name == "to_cosine" and last.seconds > 0
    assert last.incoming.by_after["sin"].kind == "modified"


def test_two_retraced_models_with_the_same_node_names_stay_apart():
    class Sine(nn.Sequential):
        def forward(self, x):
            return self[0](x).sin()

    traced = [fx.symbolic_trace(Sine(nn.Linear(2, 2))) for _ in range(2)]
    with fxviz.record(passes=True) as rec:
        for gm in traced:
            infra.PassManager([idle])(fx.Transformer(gm).transform())
    assert [graph.incoming for graph in rec.document.graphs] == [None, None]
