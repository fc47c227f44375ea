"""The exact links of each kind of rewrite, watched and unwatched."""

import copy
import operator
import re

import models
import pytest
import torch
from oracle import links_of
from torch import fx, nn
from torch.export import Dim, export
from torch.fx.experimental.optimization import fuse
from torch.fx.passes.dialect.common.cse_pass import CSEPass
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support
from torch.fx.passes.split_module import split_module

import fxviz

aten = torch.ops.aten


def named(gm, name):
    return next(node for node in gm.graph.nodes if node.name == name)


def both_ways(make, rewrite):
    """The change as a recorder sees it, and as `compare` infers it from a copy."""
    gm = make()
    with fxviz.record(gm) as rec:
        rec.step("pass", rewrite(gm))
    original = make()
    twin = copy.deepcopy(original)
    return rec.document.changes[0], fxviz.compare(original, rewrite(twin) or twin).changes[0]


def chain():
    return fx.symbolic_trace(lambda x, y: torch.relu(torch.relu(x + y) + y).sin())


def fuse_by_hand(gm):
    for relu in [node for node in gm.graph.nodes if node.target is torch.relu]:
        add = relu.args[0]
        with gm.graph.inserting_before(relu):
            relu.replace_all_uses_with(gm.graph.call_function(torch.maximum, add.args))
        gm.graph.erase_node(relu)
        gm.graph.erase_node(add)


def fuse_by_pattern(gm):
    fx.replace_pattern(gm, lambda a, b: torch.relu(a + b), lambda a, b: torch.maximum(a, b))


@pytest.mark.parametrize("rewrite", [fuse_by_hand, fuse_by_pattern])
def test_adjacent_firings_are_two_links(rewrite):
    recorded, inferred = both_ways(chain, rewrite)
    assert links_of(recorded) == {
        ("replaced", "add relu", "maximum"),
        ("replaced", "add_1 relu_1", "maximum_1"),
    }
    assert {link.evidence for link in recorded.links} == {"identity", "hook"}
    # With no hook, nothing says where one firing ends and the next begins.
    assert links_of(inferred) == {("replaced", "add relu add_1 relu_1", "maximum maximum_1")}
    assert {link.evidence for link in inferred.links} == {"structure"}


def insert(gm):
    add = named(gm, "add")
    with gm.graph.inserting_after(add):
        new = gm.graph.call_function(torch.clone, (add,))
    add.replace_all_uses_with(new)
    new.args = (add,)


def retarget(gm):
    named(gm, "sin").target = "cos"


def change_arguments(gm):
    named(gm, "add").kwargs = {"alpha": 2}
    named(gm, "add_1").update_arg(1, named(gm, "x"))


def bypass(gm):
    named(gm, "relu").replace_all_uses_with(named(gm, "add"))
    gm.graph.eliminate_dead_code()


def rewire_without_hooks(gm):
    with gm.graph.inserting_before(named(gm, "sin")):
        half = gm.graph.call_function(operator.truediv, (named(gm, "add_1"), 2))
        named(gm, "sin").args = (gm.graph.call_function(torch.tanh, (half,)),)
    gm.graph.erase_node(named(gm, "relu_1"))


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        (insert, {("added", "", "clone")}),
        (change_arguments, {("modified", "add", "add"), ("modified", "add_1", "add_1")}),
        (bypass, {("removed", "relu", "")}),
        (rewire_without_hooks, {("replaced", "relu_1", "truediv tanh")}),
        (lambda gm: None, set()),
    ],
)
def test_hand_written_rewrites(rewrite, expected):
    assert [links_of(change) for change in both_ways(chain, rewrite)] == [expected, expected]


def test_a_new_target_is_a_modification_only_to_one_who_watched():
    recorded, inferred = both_ways(chain, retarget)
    assert links_of(recorded) == {("modified", "sin", "sin")}
    assert links_of(inferred) == {("replaced", "sin", "sin")}


