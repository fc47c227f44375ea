"""Conversions between FX and NIR, made by the real nirtorch and snnTorch."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from oracle import corpus, links_of
from torch import fx, nn

import fxviz

nir = pytest.importorskip("nir")
nirtorch = pytest.importorskip("nirtorch")
snn = pytest.importorskip("snntorch")
export_to_nir = pytest.importorskip("snntorch.export_nir").export_to_nir

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Spike(nn.Module):
    def forward(self, x):
        return (x > 1).float()


class Stateful(nn.Module):
    def forward(self, x, state=None):
        state = x if state is None else state + x
        return state.relu(), state


def lif(tau=0.01):
    ones = np.ones(4)
    return nir.LIF(tau=tau * ones, r=ones, v_leak=0 * ones, v_threshold=ones)


def linear(seed):
    return nir.Linear(np.random.default_rng(seed).random((4, 4), dtype=np.float32))


def nir_graph(edges, **nodes):
    ends = {"input": nir.Input(np.array([4])), "output": nir.Output(np.array([4]))}
    return nir.NIRGraph(ends | nodes, [tuple(edge.split(">")) for edge in edges.split()])


MAP = {Spike: lambda _: lif(), Stateful: lambda _: lif()}


def net(forward, **modules):
    model = type("Net", (nn.Module,), {"forward": forward})()
    model.offset = nn.Parameter(torch.ones(4))
    for name, module in ({key: nn.Linear(4, 4) for key in "abc"} | modules).items():
        model.add_module(name, module)
    return model


def leaky(kind=snn.Leaky, **options):
    """With the reset that NIR has."""
    options |= {"reset_mechanism": "zero", "reset_delay": kind is snn.RSynaptic}
    return kind(beta=torch.full((4,), 0.9), threshold=torch.ones(4), **options)


def leaky_node():
    return exported(nn.Sequential(nn.Linear(4, 4), leaky(init_hidden=True))).nodes["1"]


def exported(model):
    return export_to_nir(model, torch.ones(1, 4), ignore_dims=[0])


def became(doc):
    """Each link's later ids by its earlier ids, without the added nodes."""
    links = links_of(doc.changes[0], kept=True)
    return {before: after for _, before, after in links if before}


def flagged(doc):
    nodes = [node for graph in doc.graphs for node in graph.walk()]
    ids = [n.id for n in nodes if any(note.title == "Lost in conversion" for note in n.notes)]
    assert sorted(ids) == sorted(warning.split("'")[1] for warning in doc.warnings)
    return ids


def test_nested_sequentials_and_custom_leaves_link_to_their_nodes():
    model = nn.Sequential(nn.Sequential(nn.Linear(4, 4), Spike()), nn.Linear(4, 2, bias=False))
    doc = fxviz.compare(model, nirtorch.torch_to_nir(model, MAP))
    assert links_of(doc.changes[0], kept=True) == {
        ("kept", "input_1", "input_1"),
        ("replaced", "_0_0", "_0_0"),
        ("replaced", "_0_1", "_0_1"),
        ("replaced", "_1", "_1"),
        ("kept", "output", "output"),
    }
    assert {link.evidence for link in doc.changes[0].links} == {"structure"}
    assert doc.warnings == []


def residual():
    return net(lambda m, x: m.c(m.lif(m.a(m.a(x))) + m.b(x) + x), lif=Spike())


@pytest.mark.parametrize("saved", [False, True])
def test_a_reused_module_has_two_nodes_and_a_sum_joins_its_reader(saved, tmp_path):
    model = residual()
    graph = nirtorch.torch_to_nir(model, MAP)
    nir.write(tmp_path / "net.nir", graph)
    doc = fxviz.compare(model, tmp_path / "net.nir" if saved else graph)
    same = {name: name for name in ("x", "a", "a_1", "lif", "b", "output")}
    assert became(doc) == same | {"add add_1 c": "c"}
    assert doc.warnings == []


