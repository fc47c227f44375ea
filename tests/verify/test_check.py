"""`fxviz.check` holds a graph or a function against the eager model, and places what differs."""

import copy
import itertools
import random
import threading

import pytest
import torch
from torch import fx, nn

import fxviz
from fxviz import FxvizError
from fxviz.model.progress import progress

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self, middle=lambda x: x):
        super().__init__()
        self.first, self.last, self.middle = nn.Linear(6, 6), nn.Linear(6, 3), middle

    def forward(self, x):
        x = self.middle(self.first(x).tanh())
        return self.last(x)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(6))

    def forward(self, x):
        self.total.add_(x.sum(0))
        return x * 2


def exported(model, x):
    return torch.export.export(model, (x,))


def test_a_faithful_program_is_ok_and_nothing_is_left_changed():
    model, x = Net(Counter()), torch.randn(4, 6)
    program, kept, state = exported(model, x), x.clone(), torch.get_rng_state()
    for built in (program, program.module(), copy.deepcopy(model)):
        verdict = fxviz.check(model, built, (x,))
        assert (verdict.ok, verdict.step, verdict.source) == (True, None, None), verdict
        assert not [each for each in verdict.document.findings if each.severity == "error"]
    assert model.middle.total.equal(torch.ones(6)) and x.equal(kept)
    assert torch.get_rng_state().equal(state)


def test_a_fill_through_a_view_that_decomposition_gets_wrong_is_placed_on_its_line():
    def scaled(x):
        scales = x[0].clone()
        scales.expand(3, 6).fill_(2)
        return x * scales

    model, x = Net(scaled), torch.randn(4, 6)
    program = exported(model, x).run_decompositions()
    if torch.allclose(program.module()(x), model(x)):
        pytest.skip("This torch writes the fill back rightly.")
    verdict = fxviz.check(model, program, (x,))
    assert verdict.step == "decomposition" and "fill_(2)" in verdict.source.code, verdict


def test_a_wrong_table_is_a_decomposition_and_a_later_edit_is_a_pass():
    model, x = Net(lambda x: nn.functional.silu(x)), torch.randn(4, 6)
    program = exported(model, x)
    wrong = program.run_decompositions({aten.silu.default: lambda x: x * x.cos()})
    verdict = fxviz.check(model, wrong, (x,))
    assert verdict.step == "decomposition" and "silu" in verdict.source.code, verdict
    edited = program.run_decompositions().module()
    edited.graph.find_nodes(op="call_function", target=aten.tanh.default)[
        0
    ].target = aten.sin.default
    edited.recompile()
    verdict = fxviz.check(model, edited, (x,))
    assert verdict.step == "pass" and "tanh" in verdict.source.code, verdict


def is_traced():
    return torch.compiler.is_exporting()


def skipped(x):
    if not is_traced():
        x = x * 1.01  # planted
    return x


def added(x):
    if is_traced():
        x = x.flip(0)  # planted
    return x


def other_constant(x):
    return x + x.abs().mean() * (0.01 if is_traced() else 0.02)  # planted


def other_operand(x):
    return x * (x.sin(), x.cos())[is_traced()]  # planted


@pytest.mark.parametrize("power", range(-6, 7, 3))
def test_planted_faults_of_capture_are_placed_at_every_scale(power):
    for fault in (skipped, added, other_constant, other_operand):
        model, x = Net(fault), torch.randn(4, 6)
        with torch.no_grad():
            for weight in model.last.parameters():
                weight *= 10.0**power
        verdict = fxviz.load(model, (x,), capture="export").run(x)
        assert verdict.step == "capture", verdict
        # No call of the eager model has the added op, and export keeps only the line in `forward`.
        assert ("self.middle" if fault is added else "planted") in verdict.source.code, verdict


def test_a_saved_document_keeps_what_the_ends_found(tmp_path):
    model, x = Net(added), torch.randn(4, 6)
    verdict = fxviz.check(model, exported(model, x), (x,))
    assert (verdict.step, len(verdict.document.graphs)) == ("capture", 2)
    verdict.document.save(tmp_path / "a.fxviz")
    first = fxviz.load(tmp_path / "a.fxviz").findings[0]
    assert (first.kind, first.severity, first.source) == ("numbers", "error", verdict.source)
    assert "the eager model" in first.title and first.nodes[0].id == verdict.node.id


def test_a_wrong_fresh_capture_does_not_count_against_a_right_program():
    model, x = Net(added), torch.randn(4, 6)
    assert fxviz.check(model, fx.symbolic_trace(model), (x,)).ok


def test_a_hook_that_came_after_the_export_is_missed():
    model, x = Net(), torch.randn(4, 6)
    program = exported(model, x)
    model.first.register_forward_hook(lambda layer, inputs, result: result / 2)
    assert not fxviz.check(model, program, (x,)).ok


