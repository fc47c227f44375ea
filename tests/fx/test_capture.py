"""A Document says what the FX graph says, whichever tracer made it."""

import functools
import operator

import models
import pytest
import torch
from functorch.compile import make_boxed_func
from oracle import assert_same_graph, assert_same_values
from torch import fx, nn
from torch._dynamo.backends.common import aot_autograd
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.shape_prop import ShapeProp

import fxviz

MODELS = [models.resnet, models.llama, models.bert, models.vit]


def compiled_graphs(model, inputs, aot=False, **options):
    graphs = []

    def keep(gm, _):
        # Read at once, as a user's backend would, since Dynamo clears the graph afterwards.
        graph = fxviz.load(gm).graphs[0]
        assert_same_graph(graph, gm.graph)
        graphs.append(graph)
        return make_boxed_func(gm) if aot else gm

    torch._dynamo.reset()
    backend = aot_autograd(fw_compiler=keep, bw_compiler=keep) if aot else keep
    result = torch.compile(model, backend=backend, **options)(*inputs)
    if aot:
        result.sum().backward()
    return graphs


@pytest.mark.parametrize("build", MODELS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_export(build, dynamic):
    model, inputs = build()
    program = export(model, inputs, dynamic_shapes=({0: Dim.DYNAMIC},) if dynamic else None)
    doc = fxviz.load(program)
    (graph,) = doc.graphs
    assert_same_graph(graph, program.graph)
    assert doc.warnings == []
    assert isinstance(graph["inputs"].outputs[0].shape[0], str) == dynamic
    for node in graph.nodes:
        if stack := node.live.meta.get("nn_module_stack"):
            assert (node.module, node.module_class) == list(stack.values())[-1]
    parameters = {node.name for node in graph.nodes if node.role == "parameter"}
    assert parameters == set(program.graph_signature.inputs_to_parameters)


@pytest.mark.parametrize("build", MODELS)
@pytest.mark.parametrize("tracer", ["make_fx", "dynamo", "dynamo_aten"])
@pytest.mark.slow
def test_other_tracers(build, tracer):
    model, inputs = build()
    torch._dynamo.reset()
    if tracer == "make_fx":
        gm = make_fx(model, _error_on_data_dependent_ops=False)(*inputs)
    else:
        gm = torch._dynamo.export(model, aten_graph=tracer == "dynamo_aten")(*inputs).graph_module
    doc = fxviz.load(gm)
    assert_same_graph(doc.graphs[0], gm.graph)
    assert doc.warnings == []
    assert len(doc.graphs[0].nodes[0].outputs[0].shape) == inputs[0].dim()


@pytest.mark.parametrize("build", MODELS)
@pytest.mark.parametrize("aot", [False, True])
@pytest.mark.slow
def test_compile_backends_keep_real_module_paths(build, aot):
    model, inputs = build()
    graphs = compiled_graphs(model, inputs, aot)
    assert len(graphs) >= (2 if aot else 1)
    for graph in (max(graphs, key=lambda g: len(g.nodes)), graphs[-1]):
        paths = {node.module for node in graph.nodes}
        assert len(paths) > 5
        assert paths <= dict(model.named_modules()).keys()


def test_a_compile_backend_tells_weights_from_inputs():
    (graph,) = compiled_graphs(*models.small(), dynamic=True)
    roles = {(node.module, node.look.label): node.role for node in graph.nodes if node.role}
    assert roles["head.0", "weight"] == "parameter"
    assert roles["", "calls"] == "buffer"
    assert graph["l_x_"].role == "input"
    assert graph.ranges[graph["l_x_"].outputs[0].shape[0]] == (2, None)


def test_symbolic_trace_gets_values_from_example_inputs():
    # Of the four transformers models, only ResNet's body can be traced symbolically.
    model, inputs = models.resnet()
    stages = nn.Sequential(model.resnet.embedder.embedder, *model.resnet.encoder.stages)
    gm = fx.symbolic_trace(stages)
    assert all(not node.outputs for node in fxviz.load(gm).graphs[0].nodes)

    doc = fxviz.load(gm, inputs)
    interpreter = fx.Interpreter(gm, garbage_collect_values=False)
    interpreter.run(*inputs)
    assert_same_graph(doc.graphs[0], gm.graph)
    assert doc.warnings == []
    for node in doc.graphs[0].nodes[:-1]:
        assert_same_values(node.outputs, interpreter.env[node.live])
    assert all("val" not in node.meta for node in gm.graph.nodes)


def test_shape_prop_results_are_read():
    gm = fx.symbolic_trace(nn.Sequential(nn.Linear(4, 2)))
    ShapeProp(gm).propagate(torch.randn(3, 4))
    assert fxviz.load(gm).graphs[0]["_0"].outputs == [
        fxviz.Value("tensor", "float32", (3, 2), (2, 1))
    ]


def test_a_node_that_fails_on_the_examples_costs_only_what_depends_on_it():
    gm = fx.symbolic_trace(lambda x: (x.relu(), (x @ x).sin()))
    doc = fxviz.load(gm, (torch.randn(2, 3),))
    graph = doc.graphs[0]
    assert graph["relu"].outputs[0].shape == (2, 3)
    assert graph["matmul"].outputs == graph["sin"].outputs == []
    assert len(doc.warnings) == 1 and "'matmul' failed" in doc.warnings[0]


def test_a_bare_graph():
    live = fx.Graph()
    x = live.placeholder("x")
    live.output(live.call_function(operator.mul, (x, x)))
    graph = fxviz.load(live, torch.zeros(5, dtype=torch.int8)).graphs[0]
    assert_same_graph(graph, live)
    assert (graph["mul"].target, str(graph["mul"].outputs[0])) == ("operator.mul", "i8[5]")


def test_a_model_on_the_meta_device():
    with torch.device("meta"):
        model, inputs = models.resnet()
    for source in (model, fx.symbolic_trace(model.resnet.embedder.embedder)):
        doc = fxviz.load(source, inputs)
        assert doc.warnings == []
        assert {v.device for node in doc.graphs[0].nodes for v in node.outputs} == {"meta"}


@functools.cache
def small():
    model, inputs = models.small()
    shapes = ({0: Dim("batch", min=2, max=64)},)
    return fxviz.load(export(model, inputs, dynamic_shapes=shapes).run_decompositions({})).graphs[0]


def test_roles():
    roles = {node.name: node.role for node in small().nodes}
    assert [roles[name] for name in ("x", "p_fc_weight", "b_calls", "c_offset", "output")] == [
        *("input", "parameter", "buffer", "constant", "output")
    ]
    assert (roles["add"], roles["linear"]) == ("mutation", None)


def test_arguments_have_their_schema_names():
    assert small()["linear"].args == {
        "input": fxviz.Ref("x"),
        "weight": fxviz.Ref("p_fc_weight"),
        "bias": fxviz.Ref("p_fc_bias"),
    }
    gm = fx.symbolic_trace(lambda x: torch.softmax(x.transpose(0, 1), 1).view(2, 3, -1))
    names = [list(node.args) for node in fxviz.load(gm).graphs[0].nodes[1:4]]
    assert names == [["self", "dim0", "dim1"], ["self", "dim"], ["self", "arg1", "arg2", "arg3"]]


def test_an_edge_knows_its_output():
    graph = small()
    split = next(node for node in graph.nodes if "split" in node.target)
    assert [graph[user].args["self"].output for user in split.users] == [0, 1]
    network = graph.to_networkx()
    assert list(network) == [node.id for node in graph.nodes]
    assert [output for _, _, output in network.out_edges(split.id, data="output")] == [0, 1]
    assert network.nodes["linear_1"]["module"] == "head.0"
    assert network.nodes["x"]["outputs"] == graph["x"].outputs


def test_symbolic_sizes_keep_their_ranges():
    batch, width = small()["x"].outputs[0].shape
    assert (small().ranges[batch], width) == ((2, 64), 4)


def test_source_frames_are_the_users():
    frame = small()["linear"].source[-1]
    assert frame.file == models.__file__
    assert frame.code == "left, right = self.fc(x).split(4, dim=1)"
    assert small().lines[frame.file][frame.line - 1].strip() == "self.calls.add_(1)"


def test_meta_is_bounded_text_with_no_weights():
    gm = fx.symbolic_trace(lambda x: x + 1)
    loop = []
    loop.append(loop)
    meta = {"long": "x" * 10**6, "tensor": [torch.full((3,), 1234.5)], "loop": loop, 7: range(9)}
    list(gm.graph.nodes)[1].meta.update(meta)
    read = fxviz.load(gm).graphs[0]["add"].meta
    assert len(read["long"]) <= 400
    assert (read["tensor"], read["7"]) == ("[Tensor(f32[3])]", "range(0, 9)")


def test_one_odd_node_never_costs_the_graph():
    class Hostile(torch.Tensor):
        @property
        def layout(self):
            raise RuntimeError("no layout")

    gm = fx.symbolic_trace(lambda x: (x + 1).relu())
    list(gm.graph.nodes)[1].meta["val"] = torch.ones(1).as_subclass(Hostile)
    doc = fxviz.load(gm)
    assert [node.inputs for node in doc.graphs[0].nodes] == [[], ["x"], ["add"], ["relu"]]
    assert doc.warnings == ["Node 'add' could not be fully described (RuntimeError: no layout)."]


def test_a_module_whose_shapes_do_not_fit_is_drawn_up_to_that_op():
    class Mismatched(nn.Module):
        def forward(self, x):
            return x.relu() @ x

    doc = fxviz.load(Mismatched(), (torch.randn(2, 3),))
    assert len(doc.warnings) == 1 and "Mismatched raised RuntimeError" in doc.warnings[0]
    assert doc.graphs[0]["relu"].outputs[0].shape == (2, 3)
    (note,) = doc.graphs[0]["matmul"].notes
    assert note.severity == "error" and "relu: f32[2, 3]; x: f32[2, 3]" in note.text


def test_keyword_inputs_and_dynamic_shapes_reach_export():
    model, (x,) = models.small()
    doc = fxviz.load(model, example_kwargs={"x": x}, dynamic_shapes={"x": {0: Dim("n")}})
    assert isinstance(doc.graphs[0]["x"].outputs[0].shape[0], str)


def test_what_dynamo_export_returns_is_a_source():
    result = torch._dynamo.export(torch.nn.Linear(2, 2))(torch.ones(2))
    assert_same_graph(fxviz.load(result).graphs[0], result.graph_module.graph)
