"""What fxviz says of a layer's settings, held against running the layer and its real export."""

import itertools
import subprocess
import sys

import nir
import nirtorch
import norse.torch as norse
import numpy as np
import pytest
import sinabs
import sinabs.activation as sa
import sinabs.layers as sl
import snntorch as snn
import torch
from norse.torch.functional.reset import reset_subtract
from snntorch.export_nir import export_to_nir
from torch import nn

import fxviz

WIDTH = 6
CURRENT = torch.rand(150, WIDTH, generator=torch.Generator().manual_seed(0))


def each(value):
    return torch.full((WIDTH,), value)


def behind_a_layer(neuron):
    layer = nn.Linear(WIDTH, WIDTH, bias=False)
    nn.init.eye_(layer.weight)
    return layer, neuron


def euler(graph, current, dt):
    """The output of a graph's one neuron and its feedback, by NIR's equations."""
    (node,) = (n for n in graph.nodes.values() if hasattr(n, "r"))
    back = graph.nodes.get("1.w_rec")
    p = {k: np.asarray(v, float) for k, v in vars(node).items() if not isinstance(v, dict)}
    v, i, z, outputs = p.get("v_leak", 0.0), 0.0, np.zeros(WIDTH), []
    for x in current.numpy():
        x = x + back.weight @ z + getattr(back, "bias", 0) if back else x
        i = i + dt / p["tau_syn"] * (p["w_in"] * x - i) if "tau_syn" in p else x
        tau = p.get("tau", p.get("tau_mem"))
        v = v + dt * (p["r"] * i if tau is None else (p["v_leak"] - v + p["r"] * i) / tau)
        z = v > p["v_threshold"] if "v_threshold" in p else v
        v = np.where(z, p["v_reset"], v) if "v_threshold" in p else v
        outputs.append(z)
    return np.array(outputs, float)


def table(node):
    (found,) = (block for block in node.blocks if block.title.startswith("Model and NIR"))
    return found


def differing(doc, id="_1"):
    """The settings that differ on a node. No other node may be flagged, and none be unchecked."""
    names = {row[0][2:] for row in table(doc.graphs[0][id]).rows if row[0].startswith("≠")}
    assert [warning.split("'")[1] for warning in doc.warnings] == [id] * bool(names)
    assert all(name in doc.warnings[0] for name in names)
    assert len(doc.changes[0].problems()) == bool(names)
    assert "Unchecked" not in doc.graphs[1].summary
    return names


def check(model, graph, output, dt, expected, current=CURRENT):
    assert differing(fxviz.compare(model, graph)) == expected
    assert output.any()
    with np.errstate(all="ignore"):
        agrees = np.allclose(output.detach(), euler(graph, current, dt), atol=1e-4)
    assert agrees == (not expected)


def check_snntorch(kind, expected, change=None, **options):
    torch.manual_seed(0)
    options = {"beta": torch.linspace(0.6, 0.999, WIDTH), "threshold": each(1.0)} | options
    options |= {"alpha": each(0.5)} if "Synaptic" in kind else {}
    options |= {"linear_features": WIDTH} if kind[0] == "R" and "V" not in options else {}
    model = nn.Sequential(*behind_a_layer(getattr(snn, kind)(init_hidden=True, **options)))
    graph = export_to_nir(model, torch.zeros(1, WIDTH), ignore_dims=[0])
    model[1].reset_mem()
    if change:
        change(model[1])
    check(model, graph, torch.cat([model(x[None]) for x in CURRENT]), 1e-4, expected)


@pytest.mark.parametrize("kind", ["Leaky", "Synaptic", "RLeaky", "RSynaptic"])
def test_snntorchs_resets_are_flagged_just_where_the_spikes_differ(kind):
    for reset, delay in itertools.product(("subtract", "zero", "none"), (True, False)):
        if kind == "RSynaptic" and not delay:
            continue  # snnTorch raises.
        late = delay and reset != "none" and (kind, reset) != ("Leaky", "zero")
        expected = {"reset"} if reset != "zero" else set()
        expected |= {"reset delay"} if late else set()
        check_snntorch(kind, expected, reset_mechanism=reset, reset_delay=delay)


def retrain(neuron):
    neuron.recurrent = nn.Linear(WIDTH, WIDTH)


@pytest.mark.filterwarnings("ignore:Inhibition", "ignore:divide by zero")
@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("Leaky", {"graded_spikes_factor": 2.0}, {"spike height"}),
        ("Leaky", {"inhibition": True}, {"inhibition"}),
        ("Leaky", {"state_quant": torch.round}, {"state_quant"}),
        ("Leaky", {"beta": each(1.2)}, {"decay"}),
        ("Leaky", {"beta": each(1.0)}, {"input gain"}),
        ("Leaky", {"change": lambda n: setattr(n, "threshold", n.threshold * 2)}, {"threshold"}),
        ("Leaky", {"change": lambda n: setattr(n, "beta", n.beta.flip(0))}, {"decay"}),
        ("RLeaky", {"all_to_all": False, "V": each(0.3)}, set()),
        ("RLeaky", {"change": retrain}, {"feedback weight", "feedback bias"}),
    ],
)
def test_snntorchs_other_settings(kind, options, expected):
    check_snntorch(kind, expected, reset_mechanism="zero", reset_delay=False, **options)


