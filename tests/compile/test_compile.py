"""`record()` round `torch.compile`, and the links between the stages of a compile."""

import json
import logging
import os
import re
import subprocess
import sys

import pytest
import torch
from oracle import corpus, links_of
from torch import fx

import fxviz

pytestmark = pytest.mark.slow
SCRIPT = """
import sys, torch, fxviz

def model(x, w):
    y = (x @ w).relu()
    torch._dynamo.graph_break()
    return torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,))

compiled = torch.compile(model, backend="aot_eager")
w = torch.randn(4, 4, requires_grad=True)
with fxviz.record() as rec:
    compiled(torch.randn(3, 4), w).sum().backward()
    with torch.no_grad():
        compiled(torch.randn(5, 4), w)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        (w * 2).sum().backward()
rec.document.save(sys.argv[1])
"""


def test_record_agrees_with_the_log_file(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    environment = os.environ | {"TORCH_TRACE": str(tmp_path / "trace")}
    command = [sys.executable, tmp_path / "train.py", tmp_path / "live.fxviz"]
    subprocess.run(command, env=environment, check=True)
    live, logged = fxviz.load(tmp_path / "live.fxviz"), fxviz.load(tmp_path / "trace")

    def events(section):
        return [event for each in section.accounts for event in each.events]

    def said(doc):
        def tensors(node):  # Text leaves out the results that nothing picks.
            return [value for value in node.outputs if value.kind not in ("none", "unknown")]

        graphs = [
            (g.name, g.kind, g.path, [(n.id, n.target, n.inputs, tensors(n)) for n in g.walk()])
            for g in doc.graphs
        ]
        # Only a live compile knows the class of a method.
        outline = [(s.path, s.title.rpartition(".")[2], s.where, events(s)) for s in doc.outline]
        return graphs, [(change.before.name, change.after.name) for change in doc.changes], outline

    assert said(live) == said(logged)
    kinds = {graph.kind for graph in live.graphs}
    assert {"aot_inference_graph", "aot_forward_graph", "compiled_autograd_graph"} <= kinds
    assert {"graph break", "recompile"} <= {e.kind for s in live.outline for e in events(s)}


def trained(x, w):
    hidden = (x @ w).relu()
    return hidden.sin()


def record_training():
    torch.compiler.reset()
    compiled = torch.compile(trained, backend="aot_eager")
    inputs = torch.randn(3, 4), torch.randn(4, 4, requires_grad=True)
    with fxviz.record() as rec:
        compiled(*inputs).sum().backward()
    return rec.document, lambda: compiled(*inputs)


def test_the_stages_of_a_compile_are_a_tree():
    doc, _ = record_training()
    changes = {change.after.kind: change for change in doc.changes}
    forward, backward = changes["aot_forward_graph"], changes["aot_backward_graph"]
    assert forward.before is backward.before and forward.before.kind == "aot_joint_graph"
    for change in doc.changes:
        links_of(change)
        calls = [k for k in change.links if k.before and k.after and k.after[0] != "output"]
        assert "structure" not in {link.evidence for link in calls}
    assert [forward.by_before[name].kind for name in ("sin", "cos")] == ["kept", "elsewhere"]
    assert [backward.by_before[name].kind for name in ("sin", "cos")] == ["elsewhere", "kept"]
    origins = {n.name: [o.name for o in n.history()[0].nodes] for n in forward.after.nodes}
    assert (origins["mm"], origins["relu"]) == (["matmul"], ["hidden"])


def test_recording_changes_nothing_and_says_when_it_heard_nothing():
    _, again = record_training()
    handlers = logging.getLogger("torch.__trace").handlers[:]
    with torch.compiler.set_stance("fail_on_recompile"), fxviz.record() as rec:
        again()
    assert logging.getLogger("torch.__trace").handlers == handlers
    assert rec.document.graphs == [] and "torch.compiler.reset()" in rec.document.warnings[0]
    with pytest.raises(fxviz.FxvizError, match="Nothing was compiled"):
        fxviz.show(rec.document)


def test_inputs_keep_their_identity_when_weights_are_lifted_before_them():
    torch.compiler.reset()
    weight = torch.nn.Parameter(torch.ones(3))
    weight.grad = torch.ones(3)
    with fxviz.record() as rec:
        torch.compile(torch.optim.Adam([weight]).step, backend="aot_eager")()
    (change,) = rec.document.changes
    assert any(node.op == "get_attr" for node in change.before.nodes)
    (gradient,) = (node for node in change.before.nodes if node.op == "placeholder")
    # Of all the inputs, only the gradient is never written to.
    written = {node.inputs[0] for node in change.after.nodes if "copy_" in node.target}
    inputs = [node.id for node in change.after.nodes if node.op == "placeholder"]
    assert list(change.by_before[gradient.id].after) == [id for id in inputs if id not in written]


def test_a_backward_graph_has_none_of_the_forward_graphs_kernels(tmp_path):
    # With symbolic sizes, backward is compiled straight after forward, and its maps are not reset.
    code = (
        "import torch; w = torch.ones(4, 4, requires_grad=True);"
        "torch.compile(lambda w: (w @ w).sin()[1:], dynamic=True)(w).sum().backward()"
    )
    settings = {"TORCH_TRACE": str(tmp_path / "trace"), "INDUCTOR_PROVENANCE": "1"}
    settings["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "cache")
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)
    graphs = fxviz.load(tmp_path / "trace").graphs
    forward, backward = (
        [g for g in graphs if g.name.endswith(end)][-1] for end in ("(forward)", "(backward)")
    )
    assert "kernel" in forward["mm"].values
    assert backward["mm"].op == "placeholder" and "kernel" not in backward["mm"].values
    assert "kernel" in backward["cos"].values


def test_a_cache_hit_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    outcomes = []
    for _ in range(2):
        torch.compiler.reset()
        with fxviz.record() as rec:
            torch.compile(lambda x: x @ x)(torch.ones(4, 4))
        outcomes.append({lookup.outcome for lookup in rec.document.compiles[0].caches})
    assert any("provenance=True" in warning for warning in rec.document.warnings)
    assert outcomes == [{"miss"}, {"hit"}]


@pytest.mark.parametrize("name", ["jit_log", "aot_debug_handle_log"])
def test_links_agree_with_the_provenance_maps(name):
    path = corpus() / "traces" / f"inductor_provenance_{name}.txt"
    payload = re.search(r"provenance_tracking_node_mappings.*\n((?:\t.*\n)+)", path.read_text())
    maps = json.loads(payload[1])
    doc = fxviz.load(path)
    (change,) = [c for c in doc.changes if c.after.kind == "after_post_grad_graph"]
    links_of(change)
    pairs = [(b, a) for a, bs in maps["postToPre"].items() for b in bs if a in change.after]
    assert len(pairs) > 3
    for b, a in pairs:
        link = change.by_after[a]
        assert b in link.before and link.evidence == "provenance"


def test_a_save_holds_the_compiles_and_ranks_that_are_picked(tmp_path):
    doc = fxviz.load(corpus() / "traces" / "multi_rank_messy_input")
    (path,) = {graph.path for graph in doc.graphs if graph.path[0] == "rank 1"}
    doc.save(tmp_path / "one.fxviz", ranks=[1], compiles=[path[1]])
    assert {graph.path for graph in fxviz.load(tmp_path / "one.fxviz").graphs} == {path}
    assert not any(graph.loaded for graph in doc.graphs if graph.path != path)
    with pytest.raises(fxviz.FxvizError, match="no rank 'rank 7'"):
        doc.save(tmp_path / "none.fxviz", ranks=[7])


def test_the_first_collective_on_which_two_ranks_differ(tmp_path):
    import torch.distributed._functional_collectives

    ops = torch.ops._c10d_functional

    def rank(second):
        graph = fx.Graph()
        x = graph.placeholder("x")
        for how in ("sum", second, "avg"):
            x = graph.call_function(ops.all_reduce.default, (x, how, "0"))
            x = graph.call_function(ops.wait_tensor.default, (x,))
        graph.output(x)
        return graph

    assert fxviz.compare(rank("sum"), rank("sum")).warnings == []
    (warning,) = fxviz.compare(rank("sum"), rank("max")).warnings
    assert re.search("Collective 2 .*'sum'.*'max'.*all_reduce_default_1", warning)

    fxviz.compare(rank("sum"), rank("secret")).save(tmp_path / "shared.fxviz", source=False)
    (shared,) = fxviz.load(tmp_path / "shared.fxviz").warnings
    assert re.search("Collective 2 is the first that differs.*all_reduce_default_1", shared)
    assert "secret" not in shared
