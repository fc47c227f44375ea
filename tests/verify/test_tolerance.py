"""The default tolerance passes rounding, random numbers and meant losses, and nothing else."""

import copy

import pytest
import torch
from torch import fx, nn

import fxviz
from fxviz.verify.tolerance import computing_in_float64


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def run(*functions, x, **options):
    return fxviz.compare(*map(fx.symbolic_trace, functions)).run(x, **options)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_a_result_is_judged_by_its_own_scale(scale):
    x = scale * torch.randn(64)
    assert run(lambda x: x * 0.3, lambda x: x / 10 * 3, x=x).ok
    assert not run(lambda x: x * 0.3, lambda x: x * 0.3002, x=x).ok
    assert run(lambda x: x * 0.3, lambda x: x * 0.3002, x=x, rtol=0).ok == (scale < 1)


def test_a_masks_fill_hides_no_fault():
    def masked(scale):
        return lambda x: (x * scale).masked_fill(x < 0, -1e9)

    assert not run(masked(1), masked(1.01), x=torch.randn(64)).ok


def test_a_stage_may_be_as_far_from_float64_as_the_reference_is():
    def spread(x):
        return (x * x).mean(-1) - x.mean(-1) ** 2

    x = 30 + torch.randn(8, 256)
    assert (spread(x) - x.var(-1, correction=0)).abs().max() > 1e-4
    assert run(spread, lambda x: x.var(-1, correction=0), x=x).ok
    assert not run(spread, lambda x: x.var(-1, correction=4), x=x).ok


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(2, 2, 3),
        lambda: nn.ConvTranspose1d(4, 4, 3),
        lambda: nn.BatchNorm1d(4),
        lambda: nn.GroupNorm(2, 4),
        lambda: nn.TransformerEncoderLayer(8, 2, 8),
        lambda: nn.LSTM(8, 8),
        lambda: nn.GRU(8, 8),
    ],
)
def test_the_float64_run_is_that_of_a_model_with_float64_weights(make, dtype):
    model, x = nn.Sequential(nn.Tanh(), make()).eval().to(dtype), torch.randn(2, 4, 8).to(dtype)
    expected = copy.deepcopy(model).double()(x.double())
    with computing_in_float64():
        actual = model(x)
    torch.testing.assert_close(actual, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_float64_run_has_gradients_that_are_rounded_only_once(dtype):
    layers = nn.Conv1d(4, 4, 3), nn.Tanh(), nn.Conv1d(4, 4, 3), nn.Linear(4, 4)
    model, x = nn.Sequential(*layers).to(dtype), torch.randn(2, 4, 8).to(dtype)
    wide = copy.deepcopy(model).double()
    expected = torch.autograd.grad(wide(x.double()).square().sum(), list(wide.parameters()))
    with computing_in_float64():
        actual = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    torch.testing.assert_close(actual, [each.to(dtype) for each in expected], rtol=0, atol=0)


def test_bfloat16_passes_with_other_rounding_and_fails_with_another_activation():
    layers = [each for _ in range(6) for each in (nn.Linear(32, 32), nn.LayerNorm(32), nn.SiLU())]
    model, x = nn.Sequential(*layers).bfloat16(), torch.randn(8, 32).bfloat16()
    wide = copy.deepcopy(model).float()
    verdict = fxviz.check(model, lambda x: wide(x.float()).bfloat16(), (x,))
    assert verdict.ok and verdict.max_abs_error > 1e-3, verdict
    wide[8] = nn.GELU()
    assert not fxviz.check(model, lambda x: wide(x.float()).bfloat16(), (x,)).ok


def test_in_bfloat16_a_token_may_go_to_another_expert_only_on_a_near_tie():
    x, experts = torch.randn(3, 16).bfloat16(), torch.randn(2, 16).bfloat16()
    scores = torch.tensor([[1, 1 - 2**-8], [1, 0.5], [0.5, 1]]).bfloat16()

    def routing(token=0, bias=0.0):
        def route(x, scores):
            shift = torch.zeros_like(scores)
            shift[token, 1] = bias
            weight, chosen = (scores + shift).topk(1)
            return x + weight * experts[chosen[:, 0]]

        return route

    assert fxviz.check(routing(), routing(0, 2**-7 + 2**-8), (x, scores)).ok
    assert not fxviz.check(routing(), routing(1, 0.51), (x, scores)).ok


def test_other_random_numbers_raise_no_alarm_and_hide_no_gross_fault():
    def model(x):
        return nn.functional.dropout(x, 0.1), x.sum()

    def built(scale, shift):
        return lambda x: (x * (torch.rand_like(x) > 0.1) * scale, x.sum() + shift)

    x = torch.randn(32, 32)
    verdict = fxviz.check(model, built(1 / 0.9, 0), (x,))
    assert verdict.ok and "random" in verdict.unchecked[0]
    assert not fxviz.check(model, built(3, 0), (x,)).ok
    assert not fxviz.check(model, built(1 / 0.9, 0.1), (x,)).ok


def test_a_cast_is_measured_and_later_stages_are_held_against_it():
    def cast(scale):
        return lambda x: (x.bfloat16() * 3).float() * scale

    x = torch.randn(16, 16)
    verdict = run(lambda x: x * 3, cast(1), cast(1.0001), x=x)
    noise = cast(1)(x) - 3 * x
    decibels = 10 * ((3 * x).square().sum() / noise.square().sum()).log10()
    assert verdict.ok and f"SQNR {decibels:.1f} dB" in str(verdict), verdict
    verdict = run(lambda x: x * 3, cast(1), cast(1.03), x=x)
    assert (verdict.stage.name, verdict.step, verdict.node.id) == ("stage 3", "pass", "mul_1")
    assert not run(lambda x: x * 3, cast(1), x=x, tolerance=1e-4).ok


@pytest.mark.parametrize("token", [0, 3])
def test_a_loss_at_padding_ruins_nothing(token):
    x, mask = torch.randn(2, 4, 8), torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0]])
    x[1, token] = 1000 + torch.rand(8)  # Rounding leaves nothing of its spread.

    def normalised(cast):
        return fx.symbolic_trace(lambda x, mask: nn.functional.layer_norm(cast(x), (8,)))

    doc = fxviz.compare(normalised(lambda x: x), normalised(lambda x: x.bfloat16().float()))
    verdict = doc.run(x, mask)
    assert verdict.ok == ("outside the padding" in str(verdict)) == (token == 3), verdict