def test_dead_code_and_common_subexpressions():
    def model(x):
        x.cos().exp()
        return torch.sin(torch.neg(x)) + torch.sin(torch.neg(x))

    def tidy(gm):
        gm.graph.eliminate_dead_code()
        return CSEPass()(gm).graph_module

    for change in both_ways(lambda: fx.symbolic_trace(model), tidy):
        assert links_of(change) == {
            ("removed", "cos", ""),
            ("removed", "exp", ""),
            ("replaced", "neg neg_1", "neg"),
            ("replaced", "sin sin_1", "sin"),
        }


class Split(fx.Transformer):
    def call_function(self, target, args, kwargs):
        if target in (torch.relu, aten.relu.default):
            return super().call_function(aten.mul.Tensor, (args[0], args[0] > 0), {})
        return super().call_function(target, args, kwargs)


class Sum(nn.Module):
    def forward(self, x, y):
        return torch.relu(torch.relu(x + y) + y).sin()


def exported_chain():
    return export(Sum(), (torch.randn(2), torch.randn(2)))


@pytest.mark.parametrize("make", [chain, lambda: exported_chain().graph_module])
def test_a_transformer(make):
    for change in both_ways(make, lambda gm: Split(gm).transform()):
        assert links_of(change) == {
            ("replaced", "relu", "gt mul_tensor"),
            ("replaced", "relu_1", "gt_1 mul_tensor_1"),
        }


