"""A `TORCH_TRACE` log that the installed torch writes, checked against what its backend saw."""

import json
import os
import re
import subprocess
import sys

import pytest

from fxviz import load

pytestmark = pytest.mark.slow


def named(doc, name):
    return next(graph for graph in doc.graphs if graph.name == name)


PROGRAM = """
import json, sys, torch
from torch._dynamo.backends.common import aot_autograd
from functorch.compile import make_boxed_func

seen = []

def describe(gm, _):
    def value(node):
        val = node.meta.get("val")
        if isinstance(val, torch.Tensor) and node.op != "output":
            return [str(val.dtype)[6:], list(map(str, val.shape)), list(map(str, val.stride()))]
    seen.append([[n.name, n.op, [i.name for i in n.all_input_nodes], value(n)]
                 for n in gm.graph.nodes])
    return make_boxed_func(gm.forward)

backend = aot_autograd(fw_compiler=describe)

def train(x, w):
    return (x @ w).sin().sum()

def broken(x):
    y = x.cos()
    print("between")
    return y + 1

def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

def product(x, w):
    return x @ w

x, w = torch.randn(4, 8), torch.randn(8, 8, requires_grad=True)
torch.compile(train, backend=backend)(x, w).backward()
for rows in (4, 5):
    torch.compile(broken, backend=backend)(torch.randn(rows, 8))
torch.compile(branch, backend=backend)(x)
loss = train(x, w)
with torch._dynamo.compiled_autograd._enable(torch.compile(backend=backend)):
    loss.backward()
json.dump(seen, open(sys.argv[1], "w"))
# A lone matrix product goes through Inductor with no C++ to compile.
torch.compile(product)(x, w).backward(torch.ones(4, 8))
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compile")
    (folder / "program.py").write_text(PROGRAM)
    env = {
        "TORCH_TRACE": str(folder / "trace"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),
        "INDUCTOR_PROVENANCE": "1",
        # Otherwise Inductor compiles a program for each instruction set, to see which work.
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
    }
    command = [sys.executable, folder / "program.py", folder / "seen.json"]
    subprocess.run(command, env=os.environ | env, check=True)
    return load(folder / "trace"), json.loads((folder / "seen.json").read_text())


def test_parsed_graphs_equal_those_that_the_backend_saw(written):
    doc, seen = written
    kinds = ("aot_forward_graph", "aot_backward_graph", "aot_inference_graph")
    graphs = [graph for graph in doc.graphs if graph.kind in kinds][:-2]
    assert len(graphs) == len(seen) == 8
    assert doc.warnings == []
    for graph, nodes in zip(graphs, seen, strict=True):
        assert [[n.id, n.op, n.inputs] for n in graph] == [n[:3] for n in nodes], graph.name
        for name, _, _, value in nodes:
            if value:
                (got,) = graph[name].outputs
                assert [got.dtype, list(map(str, got.shape)), list(map(str, got.stride))] == value
    assert any(isinstance(v.shape[0], str) for n in graphs[4] for v in n.outputs if v.shape)
    assert len(graphs[6]["cond"].subgraphs) == 2


def test_training_is_a_tree_with_forward_and_backward_told_apart(written):
    doc, _ = written
    path = doc.graphs[-1].path
    tree = {
        change.after.name.partition(" ")[2]: change.before.name.partition(" ")[2]
        for change in doc.changes
        if change.after.path == path
    }
    assert tree["aot_joint_graph"] == "after_pre_grad_graph"
    assert tree["aot_forward_graph"] == tree["aot_backward_graph"] == "aot_joint_graph"
    assert tree["before_post_grad_graph (forward)"] == "aot_forward_graph"
    assert tree["before_post_grad_graph (backward)"] == "aot_backward_graph"
    # Its name has changed between releases.
    (last,) = tree.keys() & {f"{name}_post_grad_graph (forward)" for name in ("inductor", "after")}
    assert tree[last] == "after_pre_grad_graph"
    final = named(doc, f"{path[0]} {last}")
    assert "extern_kernels.mm(" in final["mm"].blocks[-1].text


def test_compiled_autograd_is_labelled(written):
    names = [graph.name for graph in written[0].graphs if "(Compiled Autograd)" in graph.name]
    assert "!0 compiled_autograd_graph (Compiled Autograd)" in names
    assert any(re.match(r"!0/\d+/0 aot_inference_graph", name) for name in names)
    assert all(name.startswith("!") for name in names)


def test_the_outline_explains_breaks_and_recompiles(written):
    sections = {section.path[0]: section for section in written[0].outline}
    compiles = {each.id: each for each in written[0].compiles}
    (broke,) = compiles["1/0"].breaks
    line = PROGRAM.splitlines().index('    print("between")') + 1
    assert (broke.kind, broke.code) == ("graph break", 'print("between")')
    assert broke.where.endswith(f"program.py:{line}") and "`print`" in broke.text
    assert sections["1/0"].abandoned and not sections["1/0_1"].abandoned
    assert sections["1/0_1"].title == "broken"
    assert sections["1/0_1"].where.endswith(f"program.py:{line - 2}")
    recompile = compiles["1/1"].recompile_reasons[0]
    assert recompile.kind == "recompile" and "expected 4, actual 5" in recompile.text


def test_saved_activations_have_their_bytes(written):
    forward = named(written[0], "0/0 aot_forward_graph")
    assert forward.overlays["saved_bytes"].values["mm"] == 4 * 8 * 4
    assert forward["mm"].blocks[-1].title == "Saved for backward"
    taken = {name for name, op, _, _ in written[1][1] if op == "placeholder"}
    assert taken == {"primals_1", "mm", "tangents_1"}
    assert forward.summary["Saved for backward"].queries == ("primals_1", "mm")