def test_a_leaf_that_was_traced_through_links_as_its_ops():
    model = residual()
    doc = fxviz.compare(fx.symbolic_trace(model), nirtorch.torch_to_nir(model, MAP))
    assert became(doc)["gt float_1"] == "lif"
    assert doc.warnings == []


def test_an_exported_program_links_by_its_modules():
    model = net(lambda m, x: m.b(m.lif(m.a(x)) + 1), lif=Spike())
    program = torch.export.export(model, (torch.ones(1, 4),))
    doc = fxviz.compare(program, nirtorch.torch_to_nir(model, MAP))
    assert became(doc)["p_a_weight p_a_bias linear"] == "a"
    assert flagged(doc) == ["add"]


def test_state_goes_with_its_module_and_is_no_loss():
    def forward(m, x, state=None):
        spikes, state = m.lif(m.a(x), state)
        return m.b(spikes), state

    model = net(forward, lif=Stateful())
    doc = fxviz.compare(model, nirtorch.torch_to_nir(model, MAP, stateful_modules={Stateful}))
    assert links_of(doc.changes[0]) == {
        ("removed", "state", ""),
        ("replaced", "a", "a"),
        ("replaced", "lif getitem getitem_1", "lif"),
        ("replaced", "b", "b"),
    }
    assert doc.warnings == []


@pytest.mark.parametrize("model", [nn.Linear(4, 4), Spike(), Stateful()], ids=type)
def test_a_model_that_is_one_leaf(model):
    doc = fxviz.compare(model, nirtorch.torch_to_nir(model, MAP))
    assert became(doc)[type(model).__name__.lower()] == doc.graphs[1].nodes[0].id
    assert doc.warnings == []


LOSSES = {
    "the constant 1": lambda m, x: m.c(m.a(x) + 1),
    "the parameter 'offset'": lambda m, x: m.c(m.a(x) + m.offset),
    "twice": lambda m, x: m.c((y := m.a(x)) + y),
    "alpha=-1": lambda m, x: m.c(m.a(x).add(m.b(x), alpha=-1)),
}


@pytest.mark.parametrize("what", LOSSES)
def test_a_silent_loss_is_flagged_after_converting_and_before(what):
    model = net(LOSSES[what])
    doc = fxviz.compare(model, nirtorch.torch_to_nir(model, MAP))
    links_of(doc.changes[0])
    assert flagged(doc) == ["add"]
    assert what in doc.warnings[0]
    assert flagged(fxviz.load(model, nir_module_map=MAP)) == ["add"]


def test_two_results_that_nir_adds_up_are_flagged():
    model = net(lambda m, x: (m.a(x), m.b(x)))
    assert flagged(fxviz.compare(model, nirtorch.torch_to_nir(model, MAP))) == ["output"]


def test_weights_trained_after_the_export_are_flagged(tmp_path):
    model = residual()
    nir.write(tmp_path / "net.nir", nirtorch.torch_to_nir(model, MAP))
    model.b.weight.data += 1
    assert flagged(fxviz.compare(model, tmp_path / "net.nir")) == ["b"]


def test_nodes_with_other_names_link_by_their_place():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Dropout(), leaky(init_hidden=True))
    graph = nir.NIRGraph.from_list(nir.Linear(model[0].weight.detach().numpy()), leaky_node())
    doc = fxviz.compare(model, graph)
    ends = {"input_1": "input", "output": "output"}
    assert became(doc) == ends | {"_0": "linear", "_1": "", "_2": "lif"}
    assert doc.warnings == []


@pytest.mark.parametrize(("kind", "options"), [("RLeaky", {}), ("RSynaptic", {"alpha": 0.8})])
def test_a_recurrent_snntorch_neuron_becomes_several_nodes(kind, options):
    recurrent = leaky(getattr(snn, kind), linear_features=4, init_hidden=True, **options)
    last = leaky(init_hidden=True, output=True)
    model = nn.Sequential(nn.Sequential(nn.Linear(4, 4), recurrent), nn.Linear(4, 4), last)
    graph = exported(model)
    state = recurrent.mem
    doc = fxviz.compare(model, graph)
    ends = {"input_1": "input", "output": "output"}
    assert became(doc) == ends | {"_0_0": "0.0", "_0_1": "0.1.lif 0.1.w_rec", "_1": "1", "_2": "2"}
    # RSynaptic always resets a step late.
    assert flagged(doc) == ["_0_1"] * (kind == "RSynaptic")
    assert recurrent.mem is state


