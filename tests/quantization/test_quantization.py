"""Which layer quantisation hurt, and which ops it left in float."""

import copy
import functools

import models
import pytest
import torch
from torch import nn
from torch.export import export

import fxviz
from fxviz import FxvizError

pytestmark = pytest.mark.usefixtures("lower")


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
        self.middle, self.last = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
        self.head = nn.Linear(36, 5)

    def forward(self, x):
        return self.head(self.last(self.middle(self.stem(x))).flatten(1)).cumsum(-1)


@functools.cache
def exported(name):
    torch.manual_seed(0)
    model, (x,) = (Cnn().eval(), (torch.randn(4, 2, 8, 8),)) if name == "cnn" else models.bert(2)
    return export(model, (x,)), x


def quantised(name, spoil=None, steps=True, **options):
    """`spoil` is the module whose output is calibrated to a tenth of its range."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    program, x = exported(name)
    gm = copy.deepcopy(program.module())
    quantiser = xnnpack.XNNPACKQuantizer().set_global(
        xnnpack.get_symmetric_quantization_config(**options)
    )
    with fxviz.record(program.module()) as rec:
        gm = prepare_pt2e(gm, quantiser)
        gm(x)
        for node in gm.graph.find_nodes(op="call_module"):
            stack = (
                node.args[0].meta.get("nn_module_stack")
                if node.args[0].op == "call_function"
                else None
            )
            if stack and list(stack.values())[-1][0] == spoil:
                observer = gm.get_submodule(node.target)
                observer.min_val.div_(10)
                observer.max_val.div_(10)
        if steps:
            rec.step("prepared", gm)
        rec.step("converted", gm := convert_pt2e(gm))
    return rec.document, gm, x


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("name", "module"),
    [("cnn", "middle"), ("cnn", "stem.2"), ("bert", "encoder.layer.1.intermediate.dense")],
)
def test_a_layer_with_spoiled_calibration_comes_first(name, module, per_channel):
    doc, _, x = quantised(name, module, steps=per_channel, is_per_channel=per_channel)
    verdict = doc.run(x)
    first, second, *_ = layers = doc.quantization()
    assert first.module == module and first.local_sqnr_db < second.local_sqnr_db - 10
    assert first.clipped > 0.2 and first.range_used > 5 and module in str(layers)
    found, *others = doc.findings
    assert found.nodes == [first.node] and f"{first.clipped:.1%}" in found.title
    assert found.severity != "info" and not any("spoils" in other.title for other in others)
    if name == "bert":  # Its residual connections carry the result past the spoiled layer.
        assert verdict.ok and "SQNR" in str(verdict), verdict
    else:
        assert (verdict.stage.name, verdict.node) == ("converted", first.node), verdict
    assert not any("changed" in t for c in doc.changes for ts in c.problems().values() for t in ts)


@pytest.mark.parametrize("name", ["cnn", "bert"])
def test_a_well_calibrated_model_raises_no_alarm(name):
    doc, _, x = quantised(name, steps=False)
    doc.run(x)
    assert {finding.severity for finding in doc.findings} == {"info"}
    assert any(finding.nodes == [doc.quantization()[0].node] for finding in doc.findings)


def test_extremes_just_outside_the_range_of_a_tiny_result_raise_no_alarm():
    model, inputs = nn.Linear(64, 2), (torch.randn(2, 64),)
    with fxviz.record(gm := export(model, inputs).module()) as rec:
        models.quantise(gm, inputs, rec.step)
    rec.document.run(inputs[0] * 1.02)
    (layer,) = (each for each in rec.document.quantization() if each.node.id == "linear")
    assert layer.clipped >= 0.25 and layer.local_sqnr_db > 30
    assert {finding.severity for finding in rec.document.findings} == {"info"}


def test_the_figures_agree_with_torchao_and_with_the_graph_itself():
    from torchao.quantization.pt2e import compare_results

    doc, gm, x = quantised("cnn", "middle")
    doc.run(x)
    layer = next(each for each in doc.quantization() if each.module == "middle")
    floats, integers = (torch.fx.Interpreter(g, False) for g in (doc[0].to_fx(), gm))
    floats.run(x), integers.run(x)
    wanted = next(v for n, v in floats.env.items() if n.name == "conv2d_1").detach()
    conv = next(n for n in gm.graph.nodes if n.name == "conv2d_1")
    (quantise,) = conv.users
    (dequantise,) = quantise.users

    def torchaos(result):
        # It takes its second side for the signal.
        found = compare_results({1: ("", {}, [result.detach()])}, {1: ("", {}, [wanted])})
        return pytest.approx(float(found[1].results[0].sqnr), abs=0.01)

    assert layer.total_sqnr_db == torchaos(integers.env[dequantise])

    _, scale, zero, low, high, _ = quantise.args
    steps = (integers.env[conv] / scale + zero).round()
    assert (layer.scale, layer.zero_point) == (scale, zero)
    assert layer.clipped == pytest.approx(
        float(((steps < low) | (steps > high)).float().mean()), abs=0.005
    )
    given = next(v for n, v in floats.env.items() if n.name == "max_pool2d")
    alone = nn.functional.conv2d(given, *(integers.env[n] for n in conv.args[1:3]))
    alone = torch.fake_quantize_per_tensor_affine(alone, scale, zero, low, high).detach()
    assert layer.local_sqnr_db == torchaos(alone)
    assert (
        doc[2][dequantise.name].values["max_abs_error"]
        == doc[2][quantise.name].values["max_abs_error"]
    )


@pytest.mark.parametrize("name", ["cnn", "bert"])
def test_dynamic_quantisation(name):
    doc, _, x = quantised(name, steps=False, is_dynamic=True, is_per_channel=True)
    doc.run(batches=[(x,), (x.flip(0),)])
    layers = doc.quantization()
    assert any("linear" in each.node.target for each in layers)
    assert all(20 < each.local_sqnr_db < 80 and each.clipped < 0.01 for each in layers)
    assert not any("changed" in t for c in doc.changes for ts in c.problems().values() for t in ts)


@pytest.mark.parametrize("capture", ["export", "run"])
@pytest.mark.parametrize(
    "config", ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"]
)
def test_quantize_in_place_ranks_the_layer_with_an_outlier_first(config, capture):
    from torchao import quantization

    model, x = nn.Sequential(*(nn.Linear(32, 32) for _ in range(3))), torch.randn(8, 32)
    model[0].weight.data[0] = model[0].bias.data[0] = 0
    model[1].weight.data[:, 0] = 50  # It reads only zeros, and it coarsens every other weight.
    quantization.quantize_(packed := copy.deepcopy(model), getattr(quantization, config)())
    doc = fxviz.compare(model, packed, example_inputs=(x,), capture=capture)
    doc.run(x)
    layers = doc.quantization()
    assert (layers[0].module, {each.module for each in layers}) == ("1", {"0", "1", "2"})
    last = next(each for each in layers if each.module == "2")
    assert last.total_sqnr_db == pytest.approx(
        float(quantization.utils.compute_error(model(x), packed(x))), abs=0.01
    )


def test_ops_left_in_float_say_whether_they_were_annotated(lower, tmp_path):
    doc, gm, x = quantised("cnn")
    program = export(gm, (x,))
    doc = fxviz.compare(doc, program, lower(program))
    for graph in doc.graphs[2:]:
        assert [node.look.label for node in graph.search("is:float")] == ["cumsum"]
        (cumsum,) = graph.search("is:float")
        assert "did not annotate" in str(cumsum.blocks)
        assert {n.values["compute_dtype"] for n in graph.search("kind:convolution")} == {"int8"}
    alone = fxviz.load(program)[0]
    assert (
        "Unknown" in str(alone["cumsum"].blocks)
        and alone["relu"].values["quantization"] == "quantized"
    )
    assert doc[0].search("is:float") == []


def test_observers_show_their_range_and_stay_in_their_ops_module():
    doc, _, x = quantised("cnn")
    graph = doc["prepared"]
    observer = graph[graph["conv2d_1"].users[0]]
    assert doc.run(x, tolerance=1e-4).stage.name == "converted"
    low, high = (graph["conv2d_1"].values[end] for end in ("min", "max"))
    assert (observer.module, observer.look.caption) == ("middle", f"{low:.3g} … {high:.3g}")


def test_a_fault_after_quantisation_is_found_under_the_noise():
    doc, gm, x = quantised("cnn", steps=False)
    with fxviz.record(doc[0].to_fx()) as rec:
        rec.step("converted", gm)
        next(
            n for n in gm.graph.nodes if n.name == "cumsum"
        ).target = torch.ops.aten.cumprod.default
    verdict = rec.document.run(x)
    assert (verdict.step, verdict.node.id) == ("pass", "cumsum"), verdict
    assert rec.document.run(x, baseline="converted").node.id == "cumsum"


def test_it_says_what_to_do_before_a_run_and_on_a_float_model():
    doc, gm, x = quantised("cnn")
    with pytest.raises(FxvizError, match=r"Call doc.run\(x\) first"):
        doc.quantization()
    for source, message in (
        (gm, "no float stage"),
        (exported("cnn")[0], "Nothing here is quantised"),
    ):
        (alone := fxviz.load(source)).run(x)
        with pytest.raises(FxvizError, match=message):
            alone.quantization()


@pytest.mark.parametrize("outlier", [False, True])
def test_noise_that_a_huge_dead_channel_hides_is_named(outlier):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3)
    ).eval()
    if outlier:
        model[2].weight.data[0] = -100 * model[2].weight.data[0].abs()
    program = export(model, (x := torch.randn(4, 3, 10, 10),))
    quantiser = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config())
    (prepared := prepare_pt2e(program.module(), quantiser))(x)
    doc = fxviz.compare(program, convert_pt2e(prepared), example_inputs=(x,))
    doc.run(x)
    layers = doc.quantization()
    assert ("The noise of conv2d_1 grows" in str(layers)) == outlier
    found = doc.findings[0]
    assert (found.severity != "info") == outlier
    assert not outlier or (found.nodes[0].id == "conv2d_1" and "clipped" in found.title)
    assert [layer.node.id for layer in layers if "quantize" in layer.node.target] == []


def test_a_recorded_conversion_ranks_the_same_layers_as_its_result():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4)), torch.randn(5, 8)
    config = xnnpack.get_symmetric_quantization_config(is_dynamic=True)
    with fxviz.record(passes=True) as rec:
        gm = prepare_pt2e(
            export(model, (x,)).module(), xnnpack.XNNPACKQuantizer().set_global(config)
        )
        gm(x)
        gm = convert_pt2e(gm)
    found = []
    for doc in (rec.document, fxviz.compare(export(model, (x,)), gm)):
        doc.run(x)
        found.append(
            {x.module: x.local_sqnr_db for x in doc.quantization() if "linear" in x.node.id}
        )
    assert found[0] == pytest.approx(found[1]) and set(found[0]) == {"0", "2"}


def schemes():
    """By name: a quantise op, its inverse, their arguments, and each value's own scale."""
    import torchao.quantization  # noqa: F401

    ops, ao = torch.ops.quantized_decomposed, torch.ops.torchao
    scales, limits = torch.logspace(-3, 0, 8), (-128, 127, torch.int8)
    zeros, groups = torch.zeros(8, dtype=torch.int64), scales.view(4, 2)
    in_groups = groups.repeat_interleave(4, 1)
    return {
        "tensor": (ops.quantize_per_tensor, ops.dequantize_per_tensor, (0.01, 0, *limits), 0.01),
        "channel": (
            *(ops.quantize_per_channel, ops.dequantize_per_channel),
            *((scales, zeros, 1, *limits), scales),
        ),
        "token": (
            *(ops.quantize_per_token, ops.dequantize_per_token),
            *((groups[:, :1], zeros[:4, None], *limits), groups[:, :1]),
        ),
        "group": (
            *(ops.quantize_per_channel_group, ops.dequantize_per_channel_group),
            *((groups, zeros.view(4, 2), *limits, 4), in_groups),
        ),
        "block": (
            *(ao.quantize_affine, ao.dequantize_affine),
            *(([1, 4], groups, zeros.view(4, 2), torch.int8), in_groups),
        ),
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scheme", ["tensor", "channel", "token", "group", "block"])
def test_clipping_is_judged_by_each_values_own_scale(scheme, dtype):
    quantise, dequantise, arguments, scale = schemes()[scheme]
    # Rows 0 and 1 are far outside the range, and the others are inside it, near its end.
    x = (torch.tensor([[200.0], [-200], [110.4], [-99.6]]) * scale).expand(4, 8).to(dtype)

    def traced(pair):
        def forward(x):
            y = x * 1
            wide = [torch.float32] * (scheme in ("token", "group"))
            return dequantise(quantise(y, *arguments), *arguments, *wide).to(dtype) if pair else y

        return export(type("Layer", (nn.Module,), {"forward": staticmethod(forward)})(), (x,))

    doc = fxviz.compare(traced(False), traced(True))
    doc.run(x)
    assert [layer.clipped for layer in doc.quantization()] == [0.5]
