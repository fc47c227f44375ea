"""A compile under `record()` is read from its GraphModules, and can be run."""

import functools

import models
import pytest
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint

import fxviz

aten = torch.ops.aten


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.norm, self.decode = nn.Linear(8, 6), nn.BatchNorm1d(6), nn.Linear(6, 2)

    @passing_on
    def forward(self, x):
        return self.decode(self.norm(self.encode(x)).tanh())


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].cos()


def train(function, *inputs, backend="aot_eager", **options):
    torch.compiler.reset()
    with fxviz.record() as rec:
        torch.compile(function, backend=backend, **options)(*inputs).sum().backward()
    return rec.document


def halves(doc):
    return (
        next(g for g in doc.graphs if g.kind == f"aot_{k}_graph") for k in ("forward", "backward")
    )


def calls(graph, target=""):
    return [n for n in graph.nodes if n.op == "call_function" and n.target.startswith(target)]


@pytest.fixture(scope="module")
def net():
    model = Net()
    return model, train(model, torch.randn(4, 8), dynamic=True)


def test_ops_have_modules_named_arguments_and_whole_stacks(net):
    model, doc = net
    forward, _ = halves(doc)
    products = calls(forward, "aten.addmm")
    assert [node.module for node in products] == ["encode", "decode"]
    assert list(products[0].args) == ["self", "mat1", "mat2"]
    assert [frame.function for frame in products[0].source][:2] == ["wrapper", "forward"]
    assert calls(forward, "aten.tanh")[0].module_class.endswith(".Net")
    weights = {f"{n.module}.{n.look.label}" for n in forward.nodes if n.role == "parameter"}
    assert weights == dict(model.named_parameters()).keys()


def test_a_compile_is_titled_by_the_users_module_and_not_its_decorator(net):
    section = net[1].outline[-1]
    assert (section.title, section.where.rpartition(":")[0]) == ("Net.forward", __file__)


def test_the_rest_of_a_function_is_titled_by_that_function():
    class Broken(nn.Module):
        def forward(self, x):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos() * self.training

    doc = train(Broken(), torch.ones(2, requires_grad=True), backend="eager")
    line = Broken.forward.__code__.co_firstlineno + 2
    assert doc.outline[-1].title == f"Broken.forward, resumed at line {line}"


def test_a_backward_op_names_the_forward_op_that_it_differentiates(net):
    forward, backward = halves(net[1])
    for node in calls(backward, "aten.mm") + calls(backward, "aten.tanh_backward"):
        origin = forward[node.values["forward_op"]]
        assert origin.look.label == {"mm": "addmm", "tanh_backward": "tanh"}[node.look.label]
        assert (node.module, node.values["forward_op"]) == (
            origin.module,
            origin.values["forward_op"],
        )
    assert [node.module for node in calls(backward, "aten.mm")] == ["decode", "decode", "encode"]


def test_a_run_takes_new_inputs_and_leaves_the_model_alone(net):
    model, doc = net
    state = {name: value.clone() for name, value in model.state_dict().items()}
    verdict = doc.run(torch.randn(9, 8))
    assert verdict.ok, verdict
    assert [ruling.state for _, ruling in verdict.rulings] == ["reference", *["agrees"] * 5]
    torch.testing.assert_close(dict(model.state_dict()), state)
    with pytest.raises(fxviz.FxvizError, match="f64"):
        doc.run(torch.randn(4, 8, dtype=torch.float64))


def test_a_stage_becomes_a_module_that_takes_the_users_inputs(net):
    model, doc = net
    x, gradient = torch.randn(5, 8), torch.randn(5, 2)
    forward, _ = halves(doc)
    torch.testing.assert_close(forward.to_fx()(x), expected := model(x))
    result, *gradients = forward.incoming.before.to_fx()(x, gradient)
    wanted = torch.autograd.grad(expected, list(model.parameters()), gradient)
    torch.testing.assert_close([result, *gradients], [expected, *wanted])


def test_a_wrong_gradient_is_blamed_on_its_backward_op():
    def spoil(joint, inputs, **options):
        forward, backward = torch._functorch.partitioners.default_partition(
            joint, inputs, **options
        )
        (node,) = backward.graph.find_nodes(op="call_function", target=aten.tanh_backward.default)
        node.target = aten.sigmoid_backward.default
        backward.recompile()
        return forward, backward

    backend = aot_autograd(fw_compiler=lambda gm, _: make_boxed_func(gm), partition_fn=spoil)
    verdict = train(Net(), torch.randn(4, 8), backend=backend).run()
    assert (verdict.stage.kind, verdict.node.id) == ("aot_backward_graph", "tanh_backward")
    assert "The gradient of " in str(verdict)


def test_checkpoints_custom_functions_masks_and_autocast_run_as_they_were_compiled():
    def step(x, w):
        y = Sine.apply(checkpoint(lambda x: (x @ w).tanh(), x, use_reentrant=False))
        return y[y > 0]

    x, w = torch.randn(4, 4), torch.randn(4, 4, requires_grad=True)
    with torch.autocast("cpu"), torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        doc = train(step, x, w, fullgraph=True)
    verdict = doc.run(x, w)
    assert verdict.ok, verdict


@pytest.mark.slow
def test_both_sides_of_a_llama_have_their_modules_and_equal_layers():
    model, inputs = models.llama(2)
    for graph in halves(train(model.train(), *inputs)):
        ops = calls(graph)
        assert sum(bool(node.module) for node in ops) >= 0.95 * len(ops)
        assert {node.module for node in ops} <= dict(model.named_modules()).keys()
        # The first layer alone is recomputed in part, from the embedding.
        ops = [
            n
            for n in ops
            if ("backward" in n.meta.get("partitioner_tag", "")) == ("back" in graph.kind)
        ]
        first, second = (
            sorted(n.target for n in ops if f"{n.module}.".startswith(f"model.layers.{layer}."))
            for layer in range(2)
        )
        assert len(first) > 50 and first == second