def test_a_graph_modules_own_hooks_run_with_it():
    x, plain, hooked = torch.randn(4, 6), *(fx.symbolic_trace(nn.Tanh()) for _ in range(2))
    hooked.register_forward_hook(lambda module, inputs, result: result + 1)
    assert fxviz.compare(hooked, hooked).run(x).ok
    assert fxviz.compare(hooked, plain).run(x).max_abs_error == pytest.approx(1)


def test_a_run_uses_the_model_as_it_was_when_it_was_loaded():
    model, x = Net(nn.Dropout()).eval(), torch.randn(4, 6)
    document = fxviz.load(model, (x,))
    model.train()
    model.last = swapped = nn.Linear(6, 3)
    assert document.run(x).ok and model.middle.training and model.last is swapped


def test_a_recorded_export_is_held_against_its_model():
    model, x = Net(added), torch.randn(4, 6)
    with fxviz.record(passes=True) as recorder:
        exported(model, x)
    assert recorder.document.run(x).step == "capture"


def test_state_counts_with_its_starting_values():
    model, built, x = Counter(), Counter(), torch.randn(4, 6)
    built.total.zero_()
    verdict = fxviz.check(model, exported(built, x), (x,))
    assert not verdict.ok and "'total'" in str(verdict)


@pytest.mark.parametrize("wrong", [(2, None, "yes"), (1, "yes", None), (1, None, "no")])
def test_results_that_are_not_tensors_count(wrong):
    def model(x):
        return x + 1, 1, None, "yes"

    x = torch.ones(2)
    assert fxviz.check(model, lambda x: model(x), (x,)).ok
    assert not fxviz.check(model, lambda x: (x + 1, *wrong), (x,)).ok


def test_any_callable_is_placed_where_it_departs():
    model, x = Net(lambda x: x.exp()), torch.randn(4, 6)
    verdict = fxviz.check(model, lambda x: model.last(model.first(x).tanh().cos()), (x,))
    assert not verdict.ok and "x.exp()" in verdict.source.code


def test_a_verdict_that_compared_nothing_is_not_ok():
    x = torch.ones(2)
    alone = fxviz.load(fx.symbolic_trace(nn.Tanh())).run(x)
    assert not alone.ok and "nothing was compared" in str(alone)
    assert not fxviz.check(lambda x: x[:0], lambda x: x[:0], (x,)).ok


def test_bad_input_gets_a_message():
    model, x, calls = Net(), torch.randn(4, 6), itertools.count(1)
    program = exported(model, x)
    for message, arguments in {
        "cannot be called": (3, program, (x,)),
        "cannot be run": (model, 3, (x,)),
        "model itself fails": (model, program, (torch.ones(4, 5),)),
        "built program does not: TypeError": (model, lambda x, y: x, (x,)),
        "built program does not": (model, program, (torch.ones(9, 6),)),
        "not deterministic": (lambda x: x * next(calls), lambda x: x * 0, (x,)),
    }.items():
        with pytest.raises(FxvizError, match=message):
            fxviz.check(*arguments)


def test_pythons_own_random_numbers_are_the_same_at_both_ends():
    def model(x):
        return x * random.random()

    assert fxviz.check(model, lambda x: model(x), (torch.ones(2),)).ok


def test_a_nir_graph_is_checked_at_its_librarys_time_step():
    snntorch = pytest.importorskip("snntorch")
    from snntorch.export_nir import export_to_nir

    x = 2 * torch.rand(30, 1, 4)
    for reset, step in (("zero", None), ("subtract", "capture")):
        ones = torch.ones(3)
        neurons = snntorch.Leaky(
            0.9 * ones, 0.3 * ones, init_hidden=True, reset_mechanism=reset, reset_delay=False
        )
        model = nn.Sequential(nn.Linear(4, 3), neurons)
        nn.init.uniform_(model[0].weight, 0, 0.1)
        verdict = fxviz.check(model, export_to_nir(model, x[0], ignore_dims=[0]), (x,))
        assert (verdict.ok, verdict.step) == (step is None, step), verdict


def test_a_trace_that_bakes_a_buffer_in_is_a_wrong_capture():
    class Halving(Counter):
        def forward(self, x):
            return x * self.total.div_(2)

    x = torch.randn(4, 6)
    traced = fx.symbolic_trace(Halving())
    assert fxviz.check(Halving(), traced, (x,)).step == "capture"


def test_inputs_that_share_memory_still_do_in_the_check():
    def model(whole, part):
        whole.add_(1)
        return part * 2

    def reads_too_soon(whole, part):
        doubled = part * 2
        whole.add_(1)
        return doubled

    x = torch.zeros(4)
    assert fxviz.check(model, reads_too_soon, (x, x[:2].clone())).ok
    assert not fxviz.check(model, reads_too_soon, (x, x[:2])).ok
    assert not x.any()


def test_a_job_inside_another_shows_no_progress_line_of_its_own():
    before = threading.active_count()
    with progress(str, 60), progress(str, 60):
        assert threading.active_count() == before + 1
    with progress(str, 60):
        assert threading.active_count() == before + 1