@pytest.mark.parametrize("is_ruined", [False, True])
def test_quantisation_fails_only_when_it_ruins_the_result_and_then_names_the_layer(
    is_ruined, tmp_path
):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    model = nn.Sequential(*(nn.Linear(16, 16, bias=False) for _ in range(4))).eval()
    x = torch.randn(32, 16)
    if is_ruined:  # One weight, which multiplies only zeros, takes up the whole range.
        model[1].weight.data[0], model[2].weight.data[0, 0] = 0, 300
    quantiser = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantiser)
    prepared(x)
    verdict = fxviz.check(model, convert_pt2e(prepared), (x,))
    assert all(word in str(verdict) for word in ("SQNR", "cosine", "top-1")), verdict
    if is_ruined:
        assert (verdict.step, verdict.node.module) == ("quantization", "2"), verdict
    else:
        assert verdict.ok, verdict
    worst = next(each for each in verdict.document.findings if "SQNR" in each.text)
    assert (worst.kind, worst.severity == "error") == ("quantization", is_ruined)
    verdict.document.save(tmp_path / "a.fxviz")
    for doc in (verdict.document, fxviz.load(tmp_path / "a.fxviz")):
        assert [f.text for f in doc.findings if f.severity == "error"] == [worst.text] * is_ruined
