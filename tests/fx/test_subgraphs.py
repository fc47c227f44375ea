"""Bodies of control flow, and nested GraphModules, are subgraphs."""

import pytest
import torch
from oracle import assert_same_graph, contents
from torch import fx, nn
from torch._higher_order_ops import scan, while_loop
from torch._higher_order_ops.map import map as map_over
from torch.fx.passes.split_module import split_module
from torch.nn.attention.flex_attention import flex_attention

import fxviz


def cond(x, y):
    return torch.cond(x.sum() > 0, lambda x: x + y, lambda x: x - y, (x,))


def nested_cond(x, y):
    return torch.cond(y.sum() > 0, lambda x: cond(x, y), lambda x: x.cos(), (x,))


def loop(x, y):
    return while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * y), (torch.tensor(0), x))[1]


def scanning(x, y):
    return scan(lambda carry, row: (carry + row, carry * row), y[0], x)[1]


def mapping(x, y):
    return map_over(lambda row, other: row + other[0], x, y)


def autocast(x, y):
    with torch.autocast("cpu"):
        return x @ y


def flex(x, y):
    q = x[None, None]
    return flex_attention(q, q, q, score_mod=lambda score, b, h, i, j: score + y[i, j])


def exported(function):
    class Model(nn.Module):
        def forward(self, x, y):
            return function(x, y)

    return torch.export.export(Model(), (torch.randn(16, 16), torch.randn(16, 16)))


@pytest.mark.parametrize(
    ("function", "bodies", "inner"),
    [
        (cond, 2, "aten.sub.Tensor"),
        (nested_cond, 2, "aten.sub.Tensor"),
        (loop, 2, "aten.lt.Scalar"),
        (scanning, 1, "aten.mul.Tensor"),
        (mapping, 1, "aten.add.Tensor"),
        (autocast, 1, "aten.matmul.default"),
        (flex, 2, "aten.add.Tensor"),
    ],
)
def test_bodies_are_subgraphs(function, bodies, inner, tmp_path):
    program = exported(function)
    doc = fxviz.load(program)
    graph = doc.graphs[0]
    assert_same_graph(graph, program.graph)
    (caller,) = [node for node in graph.nodes if node.subgraphs]
    assert len(caller.subgraphs) == bodies
    assert inner in [node.target for body in caller.subgraphs for node in body.walk()]
    ids = [node.id for node in graph.walk()]
    assert len(set(ids)) == len(ids)
    assert doc.warnings == []

    body = caller.subgraphs[0]
    assert graph[f"{caller.id}/{body.name}/{body.nodes[0].name}"] is body.nodes[0]
    outers = [node.outer.node for node in body.nodes if node.outer]
    assert outers and set(outers) <= set(caller.inputs)

    doc.save(tmp_path / "a.fxviz")
    assert contents(fxviz.load(tmp_path / "a.fxviz")) == contents(doc)


def test_a_bodys_inputs_and_outputs_stand_for_outer_values():
    caller = fxviz.load(exported(cond)).graphs[0]["cond"]
    for body, result in zip(caller.subgraphs, ("add", "sub"), strict=True):
        inputs = {node.name: node.outer.node for node in body.nodes if node.op == "placeholder"}
        assert inputs == {"x": "x", "y": "y"}
        assert body.results == [fxviz.Ref(body[result].id)]


def test_nested_graph_modules_get_values_too():
    gm = fx.symbolic_trace(lambda x: (x.relu() + 1).sum(0))
    split = split_module(gm, gm, lambda node: int(node.name == "sum_1"))
    graph = fxviz.load(split, (torch.randn(2, 3),)).graphs[0]
    assert_same_graph(graph, split.graph)
    assert graph["submod_0/submod_0/relu"].outputs[0].shape == (2, 3)
    assert graph["submod_1"].outputs[0].shape == (3,)


def test_a_subgraph_is_a_source_of_its_own():
    body = fxviz.load(exported(cond)).graphs[0]["cond"].subgraphs[0]
    alone = fxviz.load(body).graphs[0]
    assert sorted(alone["add"].inputs) == ["x", "y"]
    assert body.nodes[0].id.startswith("cond/")


def test_an_unflattened_program_keeps_the_models_module_paths():
    inner = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    model = torch.nn.Sequential(inner, torch.nn.Linear(4, 2))
    program = torch.export.export(model, (torch.ones(1, 4),))
    (change,) = fxviz.compare(program, torch.export.unflatten(program)).changes
    nodes = list(change.after.walk())
    assert [n.module for n in nodes if n.op == "call_module"] == ["0", "0.0", "0.1", "1"]
    weights = [f"{n.module}.{n.name}" for n in nodes if n.role == "parameter"]
    assert weights == list(model.state_dict())
    assert all(change.by_before[n.id].after for n in change.before.nodes)
    assert change.counts()["wiring"] == 8 + 4  # The modules' borders, and their calls.
