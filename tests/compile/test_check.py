"""`fxviz.check` and `Document.run` on what `torch.compile` really runs."""

import ctypes
import inspect
import os
import random

import pytest
import torch
from torch import fx, nn
from torch._dynamo.eval_frame import _debug_get_cache_entry_list
from torch._inductor import config, lowering, virtualized
from torch.utils.checkpoint import checkpoint

import fxviz
from fxviz.verify import forked

aten = torch.ops.aten
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    # A planted lowering is no part of a cache's key.
    autograd = torch._functorch.config
    with config.patch(fx_graph_cache=False), autograd.patch(enable_autograd_cache=False):
        yield


class Net(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.first, self.last, self.breaks = nn.Linear(4, 8), nn.Linear(8, 2, bias=False), breaks
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        x = self.first(x)
        if self.breaks:
            torch._dynamo.graph_break()
        a = x.tanh()
        b = x.atan()
        c = x.erf()
        self.total += a.detach().sum(0)
        return self.last(a + b * c)


def rewriting(old, new):
    def backend(module, inputs):
        for node in module.graph.find_nodes(op="call_method", target=old):
            node.target = new
        module.recompile()
        return module.forward

    return backend


def plant(monkeypatch, op, change):
    right = lowering.lowerings[op]
    spoil = lowering.make_pointwise(change)
    monkeypatch.setitem(lowering.lowerings, op, lambda *args: spoil(right(*args)))


def placed(verdict):
    assert not verdict.ok, verdict
    return verdict.step, verdict.source and verdict.source.code


def entries(function):
    return [each.guard_manager for each in _debug_get_cache_entry_list(function.__code__)]


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("backend", ["aot_eager", rewriting("atan", "sin")], ids=["well", "wrong"])
def test_a_check_leaves_the_model_and_its_compiles_as_they_were(backend, is_compiled):
    model, x = Net(breaks=True), torch.randn(3, 4)
    compiled = torch.compile(model, backend=backend)
    if is_compiled:
        compiled(x).sum().backward()
    before = entries(Net.forward), model.total.tolist(), model.last.weight.grad
    assert fxviz.check(model, compiled, (x,)).ok == (backend == "aot_eager")
    assert entries(Net.forward)[: len(before[0])] == before[0]
    assert is_compiled or not entries(Net.forward)
    assert model.total.tolist() == before[1]
    assert model.last.weight.grad is before[2]
    with torch.compiler.set_stance("fail_on_recompile" if is_compiled else "default"):
        compiled(x)


def test_a_backends_rewrite_is_placed_after_a_graph_break():
    model = Net(breaks=True)
    compiled = torch.compile(model, backend=rewriting("atan", "sin"))
    verdict = fxviz.check(model, compiled, (torch.randn(3, 4),))
    assert placed(verdict) == ("pass", "b = x.atan()")
    assert verdict.stage in verdict.document.graphs


def test_a_crash_is_a_finding_with_its_line():
    class Crashing(fx.Interpreter):
        def call_method(self, target, args, kwargs):
            if target == "erf":
                ctypes.string_at(0)
            return super().call_method(target, args, kwargs)

    model = Net()
    compiled = torch.compile(model, backend=lambda module, _: Crashing(module).run)
    verdict = fxviz.check(model, compiled, (torch.randn(3, 4),))
    assert placed(verdict) == ("kernel", "c = x.erf()")
    assert "SIGSEGV" in str(verdict)


def test_where_a_fork_cannot_differentiate_the_check_runs_here(monkeypatch):
    monkeypatch.setattr(forked, "_has_autograd_threads", lambda: True)
    model, x = Net(), torch.randn(3, 4)
    assert forked.forked(os.getpid) != os.getpid()
    assert forked.forked(lambda: model(x).sum().backward() or os.getpid()) == os.getpid()
    assert fxviz.check(model, torch.compile(model, backend="aot_eager"), (x,)).ok
    assert not entries(Net.forward)


def test_a_wrong_capture_is_placed_on_its_line():
    def scale(x):
        x = x.sin()
        x = x * (2 if torch.compiler.is_compiling() else 3)
        return x.cos()

    x, line = torch.randn(5), inspect.getsourcelines(scale)[0][2].strip()
    compiled = torch.compile(scale, backend="eager")
    assert placed(fxviz.check(scale, compiled, (x,))) == ("capture", line)
    with fxviz.record() as rec:
        compiled(x)
    assert placed(rec.document.run(torch.randn(5))) == ("capture", line)


def test_an_error_of_dynamos_is_placed_on_its_line():
    def broken(x):
        x = x.sin()
        assert not torch.compiler.is_compiling() or torch.cat([x, x[None]]) is None
        return x

    verdict = fxviz.check(broken, torch.compile(broken, backend="eager"), (torch.ones(2),))
    assert placed(verdict) == ("capture", inspect.getsourcelines(broken)[0][2].strip())


def test_a_cache_hit_that_no_guard_stops_is_not_ok():
    settings = {"gain": 2}

    @torch.compiler.assume_constant_result
    def gain():
        return settings["gain"]

    def amplify(x):
        return x * gain()

    compiled, x = torch.compile(amplify, backend="eager"), torch.randn(3)
    compiled(x)
    assert fxviz.check(amplify, compiled, (x,)).ok
    settings["gain"] = 3
    verdict = fxviz.check(amplify, compiled, (x,))
    assert verdict.step == "capture"
    assert "no guard" in str(verdict)


def test_a_result_that_became_its_input_is_placed_when_a_later_write_shows_it():
    def shift(x):
        y = x.clone()
        torch._dynamo.graph_break()
        return y.add_(1)

    compiled = torch.compile(shift, backend=rewriting("clone", "contiguous"))
    assert placed(fxviz.check(shift, compiled, (torch.ones(2),))) == ("pass", "y = x.clone()")


def halving_gradients(module, inputs):
    for node in module.graph.find_nodes(op="call_method", target="atan"):
        node.op, node.target = "call_function", lambda x: (x.atan() + x.atan().detach()) / 2
    return fx.Interpreter(module).run


def test_gradients_count_where_the_users_step_has_them():
    model, x = Net(), torch.randn(3, 4)
    compiled = torch.compile(model, backend=halving_gradients)
    verdict = fxviz.check(model, compiled, (x,))
    assert placed(verdict) == ("kernel", "b = x.atan()")
    assert "gradient" in str(verdict)
    with torch.no_grad():
        assert fxviz.check(model, compiled, (x,)).ok
    model.eval()
    verdict = fxviz.check(model, compiled, (x,))
    assert verdict.ok
    assert "Gradients were not compared" in str(verdict.unchecked)
    assert not fxviz.check(model, compiled, (x.requires_grad_(),)).ok


@pytest.mark.parametrize("backend", ["aot_eager", halving_gradients])
def test_a_step_may_call_backward_and_the_optimiser_itself(backend):
    model = Net()
    optimiser = torch.optim.SGD(model.parameters(), 0.1)

    def step(x):
        loss = model(x).square().sum()
        loss.backward()
        optimiser.step()
        return loss

    weight = model.first.weight.tolist()
    verdict = fxviz.check(step, torch.compile(step, backend=backend), (torch.randn(3, 4),))
    assert verdict.ok == (backend == "aot_eager"), verdict
    assert model.first.weight.tolist() == weight
    assert model.first.weight.grad is None


def test_run_calls_what_the_backend_made():
    with fxviz.record() as rec:
        torch.compile(Net(), backend=rewriting("erf", "sin"))(torch.randn(3, 4))
    assert placed(rec.document.run(torch.randn(3, 4))) == ("pass", "c = x.erf()")


@pytest.mark.parametrize("new", ["atan", "sin"])
def test_random_ops_in_another_order_are_no_fault_and_hide_none(new):
    def noisy(x):
        return torch.rand_like(x) + 2 * torch.rand_like(x) + x.atan() / 100

    def reordering(module, inputs):
        first, second = module.graph.find_nodes(op="call_function", target=torch.rand_like)
        first.prepend(second)
        return rewriting("atan", new)(module, inputs)

    verdict = fxviz.check(noisy, torch.compile(noisy, backend=reordering), (torch.randn(9),))
    assert verdict.ok == (new == "atan"), verdict


@slow
def test_planted_lowerings_are_placed_at_any_scale(monkeypatch):
    """The scale is in a weight, so that all six checks share their C++ kernels."""
    chance = random.Random(0)
    lines = {aten.atan.default: "b = x.atan()", aten.erf.default: "c = x.erf()"}
    for (op, line), powers in zip(lines.items(), [(-6, -1, 3), (-3, 1, 6)], strict=True):
        factor = chance.uniform(1.01, 1.1)
        with monkeypatch.context() as patch, torch.no_grad():
            plant(
                patch,
                op,
                lambda x, by=factor: virtualized.ops.mul(
                    x, virtualized.ops.constant(by, torch.float32)
                ),
            )
            for power in powers:
                model = Net()
                model.last.weight *= 10.0**power
                verdict = fxviz.check(model, torch.compile(model), (torch.randn(3, 4),))
                assert placed(verdict) == ("kernel", line)
                # torch 2.9 tells of a generated kernel only while it tracks provenance.
                kernel = "cpp_fused" if torch.__version__ >= "2.10" else "The generated code"
                assert kernel in str(verdict)
                assert "Its lowering alone" in str(verdict), "That takes no second C++ compile."


@slow
def test_a_wrong_pass_is_named():
    def erf_to_tanh(graph):
        for node in graph.find_nodes(op="call_function", target=aten.erf.default):
            node.target = aten.tanh.default

    model = Net().requires_grad_(False)
    with config.patch(post_grad_custom_post_pass=erf_to_tanh):
        verdict = fxviz.check(model, torch.compile(model), (torch.randn(3, 4),))
    assert placed(verdict) == ("pass", "c = x.erf()")
    assert "erf_to_tanh" in verdict.stage.name


@slow
def test_run_finds_a_wrong_kernel_of_the_backward_pass(monkeypatch):
    def wave(x):
        return x.sin()

    with monkeypatch.context() as patch, fxviz.record() as rec:
        plant(patch, aten.cos.default, virtualized.ops.neg)
        torch.compile(wave)(torch.randn(4, requires_grad=True)).sum().backward()
    verdict = rec.document.run()
    assert placed(verdict) == ("kernel", "return x.sin()")
    assert verdict.node.target == "aten.cos.default"


@slow
def test_checkpointed_dropout_raises_no_alarm():
    def noisy(x):
        return checkpoint(nn.functional.dropout, x, use_reentrant=False)

    verdict = fxviz.check(noisy, torch.compile(noisy), (torch.randn(64, requires_grad=True),))
    assert verdict.ok, verdict
    assert verdict.max_abs_error == 0
