"""`doc.run` on a spiking model and its NIR export, held against the libraries' own runs."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import fxviz
from fxviz import FxvizError
from fxviz.model.parts import Raster, Table

nir = pytest.importorskip("nir")
nirtorch = pytest.importorskip("nirtorch")
snn = pytest.importorskip("snntorch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def drive(*shape, steps=40, batch=3):
    return 2 * torch.rand(steps, batch, *shape)


def linear(inputs, outputs):
    layer = nn.Linear(inputs, outputs)
    nn.init.uniform_(layer.weight, -0.2, 0.9)
    return layer


def identity(size):
    layer = nn.Linear(size, size, bias=False)
    nn.init.eye_(layer.weight)
    return layer


def leaky(*shape, reset="zero", hidden=True, **options):
    beta, threshold = torch.full(shape, 0.9), torch.ones(shape)
    return snn.Leaky(beta, threshold, init_hidden=hidden, reset_mechanism=reset, **options)


def exported(model, *shape):
    from snntorch.export_nir import export_to_nir

    return export_to_nir(model, torch.zeros(1, *shape), ignore_dims=[0])


def two_layers(first="zero", second="zero"):
    return nn.Sequential(
        linear(4, 6), leaky(6, reset=first), linear(6, 2), leaky(2, reset=second, output=True)
    )


def run(model, graph, x, dt=1e-4):
    return fxviz.compare(model, graph, dt=dt).run(x)


def blamed(verdict):
    assert not verdict.ok
    return verdict.node.id


def test_a_faithful_snntorch_export_agrees():
    model = two_layers()
    doc = fxviz.compare(model, exported(model, 4), dt=1e-4)
    verdict = doc.run(drive(4))
    assert verdict.ok and verdict.node is None and verdict.max_abs_error == 0
    assert doc.warnings == verdict.unchecked == []


@pytest.mark.parametrize(
    ("resets", "layer"),
    [(("subtract", "zero"), "1"), (("zero", "subtract"), "3"), (("subtract", "subtract"), "1")],
)
def test_a_lost_reset_is_blamed_on_its_first_layer(resets, layer):
    model = two_layers(*resets)
    verdict = run(model, exported(model, 4), drive(4) / 2)
    assert blamed(verdict) == layer and verdict.stage.kind == "nir"
    errors = verdict.stage.overlays["local_error"].values
    assert [errors[id] > 0 for id in "13"] == [reset == "subtract" for reset in resets]
    assert errors["2"] < 1e-5


def test_the_rasters_are_the_spikes_of_both_runs():
    model = nn.Sequential(identity(2), leaky(2, reset="subtract"))
    x = torch.tensor([0.0, 0.9]).expand(20, 1, 2)
    node = run(model, exported(model, 2), x).node
    model[1].reset_mem()
    theirs = [step for step in range(20) if model(x[step])[0, 1]]
    ours = list(range(1, 20, 2))  # From zero, 0.9 takes two steps to pass 1.
    rasters = [block for block in node.blocks if isinstance(block, Raster)]
    apart = sorted(set(theirs) ^ set(ours))
    assert [[cell - 20 for cell in each.cells] for each in rasters] == [theirs, ours, apart]
    table = next(block for block in node.blocks if isinstance(block, Table))
    assert table.rows[0][1].startswith(f"{apart[0]} ")


def test_a_model_starts_fresh_and_is_left_as_it_was():
    model = nn.Sequential(linear(4, 6), nn.Dropout(0.5), leaky(6))
    graph = nir.NIRGraph.from_list(*(exported(model[::2], 4).nodes[name] for name in "02"))
    model(torch.full((3, 4), 0.1))
    voltage, x = model[2].mem, drive(4)
    before, given = voltage.clone(), x.clone()
    assert before.any()
    assert run(model, graph, x).ok
    assert model[2].mem is voltage and voltage.equal(before) and x.equal(given)
    assert model.training and not any(module._forward_hooks for module in model.modules())


def test_a_fault_behind_a_silent_output_is_found():
    model = two_layers("subtract")
    nn.init.constant_(model[2].weight, -1)
    assert blamed(run(model, exported(model, 4), drive(4) / 2)) == "1"


def test_layers_that_never_fired_are_named_as_unchecked():
    model = two_layers("subtract")
    verdict = run(model, exported(model, 4), -9 * torch.ones(5, 1, 4))
    assert "'1' never fired" in verdict.unchecked[0]


class Explicit(nn.Module):
    """Its states come back in another order than they go in."""

    def __init__(self, reset):
        super().__init__()
        self.fc1, self.lif1 = linear(4, 6), leaky(6, hidden=False)
        self.fc2, self.lif2 = linear(6, 6), leaky(6, reset=reset, hidden=False)

    def forward(self, x, mem1=None, mem2=None):
        spikes, mem1 = self.lif1(self.fc1(x), mem1)
        spikes, mem2 = self.lif2(self.fc2(spikes), mem2)
        return spikes, mem2, mem1


class Looping(Explicit):
    def forward(self, x):
        mem1, mem2, spikes = self.lif1.init_leaky(), self.lif2.init_leaky(), []
        for step in range(12):
            out, mem2, mem1 = super().forward(x[step] if self.indexed else x, mem1, mem2)
            spikes.append(out)
        return torch.stack(spikes)


@pytest.mark.parametrize("reset", ["zero", "subtract"])
def test_snntorch_with_explicit_state_or_its_own_loop(reset):
    model, looping = Explicit(reset), Looping(reset)
    looping.load_state_dict(model.state_dict())
    graph, x = exported(model, 4), drive(4, steps=12) / 2
    verdicts = [run(model, graph, x)]
    for looping.indexed, given in ((True, x), (False, x[:1].expand_as(x))):
        verdicts.append(run(looping, graph, given))
    found = [verdict.ok or verdict.node.id for verdict in verdicts]
    assert found == [reset == "zero" or "lif2"] * 3
    with pytest.raises(FxvizError, match=r"12 times.*5 steps"):
        run(looping, graph, x[:5])


def test_a_recurrent_neuron_agrees_and_its_weights_are_checked():
    neuron = snn.RLeaky(
        0.8, linear_features=5, init_hidden=True, reset_mechanism="zero", reset_delay=False
    )
    model = nn.Sequential(linear(4, 5), neuron)
    graph, x = copy.deepcopy(exported(model, 4)), drive(4) / 3
    assert run(model, graph, x).ok
    graph.nodes["1.w_rec"].weight *= -1
    assert blamed(run(model, graph, x)) == "1.lif"


def test_a_synaptic_neuron_agrees_unless_its_reset_is_late():
    found = []
    for late in (False, True):
        settings = (torch.full((5,), value) for value in (0.7, 0.8, 1.0))
        neuron = snn.Synaptic(*settings, init_hidden=True, reset_mechanism="zero", reset_delay=late)
        model = nn.Sequential(linear(4, 5), neuron)
        found.append(run(model, exported(model, 4), drive(4) / 4).ok)
    assert found == [True, False]


def test_lost_padding_of_a_pool_is_blamed_on_the_pool():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.AvgPool2d(3, padding=1))
    verdict = run(model, exported(model, 1, 8, 8), drive(1, 8, 8))
    assert blamed(verdict) == "1" and "is off by" in str(verdict)


def test_a_failure_is_blamed_on_the_layer_whose_shape_caused_it():
    model = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.Flatten(), nn.Linear(32, 2))
    graph = exported(model, 1, 4, 4)
    graph.nodes["0"].padding = (0, 0)
    verdict = run(model, graph, drive(1, 4, 4))
    assert blamed(verdict) == "0" and "failed at '2'" in str(verdict)
    assert "[2, 2, 2] where the reference gives [2, 4, 4]" in str(verdict)
    assert verdict.max_abs_error == np.inf


def test_an_op_that_nir_lacks_is_blamed_on_its_reader():
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = linear(3, 3), linear(3, 2)

        def forward(self, x):
            return self.b(self.a(x) + 1)

    model = Shifted()
    assert blamed(run(model, nirtorch.torch_to_nir(model, {}), drive(3), None)) == "b"


def test_an_import_is_run_against_its_graph():
    """nirtorch's default map drops an Affine's bias."""
    weights = np.ones((2, 2), np.float32)
    graph = nir.NIRGraph.from_list(nir.Linear(weights), nir.Affine(weights, weights[0]))
    verdict = fxviz.compare(graph, nirtorch.nir_to_torch(graph, {})).run(drive(2))
    assert blamed(verdict) == "affine" and verdict.stage.kind != "nir"


def test_a_program_and_a_third_stage_are_compared_with_the_first():
    model = nn.Sequential(linear(3, 3), linear(3, 2))
    graph, x = nirtorch.torch_to_nir(model, {}), drive(3)
    wrong = copy.deepcopy(graph)
    wrong.nodes["_1"].bias += 1
    for source in (model, torch.fx.symbolic_trace(model), torch.export.export(model, (x[0],))):
        doc = fxviz.compare({"model": source, "good": graph, "bad": wrong})
        verdict = doc.run(x)
        assert (verdict.stage.name, blamed(verdict)) == ("bad", "_1")
        assert verdict.max_abs_error == pytest.approx(1, abs=1e-4)
    assert doc.run(x, baseline="bad").stage is None and doc.run(x, tolerance=2).ok


def test_rounding_at_the_threshold_is_no_fault():
    model = nn.Sequential(identity(1), leaky(1))
    graph = copy.deepcopy(exported(model, 1))
    graph.nodes["1"].v_threshold += 1e-6
    x = torch.full((50, 50, 1), 2.0)
    x[7, 3] = 1 + 5e-7
    verdict = run(model, graph, x)
    assert verdict.ok and "within rounding" in verdict.unchecked[0]


def sinabs_net(**options):
    layers = pytest.importorskip("sinabs.layers")
    from sinabs.activation import MembraneReset, SingleSpike

    faithful = {"batch_size": 1, "spike_fn": SingleSpike, "reset_fn": MembraneReset()}
    nn.init.uniform_((conv := nn.Conv2d(1, 2, 3)).weight, 0, 0.1)
    return nn.Sequential(
        conv,
        layers.IAFSqueeze(**faithful),
        layers.SumPool2d(2),
        nn.Flatten(),
        linear(8, 3),
        layers.IAFSqueeze(**faithful | options),
    )


def test_sinabs_agrees_unless_its_reset_or_spikes_are_lost():
    sinabs = pytest.importorskip("sinabs")
    from sinabs.activation import MembraneSubtract, MultiSpike

    found = []
    for options in ({}, {"reset_fn": MembraneSubtract()}, {"spike_fn": MultiSpike}):
        model = sinabs_net(**options)
        graph = sinabs.to_nir(model, torch.rand(1, 1, 6, 6))
        state = model[1].v_mem.clone()
        verdict = run(model, graph, drive(1, 6, 6), dt=1)
        found.append(verdict.ok or verdict.node.id)
        assert model[1].batch_size == 1 and model[1].v_mem.equal(state)
    assert found == [True, "5", "5"]


def test_sinabs_firing_at_the_threshold_itself_is_a_difference():
    sinabs = pytest.importorskip("sinabs")
    model = nn.Sequential(sinabs_net()[1])
    graph = sinabs.to_nir(model, torch.zeros(1, 2))
    assert blamed(run(model, graph, torch.full((20, 1, 2), 0.5), dt=1)) == "0"


def norse_net(cell, v_reset=0.0):
    norse = pytest.importorskip("norse.torch")
    values = {"tau_mem_inv": 200.0, "v_leak": 0.1, "v_th": 1.0, "v_reset": v_reset}
    values |= {"tau_syn_inv": 300.0} if cell == "LIF" else {}
    p = getattr(norse, f"{cell}Parameters")(**{k: torch.full((3,), v) for k, v in values.items()})
    return norse.SequentialState(linear(4, 3), getattr(norse, f"{cell}Cell")(p), linear(3, 2))


def test_norse_agrees_unless_its_time_constant_or_reset_is_lost():
    norse = pytest.importorskip("norse.torch")
    found = []
    for v_reset, dt in ((0.0, 1), (0.0, 1e-3), (0.5, 1)):
        model = norse_net("LIFBox", v_reset)
        verdict = run(model, norse.to_nir(model, torch.zeros(4), dt=dt), 2 * drive(4), dt=1e-3)
        found.append(verdict.ok or verdict.node.id)
    assert found == [True, "1", "1"]


def test_norses_synapse_agrees_once_its_input_is_scaled():
    """Norse adds an input to the current whole, where NIR takes dt / tau_syn of it."""
    norse = pytest.importorskip("norse.torch")
    model = norse_net("LIF")
    graph = norse.to_nir(model, torch.zeros(4), dt=1)
    assert blamed(run(model, graph, drive(4), dt=1e-3)) == "1"
    graph.nodes["1"].w_in = np.full(3, 1 / 0.3)
    assert run(model, graph, drive(4), dt=1e-3).ok


def test_a_norse_model_that_drops_its_state_is_refused():
    norse = pytest.importorskip("norse.torch")

    class Forgetful(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.cell, _ = norse_net("LIFBox")

        def forward(self, x):
            return self.cell(self.fc(x))[0]

    model = Forgetful()
    with pytest.raises(FxvizError, match="LIFBoxCell the state"):
        run(model, norse.to_nir(model, torch.zeros(4), dt=1), drive(4), dt=1e-3)


def test_no_dt_is_an_error_that_offers_the_exporters():
    model = two_layers()
    with pytest.raises(FxvizError, match=r"LIF node '1'.*dt=0\.0001"):
        run(model, exported(model, 4), drive(4), dt=None)


def test_a_later_run_replaces_the_findings_and_a_saved_file_keeps_them(tmp_path):
    model = two_layers("subtract")
    doc = fxviz.compare(model, exported(model, 4), dt=1e-4)
    quiet, x = -9 * torch.ones(5, 1, 4), drive(4) / 2
    node = doc.run(batches=[quiet, x, quiet]).node
    doc.save(tmp_path / "run.fxviz")
    saved = fxviz.load(tmp_path / "run.fxviz")
    assert saved.graphs[1].ruling.node == "1" and saved.graphs[1]["1"].blocks == node.blocks
    with pytest.raises(FxvizError, match="no weights"):
        saved.run(x)
    assert doc.run(quiet).ok
    assert [note.title for note in node.notes if note.severity == "error"] == []


def test_a_recording_and_a_run_keep_each_others_findings():
    model = two_layers("subtract")
    doc, x = fxviz.compare(model, exported(model, 4), dt=1e-4), drive(4) / 2
    node = doc.run(x).node
    evidence = node.blocks
    doc.add_recording({"1": torch.ones(5, 1, 6)})
    assert set(evidence) < set(node.blocks)
    doc.run(x)
    overlays = doc.graphs[1].overlays
    assert overlays["firing_rate"].values == pytest.approx({"1": 1e4})
    assert overlays["firing_rate (run)"].values["1"] < 1e4