SINGLE = {"spike_fn": sa.SingleSpike, "reset_fn": sa.MembraneReset()}


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("IAF", {}, {"reset", "spikes per step"}),
        ("IAF", SINGLE, set()),
        ("IAF", SINGLE | {"spike_fn": sa.MaxSpike(1)}, set()),
        ("IAF", SINGLE | {"spike_fn": sa.MaxSpike(2)}, {"spikes per step"}),
        ("IAF", SINGLE | {"reset_fn": sa.MembraneReset(0.2)}, {"reset"}),
        ("IAF", SINGLE | {"min_v_mem": -0.1}, {"lowest voltage"}),
        ("IAF", SINGLE | {"tau_syn": 3.0}, {"synaptic decay", "input gain"}),
        ("LIF", SINGLE | {"tau_mem": each(2.0), "spike_threshold": each(1.0)}, None),
        ("ExpLeak", {"tau_mem": each(5.0)}, None),
    ],
)
def test_sinabs_is_flagged_just_where_the_spikes_differ(kind, options, expected):
    neuron = getattr(sl, f"{kind}Squeeze")(batch_size=1, **options)
    model, current = nn.Sequential(*behind_a_layer(neuron)), CURRENT * 3 - 0.8
    graph = sinabs.to_nir(model, torch.zeros(1, WIDTH))
    expected = {"decay", "input gain"} if expected is None else expected
    check(model, graph, model(current), 1, expected, current)


def box(**options):
    values = {"tau_mem_inv": each(100.0), "v_leak": each(0.2), "v_th": each(1.0)}
    return norse.LIFBoxCell(norse.LIFBoxParameters(**values | options))


def cuba():
    values = {"tau_syn_inv": 200.0, "tau_mem_inv": 100.0, "v_leak": 0.0, "v_th": 1.0}
    return norse.LIFCell(norse.LIFParameters(**{k: each(v) for k, v in values.items()}))


@pytest.mark.parametrize(
    ("cell", "dt", "expected"),
    [
        (box(), 1, set()),
        (box(), 1e-3, {"decay", "input gain"}),
        (box(v_reset=each(0.5)), 1, {"reset"}),
        (box(reset_method=reset_subtract), 1, {"reset"}),
        (norse.LIBoxCell(norse.LIBoxParameters(each(100.0), each(0.1))), 1, set()),
        (cuba(), 1, {"input gain"}),
        (norse.IAFCell(norse.IAFParameters(each(1.0), each(0.0))), 1, {"input gain"}),
    ],
)
def test_norse_is_flagged_just_where_the_spikes_differ(cell, dt, expected):
    model, state, outputs = norse.SequentialState(*behind_a_layer(cell)), None, []
    graph = norse.to_nir(model, torch.zeros(WIDTH), dt=dt)
    for x in CURRENT * 4:
        output, state = model(x, state)
        outputs.append(output)
    check(model, graph, torch.stack(outputs), 1e-3, expected, CURRENT * 4)


def test_a_sequential_state_inside_a_model_is_linked():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = norse.SequentialState(*behind_a_layer(box(v_reset=each(0.5))))

        def forward(self, x, state=None):
            return self.body(x, state)

    model = Net()
    doc = fxviz.compare(model, norse.to_nir(model, torch.zeros(WIDTH), dt=1))
    assert differing(doc, "body_1") == {"reset"}


def lif(tau, r, threshold=1.0):
    ones = np.ones(WIDTH)
    return nir.LIF(tau=tau * ones, r=r * ones, v_leak=0 * ones, v_threshold=threshold * ones)


def mapped(module, node, **options):
    model = nn.Sequential(module)
    graph = nirtorch.torch_to_nir(model, {type(module): lambda _: node}, type_check=False)
    return fxviz.compare(model, graph, **options)


def test_time_constants_are_compared_at_the_given_step_and_voltages_in_any_unit():
    neuron = snn.Leaky(0.9, reset_mechanism="zero", init_hidden=True)
    assert differing(mapped(neuron, lif(0.01, 10), dt=1e-3), "_0") == set()
    assert differing(mapped(neuron, lif(0.01, 1, threshold=0.1), dt=1e-3), "_0") == set()
    assumed = mapped(neuron, lif(0.01, 10))
    assert differing(assumed, "_0") == {"decay", "input gain"}
    assert "dt = 0.0001 s" in assumed.warnings[0] and "pass dt=" in assumed.warnings[0]
    assert table(assumed.graphs[1]["_0"]).rows[0] == (
        "≠ decay",
        "0.9, or tau = 0.001 s",
        "0.99, or tau = 0.01 s",
    )