def test_a_loop_over_time_links_every_step_to_one_node():
    def forward(m, x):
        mem, spikes = m.lif.reset_mem(), []
        for _ in range(2):
            spike, mem = m.lif(m.a(x), mem)
            spikes.append(spike)
        return torch.stack(spikes)

    model = net(forward, lif=leaky())
    before = set(vars(model))
    nodes = {"a": nirtorch.torch_to_nir(model.a, {}), "lif": leaky_node()}
    graph = nir_graph("input>a a>lif lif>output", **nodes)
    doc = fxviz.compare(model, graph)
    assert became(doc)["a a_1"] == "a"
    assert became(doc)["lif getitem getitem_1 lif_1 getitem_2 getitem_3"] == "lif"
    assert doc.warnings == []
    assert set(vars(model)) == before


def test_an_op_and_the_edge_that_snntorch_drops_are_flagged():
    model = net(lambda m, x: m.lif(m.b(2 * m.c(m.a(x)))), lif=leaky(init_hidden=True))
    graph = exported(model)
    assert ("c", "b") not in graph.edges
    doc = fxviz.compare(model, graph)
    assert "mul" in flagged(doc)
    assert "passes 'c' to 'b', and the NIR graph has no such edge" in doc.warnings[0]


def test_a_reused_module_that_snntorch_makes_a_cycle_is_flagged():
    model = net(lambda m, x: m.b(m.a(m.lif(m.a(x)))), lif=leaky(init_hidden=True))
    doc = fxviz.compare(model, exported(model))
    assert became(doc)["a a_1"] == "a"
    assert {"a", "a_1"} <= set(flagged(doc))


def recurrent(prefix="", tau=0.01):
    a, n, w = (prefix + name for name in ("fc", "lif", "rec"))
    edges = f"input>{a} {a}>{n} {n}>{w} {w}>{n} {n}>output"
    return nir_graph(edges, **{a: linear(0), n: lif(tau), w: linear(1)})


def nested():
    layer = nir_graph("input>n n>w w>n n>output", n=lif(), w=linear(1))
    return nir_graph("input>fc fc>layer layer>output", fc=linear(0), layer=layer)


def imported(graph):
    return nirtorch.nir_to_torch(graph, {nir.LIF: lambda _: Stateful()})


def test_nir_to_torch_links_back_with_its_recurrent_edge():
    graph = recurrent("x.")
    doc = fxviz.compare(graph, imported(graph))
    links = {id: after.split() for id, after in became(doc).items()}
    assert links.pop("x.lif") == ["add", "x_lif", "getitem_1", "getitem_2"]
    assert links == {
        "input": ["input_1"],
        "x.fc": ["x_fc"],
        "x.rec": ["x_rec"],
        "output": ["output"],
    }
    assert doc.warnings == []


def test_nir_to_torch_links_inside_a_nested_graph():
    graph = nested()
    doc = fxviz.compare(graph, imported(graph))
    by_name = {before.split("/")[-1]: after for before, after in became(doc).items()}
    assert by_name["w"] == "layer/layer/w"
    assert all(by_name.values())
    assert doc.warnings == []


def test_a_bias_that_nir_to_torch_drops_is_flagged():
    graph = nir.NIRGraph.from_list(nir.Affine(linear(0).weight, np.full(4, 9, np.float32)))
    module = imported(graph)
    dropped = not torch.allclose(module(torch.zeros(4))[0], torch.full((4,), 9.0))
    assert flagged(fxviz.compare(graph, module)) == ["affine"] * dropped