def test_an_export_pass_and_to_edge(lower):
    from executorch.exir import to_edge
    from executorch.exir.dialects._ops import ops
    from executorch.exir.pass_base import ExportPass

    class Clamp(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if op == ops.edge.aten.relu.default:
                absolute = super().call_operator(ops.edge.aten.abs.default, args, {}, meta)
                op, args = ops.edge.aten.minimum.default, (args[0], absolute)
            return super().call_operator(op, args, kwargs, meta)

    program = exported_chain()
    with fxviz.record(program) as rec:
        rec.step("to_edge", edge := to_edge(program))
        clamped = edge.transform(rec.wrap([Clamp()]))
    assert [graph.name for graph in rec.document.graphs] == ["original", "to_edge", "Clamp"]
    for doc in (rec.document, fxviz.compare(program, edge, clamped)):
        assert links_of(doc.changes[0]) == set()
        assert doc.changes[0].by_before["relu_1"].after == ("aten_relu_default_1",)
        assert links_of(doc.changes[1]) == {
            ("replaced", "aten_relu_default", "aten_abs_default aten_minimum_default"),
            ("replaced", "aten_relu_default_1", "aten_abs_default_1 aten_minimum_default_1"),
        }


def conv_norm(bias=True):
    model = nn.Sequential(nn.Conv2d(2, 2, 1, bias=bias), nn.BatchNorm2d(2), nn.ReLU()).eval()
    model[1].running_var.fill_(4)
    return model


@pytest.mark.parametrize("bias", [True, False])
def test_conv_and_batch_norm_fusion(bias):
    for change in both_ways(lambda: fx.symbolic_trace(conv_norm(bias)), fuse):
        assert links_of(change) == {("replaced", "_0 _1", "_0")}


def test_pt2e_quantisation(lower):
    gm, x = export(conv_norm(), (torch.randn(1, 2, 4, 4),)).module(), torch.randn(1, 2, 4, 4)
    with fxviz.record(gm) as rec:
        models.quantise(gm, (x,), rec.step)
    prepare, convert = rec.document.changes
    assert links_of(prepare) == {
        (
            "replaced",
            "_1_weight _1_bias _1_running_mean _1_running_var conv2d batch_norm",
            "conv2d",
        ),
        ("modified", "_0_weight", "_0_weight"),
        ("modified", "_0_bias", "_0_bias"),
        ("removed", "_1_num_batches_tracked", ""),
        *(("added", "", f"activation_post_process_{i}") for i in range(3)),
    }
    assert convert.rewrites() == {
        "HistogramObserver -> quantize_per_tensor, dequantize_per_tensor": 2,
        "MinMaxObserver -> dequantize_per_tensor": 1,
    }
    links_of(convert)


def test_split_module():
    def split(gm):
        return split_module(gm, gm, lambda node: int(node.name in ("add_1", "relu_1", "sin")))

    for change in both_ways(chain, split):
        kept = {(b, a) for kind, b, a in links_of(change, kept=True) if kind == "kept"}
        inner = {"add": 0, "relu": 0, "add_1": 1, "relu_1": 1, "sin": 1}
        found = {b: change.after[a] for b, a in kept if b in inner}
        assert {b: int(node.graph.name[-1]) for b, node in found.items()} == inner
        assert all(change.before[b].target == node.target for b, node in found.items())
        assert {kind for kind, _, _ in links_of(change)} == {"wiring"}


def test_a_capability_based_partitioner():
    def partition(gm):
        support = create_op_support(lambda _, node: node.target in (operator.add, torch.relu))
        return CapabilityBasedPartitioner(gm, support).partition_and_fuse()

    for change in both_ways(chain, partition):
        kept = {b: a for kind, b, a in links_of(change, kept=True) if kind == "kept"}
        inside = {name: f"fused_0/fused_0/{name}" for name in ("add", "relu", "add_1", "relu_1")}
        assert kept == {"x": "x", "y": "y", "sin": "sin", "output": "output", **inside}
        assert {kind for kind, _, _ in links_of(change)} == {"wiring"}


def stems_from(new, old):
    """By the module paths and stack traces that torch left."""
    if new.module != old.module:
        return False
    # For an op from a `no_grad` body, torch may give the generated line that ran the old node.
    if old.graph.caller and new.source and new.source[-1].file.startswith("<eval_with_key>"):
        return new.source[-1].code.startswith(f"{old.name} = torch.ops.{old.target}(")
    return new.source == old.source


def layer_of(node):
    return re.search(r"layers?\.\d+|$", node.module)[0]


@pytest.mark.parametrize("build", [models.llama, models.bert])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.slow
def test_every_decomposed_op_is_traced_to_its_origin(build, dynamic):
    model, inputs = build(3)
    program = export(
        model, inputs, dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},) if dynamic else None
    )
    (change,) = fxviz.compare(program, program.run_decompositions()).changes
    links_of(change)
    for link in change.links:
        before, after = (
            [change.before[i] for i in link.before],
            [change.after[i] for i in link.after],
        )
        if link.kind == "added":
            assert dynamic and after[0].outputs[0].kind in ("int", "bool", "none")
        ops = [node for node in before + after if node.op == "call_function"]
        tensors = [node for node in ops if node.outputs and node.outputs[0].kind == "tensor"]
        assert len({layer_of(node) for node in tensors}) <= 1
        for node in tensors if before else ():
            if node in after:
                assert any(stems_from(node, old) for old in before)
    for node in change.before.nodes:
        # Nothing uses BERT's pooler here, so it is removed.
        if node.target == "aten.linear.default" and "pooler" not in node.module:
            link = change.by_before[node.id]
            products = [id for id in link.after if change.after[id].look.label.endswith("mm")]
            assert link.before == (node.id,) and len(products) == 1
    assert change.problems() == {}


def test_getitems_follow_their_op_through_a_retrace():
    class Several(nn.Module):
        def forward(self, x):
            (a, b), (c, d), (top, _unused) = x.split(1), x.unbind(), x.max(0)
            return b - a, c - d, top

    program = export(Several(), (torch.ones(2, 3),))
    (change,) = fxviz.compare(program, program.run_decompositions()).changes
    fate = {id: (link.kind, link.after) for id, link in change.by_before.items()}
    assert fate["split"] == ("replaced", ("split_with_sizes",))
    assert [fate[id] for id in ("getitem", "getitem_1", "max_1", "getitem_4")] == [
        ("kept", (id,)) for id in ("getitem", "getitem_1", "max_1", "getitem_2")
    ]
    assert change.by_after["squeeze"].before == ("unbind", "getitem_2", "getitem_3")
    assert [link.before for link in change.links if link.kind == "removed"] == [("getitem_5",)]