def pool(kind, kernel=2, stride=2, padding=0):
    return kind(*(np.array([n, n]) for n in (kernel, stride, padding)))


@pytest.mark.parametrize(
    ("module", "node", "expected"),
    [
        (nn.AvgPool2d(2), pool(nir.AvgPool2d), set()),
        (nn.AvgPool2d(2), pool(nir.SumPool2d), {"kind"}),
        (nn.AvgPool2d(2, divisor_override=1), pool(nir.SumPool2d), set()),
        (nn.AvgPool2d(2, divisor_override=1), pool(nir.AvgPool2d), {"kind"}),
        (nn.AvgPool2d(2, padding=1), pool(nir.AvgPool2d), {"padding"}),
        (nn.AvgPool2d(3, 1), pool(nir.AvgPool2d), {"kernel", "stride"}),
        (nn.AvgPool2d(2, ceil_mode=True), pool(nir.AvgPool2d), {"last, partial window"}),
        (nn.MaxPool2d(2), pool(nir.SumPool2d), {"kind"}),
        (nn.LPPool2d(2, 2), pool(nir.SumPool2d), {"kind"}),
        (sl.SumPool2d([2, 2]), pool(nir.SumPool2d), set()),
    ],
)
def test_pooling(module, node, expected):
    assert differing(mapped(module, node), "_0") == expected


@pytest.mark.parametrize(
    ("options", "settings", "expected"),
    [
        ({"padding": "same"}, {"padding": 1}, set()),
        ({"padding": "valid", "bias": False}, {}, set()),
        ({"stride": (2, 1)}, {}, {"stride"}),
        ({"dilation": 2}, {}, {"dilation"}),
        ({"groups": 2}, {}, {"groups"}),
        ({"padding": 1, "padding_mode": "reflect"}, {"padding": 1}, {"padding mode"}),
    ],
)
def test_convolutions(options, settings, expected):
    conv = nn.Conv2d(2, 2, 3, **options)
    bias = np.zeros(2) if conv.bias is None else conv.bias.detach().numpy()
    settings = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1} | settings
    node = nir.Conv2d((7, 7), conv.weight.detach().numpy(), bias=bias, **settings)
    assert differing(mapped(conv, node), "_0") == expected


class Doubled(snn.Leaky):
    def fire(self, mem):
        return 2 * super().fire(mem)


@pytest.mark.parametrize(
    "module",
    [
        nn.ReLU(),
        Doubled(0.9, init_hidden=True),
        snn.Alpha(0.9, 0.8, init_hidden=True),
        sl.IAF(reset_fn=lambda spikes, state, threshold: state),
    ],
    ids=lambda module: type(module).__name__,
)
def test_a_module_of_unknown_meaning_is_listed_as_unchecked(module):
    doc = mapped(module, lif(0.01, 1))
    assert doc.warnings == []
    for graph in doc.graphs:
        assert [row[:2] for row in graph.summary["Unchecked"].rows] == [
            ("0", type(module).__name__)
        ]
        assert [note.title for note in graph["_0"].notes] == ["Unchecked"]
    assert "unchecked: _0" in str(doc.changes[0])


def test_a_saved_document_has_its_weights_checked_and_the_rest_listed(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2, bias=False))
    fxviz.load(nirtorch.torch_to_nir(model, {})).save(tmp_path / "net.fxviz")
    model[0].weight.data += 1
    doc = fxviz.compare(model, tmp_path / "net.fxviz")
    assert ["'_0' in its weight" in warning for warning in doc.warnings] == [True]
    assert [row[0] for row in doc.graphs[1].summary["Unchecked"].rows] == ["1"]


def test_what_no_nir_neuron_can_do_is_flagged_before_converting():
    model = nn.Sequential(sl.IAF(**SINGLE), sl.IAF(min_v_mem=-1.0))
    (warning,) = fxviz.load(model, nir_module_map={sl.IAF: None}).warnings
    assert all(word in warning for word in ("'_1'", "reset", "spikes per step", "lowest voltage"))


def test_a_comparison_imports_no_spiking_library():
    code = (
        "import sys; from fxviz.nir.conversion import meaning;"
        "assert not {'snntorch', 'sinabs', 'norse', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "settings",
    [{}, {"padding": 2, "stride": 3}, {"padding": "same", "dilation": (1, 2)}, {"groups": 2}],
)
def test_a_convolutions_synapses_are_what_torch_adds_up(settings):
    weight = (torch.rand(4, 2, 2, 3, generator=torch.Generator().manual_seed(0)) > 0.4).float()
    settings = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1} | settings
    conv = nir.Conv2d((7, 9), weight.numpy(), bias=np.zeros(4), **settings)
    rows = dict(fxviz.load(conv).graphs[0].summary["Network"].rows)
    x = torch.ones(2 * settings["groups"], 7, 9)
    for name, ones in (("Synapses", torch.ones_like(weight)), ("Non-zero synapses", weight)):
        assert rows[name] == f"{int(nn.functional.conv2d(x, ones, **settings).sum()):,}"
