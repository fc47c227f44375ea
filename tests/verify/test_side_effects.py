"""A run leaves the process as it was: its modes, its generators and the model's attributes."""

import contextlib
import gc
from types import SimpleNamespace

import pytest
import torch
from torch import fx, nn
from torch.autograd import forward_ad
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager
from torch.nn.attention import SDPBackend, sdpa_kernel

import fxviz

aten = torch.ops.aten
TABLE = torch.arange(4.0)


def modes():
    torch.autocast_increment_nesting()
    return {
        "autocast depth": torch.autocast_decrement_nesting(),
        "autocast": (torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")),
        "grad": (torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()),
        "inference": torch.is_inference_mode_enabled(),
        "transforms": torch._C._functorch.get_dynamic_layer_stack_depth(),
        "requires_grad_": torch._C._functorch.get_inplace_requires_grad_allowed(),
        "hooks": torch._C._autograd._saved_tensors_hooks_is_enabled(),
        "dual": forward_ad._current_level,
        "attention": torch.backends.cuda.flash_sdp_enabled(),
        "keys": str(torch._C._dispatch_tls_local_include_set()),
    }


def pick(x, index):
    """It raises for an index over 3."""
    return x.sin() * TABLE[index].sum()


def under(mode):
    def function(x, index):
        with mode():
            y = pick(x, index)
        return y + 1

    return function


def dual(x, index):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(pick(forward_ad.make_dual(x, x.cos()), index)).tangent


FUNCTIONS = {
    "vmap": lambda x, i: torch.vmap(torch.vmap(lambda v: pick(v, i)), 1)(x) + 1,
    "grad": lambda x, i: torch.func.grad(lambda v: pick(v, i).sum())(x),
    "vmap of grad": lambda x, i: torch.vmap(torch.func.grad(lambda v: pick(v, i).sum()))(x),
    "jvp": lambda x, i: torch.func.jvp(lambda v: pick(v, i), (x,), (x.cos(),)),
    "dual level": dual,
    "autocast": under(lambda: torch.autocast("cpu", torch.float16)),
    "inference": under(torch.inference_mode),
    "no grad": under(torch.no_grad),
    "attention": under(lambda: sdpa_kernel(SDPBackend.MATH)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_a_graph_that_enters_a_mode_agrees_and_leaves_it_even_if_a_node_raises(name):
    torch.compiler.reset()
    x, before = torch.randn(3, 3), modes()
    with fxviz.record() as rec:
        torch.compile(FUNCTIONS[name], backend="aot_eager", fullgraph=True)(x, torch.tensor([1]))
    verdict = rec.document.run(x, torch.tensor([2]))
    assert verdict.ok, verdict
    if "vmap" in name:  # A batched value has another layout than the traced op's.
        assert all(n.values.get("max_abs_error", 0) < 1e-5 for n in rec.document[-1].walk())
    assert modes() == before
    assert "out of bounds" in str(rec.document.run(x, torch.tensor([9])))
    gc.collect()
    assert modes() == before
    with forward_ad.dual_level():
        torch.randn(1)


def test_a_fault_under_vmap_is_found_and_the_callers_own_modes_stay():
    class Rows(nn.Module):
        def forward(self, x):
            return torch.vmap(torch.sin)(x) * 2

    x = torch.randn(3, 3)
    module = torch.export.export(Rows(), (x,)).module()
    with fxviz.record(module) as rec:
        (node,) = module.graph.find_nodes(op="call_function", target=aten.sin.default)
        node.target = aten.cos.default
        rec.step("wrong")
    with torch.autocast("cpu"), torch.inference_mode():
        before = modes()
        verdict = rec.document.run(x)
        assert modes() == before
    assert verdict.max_abs_error == pytest.approx(float((x.sin() - x.cos()).abs().max()) * 2)
    assert verdict.node.id == "sin"


def test_computing_shapes_leaves_a_mode_that_the_graph_does_not():
    graph, before = fx.Graph(), modes()
    graph.call_function(torch.autograd.grad_mode._enter_inference_mode, (True,))
    graph.call_function(torch.amp._enter_autocast, ("cpu",))
    graph.output(graph.call_function(torch.sin, (graph.placeholder("x"),)))
    fxviz.load(fx.GraphModule(nn.Module(), graph), (torch.ones(2),))
    assert modes() == before


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this build has no MKL")
def test_weights_that_mkl_packed_give_the_true_result_every_time():
    """A copy of one is valid only if it happens to be aligned as the original is."""
    weight, x = torch.randn(32, 32), torch.randn(8, 32)
    root, graph = nn.Module(), fx.Graph()
    root.weight = weight
    root.packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, 8)
    inputs = graph.placeholder("x"), graph.get_attr("packed"), graph.get_attr("weight")
    graph.output(graph.call_function(torch.ops.mkl._mkl_linear.default, (*inputs, None, 8)))
    addresses = []

    def address(tensor):
        addresses.append(torch.ops.mkldnn.data_ptr(tensor))

    with graph.inserting_after(inputs[1]):
        graph.call_function(address, (inputs[1],))
    doc = fxviz.load(fx.GraphModule(root, graph))
    doc.run(x)
    assert torch.allclose(doc[0].to_fx()(x), x @ weight.T, atol=1e-4)
    assert doc[0].nodes[-2].values["max"] == pytest.approx(float((x @ weight.T).max()), abs=1e-4)
    assert addresses == [torch.ops.mkldnn.data_ptr(root.packed)] * 2


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = torch.Generator().manual_seed(1)
        self.memory = SimpleNamespace(last=None, all=[])

    def forward(self, x):
        self.memory.last = x
        self.memory.all.append(x)
        return x + torch.randn(3, generator=self.own)


def with_generators():
    """It draws from an input, from an attribute, and from a called module's attribute."""
    root, graph = nn.Module(), fx.Graph()
    root.noisy, root.own = Noisy(), torch.Generator().manual_seed(2)
    x, given = graph.placeholder("x"), graph.placeholder("generator")
    y = graph.call_module("noisy", (graph.call_function(torch.abs, (x,)),))
    for generator in (given, graph.get_attr("own")):
        y = graph.call_function(aten.poisson.default, (graph.call_method("abs", (y,)), generator))
    graph.output(y)
    return fx.GraphModule(root, graph)


def test_shapes_and_runs_leave_generators_and_a_called_modules_attributes():
    module, inputs = with_generators(), (torch.rand(3) * 50, torch.Generator().manual_seed(3))
    generators = inputs[1], module.own, module.noisy.own
    states = [each.get_state() for each in generators]
    with fxviz.record(module, inputs) as rec:
        assert vars(module.noisy.memory) == {"last": None, "all": []}
        (node,) = module.graph.find_nodes(op="call_function", target=torch.abs)
        node.target = lambda x: x.abs().nextafter(x * 2)
        rec.step("rounded")
    verdict = rec.document.run(*inputs)
    assert verdict.ok, verdict
    assert vars(module.noisy.memory) == {"last": None, "all": []}
    assert all(each.get_state().equal(old) for each, old in zip(generators, states, strict=True))


@pytest.mark.parametrize("capture", ["auto", "run", "symbolic", "export"])
def test_a_capture_and_its_run_leave_generators(capture):
    class Model(Noisy):
        def forward(self, x, generator):
            return super().forward(x) * torch.rand(3, generator=generator)

    model, inputs = Model(), (torch.ones(3), torch.Generator().manual_seed(3))
    states = [each.get_state() for each in (model.own, inputs[1])]
    with contextlib.suppress(fxviz.FxvizError):  # Export takes no generator.
        fxviz.load(model, inputs, capture=capture).run(*inputs)
    assert model.own.get_state().equal(states[0])
    assert inputs[1].get_state().equal(states[1])


def test_an_accelerators_generators_are_kept_and_its_work_is_waited_for(monkeypatch):
    """This stands in for two XPUs, by the functions that `fork_rng` and a clock call."""
    states, events = {0: 0, 1: 0}, []
    for name, function in {
        "is_initialized": lambda: True,
        "device_count": lambda: 2,
        "get_rng_state": states.get,
        "set_rng_state": lambda state, device: states.update({device: state}),
    }.items():
        monkeypatch.setattr(torch.xpu, name, function)

    class Launch(nn.Module):
        def forward(self, x, log=events.append, draw=states.update):
            draw({0: 5, 1: 7})
            log("launch")
            return x

    graph = fx.Graph()
    graph.output(graph.call_module("0", (graph.placeholder("x"),)))
    doc = fxviz.load(fx.GraphModule(nn.Sequential(Launch()), graph))
    for name, function in {
        "current_accelerator": lambda: torch.device("xpu"),
        "is_available": lambda: True,
        "current_stream": lambda: None,
        "set_stream": lambda _: None,
        "synchronize": lambda: events.append("wait"),
    }.items():
        monkeypatch.setattr(torch.accelerator, name, function)
    monkeypatch.setattr("time.perf_counter", lambda: events.append("clock") or 0.0)
    doc.run(torch.ones(1))
    start = events.index("launch") - 2
    assert events[start : start + 5] == ["wait", "clock", "launch", "wait", "clock"]
    assert states == {0: 0, 1: 0}


@pytest.mark.parametrize("view", [lambda w: w.data, lambda w: w.detach().numpy()])
def test_a_pass_that_writes_one_weight_unseen_by_autograd_has_a_stage(view):
    def idle(module):
        return PassResult(module, True)

    def nudge(module):
        view(module.get_parameter("1.weight"))[2, 1] += 1
        return PassResult(module, True)

    module = fx.symbolic_trace(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)))
    with fxviz.record(module, passes=True) as rec:
        PassManager([idle, nudge, idle])(module)
        rec.step("later")
    doc, x = rec.document, torch.randn(2, 4)
    assert [graph.name for graph in doc.graphs] == ["original", "nudge", "later"]
    assert not doc.run(x).ok
    assert doc.run(x, baseline="nudge").ok
