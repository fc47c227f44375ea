"""`record(passes=True)` around code that knows nothing of fxviz."""

import inspect
import linecache
import sys
import threading

import models
import pytest
import torch
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.fx.passes.infra.pass_manager import PassManager

import fxviz
from fxviz.model.outline import PARTITION

X = torch.linspace(-1, 1, 12).reshape(3, 4)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.fc(x.cumsum(0)).relu().sigmoid()


class Branch(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t + t, (x,))


class Idle(PassBase):
    def call(self, gm):
        return PassResult(gm, True)


def to_tanh(gm):
    for node in gm.graph.find_nodes(op="call_method", target="sigmoid"):
        node.target = "tanh"
    gm.recompile()
    return PassResult(gm, True)


def wrong_pass():
    from executorch.exir.dialects._ops import ops
    from executorch.exir.pass_base import ExportPass

    class Wrong(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            op = ops.edge.aten.tanh.default if op == ops.edge.aten.sigmoid.default else op
            return super().call_operator(op, args, kwargs, meta)

    return Wrong


def exported(model):
    return torch.export.export(model.eval(), (X,))


def names(doc):
    return [graph.made_by.name for graph in doc.graphs if graph.made_by]


@pytest.fixture(scope="module")
def quantised(lower):
    def script():
        torch.manual_seed(0)
        gm = models.quantise(exported(Net()).module(check_guards=False), (X,))
        return lower(torch.export.export(gm, (X,))).to_executorch().buffer

    with fxviz.record(passes=True) as rec:
        recorded = script()
    return rec.document, recorded, script()


def test_recording_leaves_the_programs_bytes_as_they_were(quantised):
    _, recorded, plain = quantised
    assert recorded == plain


def test_one_document_goes_from_the_source_line_to_the_delegate(quantised):
    doc = quantised[0]
    assert doc.warnings == []
    assert [graph.name for graph in doc.graphs if not graph.incoming] == ["export"]
    phases = ["export", "prepare_pt2e", "constant_fold", "XnnpackPartitioner", "to_executorch"]
    assert [name for name in dict.fromkeys(names(doc)) if name in phases] == phases
    (linear,) = (n for n in doc.graphs[-1].walk() if n.target == "aten.linear.default")
    assert linear.status == "delegated"
    first = linear.history()[0]
    assert first.graph.name == "export"
    assert first.graph["linear"].source[0].line == Net.forward.__code__.co_firstlineno + 1


def test_a_backends_own_passes_nest_under_their_partition(quantised):
    fused = quantised[0].find_graph("FuseActivationPass")
    assert fused.kind == PARTITION
    assert fused.made_by.phase == ("to_edge_transform_and_lower", "to_backend", "XNNPACK 1")
    assert "fuse_activation_pass.py:" in fused.made_by.where
    assert fused.seconds > 0
    assert fused.made_by.idle_after


def test_a_sound_lowering_agrees_and_says_what_only_the_backend_can_run(quantised):
    verdict = quantised[0].run(X, baseline="convert_pt2e")
    assert verdict.ok, verdict
    assert any("FuseActivationPass" in text for text in verdict.unchecked)


def test_the_recording_opens_from_a_file(quantised, tmp_path):
    quantised[0].save(path := tmp_path / "passes.fxviz")
    assert [g.made_by for g in fxviz.load(path).graphs] == [g.made_by for g in quantised[0].graphs]


def test_a_wrong_pass_among_executorchs_is_named_in_its_own_method(lower):
    from executorch.exir import to_edge

    model = Net()
    with fxviz.record(passes=True) as rec:
        programs = {"a": exported(model), "b": exported(model), "c": exported(Branch())}
        to_edge(programs=programs).transform({"b": [wrong_pass()()]}).to_executorch()
    doc = rec.document
    assert {graph.path for graph in doc.graphs} == {("a",), ("b",), ("c",)}
    assert all(change.before.path == change.after.path for change in doc.changes)
    assert doc.find_graph("OpReplacePass").made_by.phase == ("to_edge",)
    file, line = doc.graphs[-1].made_by.where.rsplit(":", 1)
    assert "to_executorch" in linecache.getline(file, int(line))
    verdict = doc.run(X, method="b")
    assert (verdict.stage.name, verdict.node.target) == ("Wrong", "aten.tanh.default")
    assert doc.run(X, method="a").ok
    assert doc.run(X, method="c").ok


def test_a_wrong_pass_among_xnnpacks_is_named(lower, monkeypatch):
    from executorch.backends.xnnpack._passes import XNNPACKPassManager

    build = XNNPACKPassManager.__init__

    def with_a_wrong_pass(self, *args, **kwargs):
        build(self, *args, **kwargs)
        self.passes = [*self.passes, wrong_pass()]

    monkeypatch.setattr(XNNPACKPassManager, "__init__", with_a_wrong_pass)
    with fxviz.record(passes=True) as rec:
        lower(exported(Net()))
    verdict = rec.document.run(X)
    assert (verdict.stage.name, verdict.node.target) == ("Wrong", "aten.tanh.default")


def test_an_fx_managers_passes_are_stages_or_are_folded():
    manager = PassManager([Idle(), to_tanh, Idle()])
    passes = list(manager.passes)
    with fxviz.record(passes=True) as rec:
        manager(torch.fx.symbolic_trace(Net()))
    first, second = rec.document.graphs
    assert [idle.name for g in (first, second) for idle in g.made_by.idle_after] == ["Idle"] * 2
    assert second.made_by.where == f"{__file__}:{to_tanh.__code__.co_firstlineno}"
    verdict = rec.document.run(X)
    assert (verdict.stage, verdict.node.name) == (second, "sigmoid")
    assert manager.passes == passes


def upstream():
    """The code of every function and method in the modules that can be patched."""
    found = {"finders": list(sys.meta_path)}
    packages = ("torch.export", "torch.fx.passes", "executorch.", "torchao.quantization.pt2e")
    for name, module in list(sys.modules.items()):
        own = list(vars(module).values()) if name.startswith(packages) else []
        own += [
            each
            for kind in own
            if type(kind) is not type(sys) and inspect.isclass(kind)
            for each in vars(kind).values()
        ]
        found[name] = [each.__code__ for each in own if type(each) is type(upstream)]
    return found


def test_a_failed_pass_is_the_last_stage_and_every_patch_is_undone(lower):
    def breaks(gm):
        to_tanh(gm)
        raise ValueError("no good")

    def changed():
        return [name for name, now in upstream().items() if before.get(name, now) != now]

    gm, before = torch.fx.symbolic_trace(Net()), upstream()
    with pytest.raises(Exception, match="breaks"), fxviz.record(passes=True) as rec:
        assert {"torch.export", "executorch.exir.pass_base", "finders"} <= set(changed())
        PassManager([Idle(), breaks])(gm)
    assert changed() == []
    last = rec.document.graphs[-1]
    assert (last.name, last.made_by.error) == ("breaks (failed)", "ValueError: no good")
    assert last["sigmoid"].target.endswith("sigmoid")


def test_other_threads_are_left_alone():
    theirs = torch.fx.symbolic_trace(Net())
    with fxviz.record(torch.fx.symbolic_trace(Net()), passes=True) as rec:
        thread = threading.Thread(target=PassManager([to_tanh]), args=(theirs,))
        thread.start()
        thread.join()
    assert "tanh" in theirs.code
    assert [graph.name for graph in rec.document.graphs] == ["original"]


def test_a_hook_that_upstream_lacks_is_a_warning(monkeypatch):
    from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner

    monkeypatch.delattr(CapabilityBasedPartitioner, "fuse_partitions")
    with fxviz.record(passes=True) as rec:
        PassManager([to_tanh])(torch.fx.symbolic_trace(Net()))
    (warning,) = rec.document.warnings
    assert "CapabilityBasedPartitioner.fuse_partitions" in warning
    assert names(rec.document) == ["to_tanh"]


@pytest.mark.parametrize("edits_a_weight", [False, True])
def test_a_retrace_between_passes_is_a_stage_only_if_something_changed(edits_a_weight):
    def swap(gm):
        (node,) = gm.graph.find_nodes(op="call_function", target=torch.ops.aten.sigmoid.default)
        node.target = torch.ops.aten.tanh.default
        return PassResult(gm, True)

    with fxviz.record(passes=True) as rec:
        module = exported(Net()).module(check_guards=False)  # Its weights are no longer inputs.
        if edits_a_weight:
            module.fc.bias = torch.nn.Parameter(module.fc.bias + 1)
        PassManager([swap])(module)
    doc = rec.document
    assert [name.startswith("before") for name in names(doc)[1:-1]] == [True] * edits_a_weight
    change = doc.changes[-1]
    assert change.before is doc[-2] and change.rewrites() == {"sigmoid -> tanh": 1}
    assert doc.run(X).stage is doc[1]


def test_calibration_is_no_stage(lower):
    with fxviz.record(passes=True) as rec:
        # The guards of a default module are a node, whose arrival is a stage of its own.
        models.quantise(exported(Net()).module(check_guards=False), (X,))
    assert "prepare_pt2e" in names(rec.document)
    assert not [name for name in names(rec.document) if name.startswith("before")]


def test_a_pass_inside_an_adapter_like_arms_has_its_own_name():
    class Adapter(PassBase):
        def __init__(self, graph_pass):
            self.graph_pass = graph_pass

        def call(self, gm):
            return self.graph_pass(gm)

    with fxviz.record(passes=True) as rec:
        Adapter(to_tanh)(torch.fx.symbolic_trace(Net()))
    assert names(rec.document)[-1] == "to_tanh"


def test_the_guard_of_a_programs_module_makes_no_stage():
    def to_tanh(module):
        (node,) = module.graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default)
        node.target = torch.ops.aten.tanh.default

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    with fxviz.record(passes=True) as rec:
        module = torch.export.export(model, (torch.ones(1, 4),)).module()
        rec.wrap(to_tanh)(module)
    assert module.graph.find_nodes(op="call_module", target="_guards_fn")
    assert [graph.name for graph in rec.document.graphs] == ["export", "to_tanh"]
    assert rec.document.changes[0].rewrites() == {"relu -> tanh": 1}