def test_two_exports_link_by_structure_and_say_what_differs():
    doc = fxviz.compare(recurrent(), recurrent("other_", tau=0.02))
    assert links_of(doc.changes[0]) == {("modified", "lif", "other_lif")}
    assert became(doc)["rec"] == "other_rec"
    table = doc.graphs[1]["other_lif"].blocks[0]
    assert (table.title, table.rows) == ("Differs in", (("tau", "0.01 [4]", "0.02 [4]"),))


def test_names_do_not_outweigh_structure():
    first = nir_graph("input>p p>q q>output", p=lif(), q=lif(0.5))
    second = nir_graph("input>q q>p p>output", q=lif(0.1), p=lif(0.2))
    links = links_of(fxviz.compare(first, second).changes[0])
    assert links == {("modified", "p", "q"), ("modified", "q", "p")}


def test_a_missing_feedback_path_is_a_difference():
    forward = nir_graph("input>a a>n n>output", a=linear(0), n=lif())
    links = links_of(fxviz.compare(recurrent(), forward).changes[0])
    assert links == {("removed", "rec", ""), ("modified", "lif", "n")}


def test_nesting_alone_changes_no_node_that_computes():
    assert links_of(fxviz.compare(nested(), nested()).changes[0]) == set()
    links = links_of(fxviz.compare(recurrent(), nested()).changes[0])
    assert {kind for kind, _, _ in links} == {"added"}
    assert {after.split("/")[-1] for _, _, after in links} == {"layer", "input", "output"}


def test_each_public_file_equals_itself():
    paths = sorted((corpus() / "nir").glob("*.nir"))
    assert paths
    for path in paths:
        assert links_of(fxviz.compare(path, path).changes[0]) == set()


def test_comparing_two_files_imports_no_torch(tmp_path):
    nir.write(tmp_path / "a.nir", recurrent())
    code = "import sys, fxviz; fxviz.compare('a.nir', 'a.nir'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_all_that_cannot_convert_is_marked_at_once():
    def forward(m, x):
        y = m.lif(m.relu(m.a(x))) - m.spike(x) * 2
        return m.b(torch.add(y / 2, x) + m.c(x))

    model = net(forward, relu=nn.ReLU(), spike=Spike(), lif=leaky(init_hidden=True))
    doc = fxviz.load(model, nir_module_map=MAP)
    graph = doc.graphs[0]
    refused = {node.id: node.reason for node in graph if node.status == "fallback"}
    assert list(refused) == ["relu", "lif", "mul", "sub", "truediv", "add"]
    assert "ReLU is not in the module map" in refused["relu"]
    assert "subtraction" in refused["sub"]
    converted = {node.id: node.backend for node in graph if node.status == "delegated"}
    assert converted == dict.fromkeys(["a", "spike", "c", "add_1", "b"], "NIR")
    assert doc.warnings == []


class Dense(nn.Linear):
    def forward(self, x):
        return super().forward(x)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.a(x) + m.b(x),
        lambda m, x: m.a(x).add(m.b(x)),
        lambda m, x: m.a(x).add_(m.b(x)),
        lambda m, x: torch.add(m.a(x), m.b(x)),
        lambda m, x: m.a(x)[0:1],
        lambda m, x: m.a(x).relu(),
        lambda m, x: m.dense(x),
    ],
)
def test_the_verdict_is_nirtorchs_own(forward):
    model = net(forward, dense=Dense(4, 4))
    try:
        nirtorch.torch_to_nir(model, MAP)
        refused = False
    except (ValueError, KeyError):
        refused = True
    graph = fxviz.load(model, nir_module_map=MAP).graphs[0]
    assert any(node.status == "fallback" for node in graph) == refused


def test_a_model_that_cannot_be_traced_gives_the_cause():
    model = net(lambda m, x: m.a(x) if x.sum() > 0 else x)
    with pytest.raises(fxviz.FxvizError, match=r"Net could not be traced.*control flow"):
        fxviz.load(model, nir_module_map=MAP)