def test_ops_in_bodies_are_traced_to_their_own_origin():
    class Bodies(nn.Module):
        def forward(self, x):
            with torch.no_grad():
                x = nn.functional.silu(x.cos()).cos()
            return torch.cond(x.sum() > 0, lambda x: nn.functional.silu(x).sin(), torch.exp, (x,))

    program = export(Bodies(), (torch.randn(3),))
    (change,) = fxviz.compare(program, program.run_decompositions()).changes
    pairs = {
        (
            " ".join(change.before[b].look.label for b in link.before),
            " ".join(change.after[a].look.label for a in link.after),
            "cond/" in link.after[0],
        )
        for link in change.links
        if link.after and change.after[link.after[-1]].look.form == "op"
    }
    assert pairs == {
        *(("cos", "cos", False), ("silu", "sigmoid mul", False), ("sum", "sum", False)),
        *(("gt", "gt", False), ("cond", "cond", False)),
        *(("silu", "sigmoid mul", True), ("sin", "sin", True), ("exp", "exp", True)),
    }


def test_a_rewrite_inside_a_body_is_watched():
    class Branch(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.exp, (x,))

    program = export(Branch(), (torch.randn(3),))
    with fxviz.record(program) as rec:
        body = program.graph_module.true_graph_0
        sin = named(body, "sin")
        with body.graph.inserting_before(sin):
            sin.replace_all_uses_with(body.graph.call_function(aten.cos.default, sin.args))
        body.graph.erase_node(sin)
    prefix = "cond/true_graph_0/"
    assert links_of(rec.document.changes[0]) == {
        ("replaced", f"{prefix}sin", f"{prefix}cos_default")
    }


def test_debug_handles_link_what_has_no_other_history():
    before = fx.symbolic_trace(lambda x: x.relu().sin())
    after = fx.symbolic_trace(lambda x: x.abs().neg().cos())
    for gm, handles in ((before, {"relu": 1, "sin": 2}), (after, {"abs_1": 1, "neg": 1, "cos": 2})):
        for name, handle in handles.items():
            named(gm, name).meta["debug_handle"] = handle
    (change,) = fxviz.compare(before, after).changes
    assert links_of(change) == {("replaced", "relu", "abs_1 neg"), ("replaced", "sin", "cos")}
    assert change.by_after["cos"].evidence == "debug_handle"


def test_names_alone_are_not_lineage(tmp_path):
    """A file has no `from_node`, and after a decomposition most shared names have moved."""
    program = export(*models.llama(3))
    for name, source in (("a", program), ("b", program.run_decompositions())):
        fxviz.load(source).save(tmp_path / f"{name}.fxviz")
    (change,) = fxviz.compare(tmp_path / "a.fxviz", tmp_path / "b.fxviz").changes
    pairs = [
        (change.before[k.before[0]], change.after[k.after[0]])
        for k in change.links
        if k.kind in ("kept", "modified")
    ]
    assert len(pairs) > 100 and any(old.name != new.name for old, new in pairs)
    assert all(stems_from(new, old) for old, new in pairs)
    for link in change.links:
        nodes = [change.before[i] for i in link.before] + [change.after[i] for i in link.after]
        assert len({layer_of(node) for node in nodes} - {""}) <= 1


def test_ops_of_a_no_grad_body_are_told_apart_though_they_repeat():
    class Twice(nn.Module):
        def forward(self, x):
            with torch.no_grad():
                y = nn.functional.silu(nn.functional.silu(x))
            return x + y

    program = export(Twice(), (torch.ones(2),))
    (change,) = fxviz.compare(program, program.run_decompositions()).changes
    made = {"silu": ["sigmoid", "mul"], "silu_1": ["sigmoid_1", "mul_1"]}
    silus = [node for node in change.before.walk() if node.target == "aten.silu.default"]
    assert {node.name: list(change.by_before[node.id].after) for node in silus} == made
