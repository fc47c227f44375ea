"""What a packed weight takes, and which layers count as quantised."""

import zipfile

import pytest
import torch
from torch import fx, nn
from torch.export import export

import fxviz

pytestmark = pytest.mark.usefixtures("lower")
X = torch.ones(2, 64)


def quantised(kind):
    """Two layers, of which only the first is quantised."""
    from torchao import quantization as q

    configs = {
        "int8": q.Int8WeightOnlyConfig,
        "int4": lambda: q.IntxWeightOnlyConfig(torch.int4, granularity=q.PerGroup(32)),
        "8da4w": lambda: q.Int8DynamicActivationIntxWeightConfig(torch.int4, q.PerGroup(32)),
    }
    model = nn.Sequential(nn.Linear(64, 32, bias=False), nn.Linear(32, 8))
    q.quantize_(model, configs[kind](), filter_fn=lambda _, name: name == "0")
    return model


def layers(graph):
    return [node.values.get("quantization") for node in graph.search('kind:"matrix product"')]


@pytest.mark.parametrize("kind", ["int8", "int4", "8da4w"])
def test_every_source_agrees_on_what_quantize_made(kind, tmp_path):
    model = quantised(kind)
    weight, program = model[0].weight, export(model, (X,))
    stored = sum(getattr(weight, name).nbytes for name in weight.__tensor_flatten__()[0])
    torch.export.save(program, tmp_path / "a.pt2")
    (tmp_path / "a.txt").write_text(str(program))
    whole = [fxviz.load(source)[0] for source in (program, tmp_path / "a.pt2")]
    assert [graph["p_0_weight"].values["bytes"] for graph in whole] == [stored] * 2
    assert not any("bytes" in node.values for node in whole[0].search("access_subclass"))
    printed = fxviz.load(tmp_path / "a.txt")[0]
    assert weight.qdata.nbytes < printed["p_0_weight"].values["bytes"] <= stored
    others = fxviz.load(program.run_decompositions())[0], fxviz.load(model, (X,), capture="run")[0]
    for graph in (*whole, printed, *others):
        assert layers(graph) == ["quantized", "float"]
        dynamic = [node.look.form for node in graph.walk() if "dynamic" in node.look.caption]
        is_whole = kind == "8da4w" and graph is not others[0]
        assert dynamic == (["quantize", "dequantize"] if is_whole else [])


def test_a_damaged_list_of_weights_does_not_cost_the_graph(tmp_path):
    torch.export.save(export(nn.Linear(64, 2), (X,)), tmp_path / "a.pt2")
    with (
        zipfile.ZipFile(tmp_path / "a.pt2") as old,
        zipfile.ZipFile(tmp_path / "b.pt2", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, b"{" if "weights_config" in name else old.read(name))
    doc = fxviz.load(tmp_path / "b.pt2")
    assert "linear" in doc[0] and "could not be measured" in doc.warnings[0]


def test_a_subclass_that_a_layer_reads_whole_is_measured(tmp_path):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    model = nn.Linear(64, 32, bias=False).bfloat16()
    packed = MXTensor.to_mx(model.weight.detach(), torch.float8_e4m3fn)
    model.weight = nn.Parameter(packed, requires_grad=False)
    gm = fx.symbolic_trace(nn.Sequential(model))
    ((_, held),) = fxviz.load(gm)[0]["_0"].look.weights
    assert held.stored_bytes == packed.qdata.nbytes + packed.scale.nbytes
    assert layers(fxviz.load(gm)[0]) == ["quantized"]


def test_xnnpack_keeps_two_int4_weights_in_a_byte(lower, tmp_path):
    data = lower(export(quantised("8da4w"), (X,))).to_executorch().buffer
    (tmp_path / "a.pte").write_bytes(data)
    graph = fxviz.load(tmp_path / "a.pte")[0]
    (weight,) = (n for n in graph.search("is:constant") if n.outputs[0].shape == (32, 64))
    # Each group of 32 also has a scale in bfloat16.
    assert weight.values["bytes"] == 32 * 64 // 2 + 32 * 64 // 32 * 2
    assert layers(graph) == ["quantized", "float"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.quint8, torch.quint4x2, torch.quint2x4])
def test_a_quantised_tensor_takes_what_its_storage_does(dtype):
    root, graph = nn.Module(), fx.Graph()
    root.table = torch.quantize_per_tensor(torch.ones(3, 5), 1.0, 0, dtype)
    graph.output(graph.get_attr("table"))
    found = fxviz.load(fx.GraphModule(root, graph))[0]["table"].values["bytes"]
    assert found == root.table.untyped_storage().nbytes()


@pytest.mark.filterwarnings("ignore")
def test_the_packed_layers_of_torch_ao_are_quantised():
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(64, 8, bias=False)))
    ran = fxviz.load(model, (X,), capture="run")[0]
    assert layers(ran) == layers(fxviz.load(fx.symbolic_trace(model), (X,))[0]) == ["quantized"]
    assert [node.values["bytes"] for node in ran.search("is:weight")] == [64 * 8]


def test_bytes_that_are_pixels_or_masks_do_not_make_a_model_quantised():
    class Pruned(nn.Linear):
        def __init__(self):
            super().__init__(4, 4)
            self.mask = nn.Buffer(torch.ones(4, 4, dtype=torch.uint8))

        def forward(self, image):
            earlier = torch.ones(4, 4, dtype=torch.uint8).tril().float()
            return earlier @ (self.mask * self.weight) @ image.float()

    graph = fxviz.load(export(Pruned(), (torch.ones(4, 4, dtype=torch.uint8),)))[0]
    assert layers(graph) == [None, None]
