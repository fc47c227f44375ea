"""A NIR graph run alone, held against closed forms, torch's layers and nirtorch."""

import itertools
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import fxviz
from fxviz import FxvizError
from fxviz.nir.simulation import stage as origins
from fxviz.nir.simulation.simulator import Simulator

nir = pytest.importorskip("nir")


def full(value, size=1):
    return np.full(size, value, np.float32)


def lif(size=1, tau=0.02, threshold=1.0, reset=0.0):
    return nir.LIF(*(full(each, size) for each in (tau, 1, 0, threshold, reset)))


def graph_of(edges, size=1, **nodes):
    ends = {"input": nir.Input(np.array([size])), "output": nir.Output(np.array([size]))}
    pairs = [tuple(edge.split(">")) for edge in edges.split()]
    return nir.NIRGraph(ends | nodes, pairs, type_check=False)


def output(source, x, dt=None):
    (graph,) = fxviz.load(source, dt=dt).graphs
    simulator = Simulator(graph, graph.extras[origins.NirOrigin], "")
    trace = simulator.run([x], {}, {})
    assert trace.failure is None
    return trace.values[simulator.results[0]]


def times(spikes):
    return spikes.flatten().nonzero().flatten().tolist()


def pulse(steps=12):
    return functional.one_hot(torch.tensor(0), steps).float().view(-1, 1, 1)


@pytest.mark.parametrize(("current", "reset"), [(1.1, 0.0), (1.5, 0.0), (3.0, 0.0), (2.0, 0.5)])
@pytest.mark.parametrize("dt", [1e-4, 1e-3])
def test_a_lif_neuron_fires_as_the_closed_form_says(current, reset, dt):
    tau = 0.02
    x = torch.full((round(0.2 / dt), 1, 1), current)
    ends = dt * (1 + np.array(times(output(lif(reset=reset), x, dt))))
    first, later = (tau * math.log((current - v) / (current - 1)) for v in (0, reset))
    assert len(ends) > 2 and abs(ends[0] - first) <= dt
    assert np.abs(np.diff(ends) - later).max() <= dt


def test_integrators_follow_their_closed_forms():
    dt, x = 1e-5, torch.ones(2000, 1, 1)
    t = dt * torch.arange(1, 2001)
    rise = lambda tau: torch.exp(-t / tau)  # noqa: E731
    cuba = nir.CubaLI(full(0.004), full(0.01), full(2), full(0.5), w_in=full(3))
    cases = [
        (nir.I(full(3)), 3 * t),
        (nir.LI(full(0.01), full(2), full(0.5)), 0.5 + 2 * (1 - rise(0.01))),
        (cuba, 0.5 + 6 * (1 - (0.01 * rise(0.01) - 0.004 * rise(0.004)) / 0.006)),
    ]
    for node, expected in cases:
        torch.testing.assert_close(output(node, x, dt).flatten(), expected, rtol=0, atol=5e-3)


def test_stateless_primitives_are_torchs():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(3, 2, 4, 7, 7), torch.randn(6, 2, 3, 3), torch.randn(6)
    pair = np.array([2, 2])
    graph = nir.NIRGraph(
        {
            "input": nir.Input(np.array([4, 7, 7])),
            "conv": nir.Conv2d((7, 7), weight.numpy(), 2, 3, 2, 2, bias.numpy()),
            "sum": nir.SumPool2d(pair, pair // 2, pair // 2),
            "mean": nir.AvgPool2d(pair, pair, 0 * pair),
            "flat": nir.Flatten({"input": np.array([6, 3, 3])}, 1, 2),
            "line": nir.Conv1d(9, np.ones((1, 6, 3)), 1, "same", 1, 1, np.zeros(1)),
            "scale": nir.Scale(np.full((1, 9), 2.0)),
        },
        list(itertools.pairwise(["input", "conv", "sum", "mean", "flat", "line", "scale"])),
        type_check=False,
    )
    y = functional.conv2d(x.flatten(0, 1), weight, bias, 2, 3, 2, 2)
    y = functional.avg_pool2d(4 * functional.avg_pool2d(y, 2, 1, 1), 2).flatten(2)
    y = 2 * functional.conv1d(y, torch.ones(1, 6, 3), padding=1)
    torch.testing.assert_close(output(graph, x), y.unflatten(0, (3, 2)))


def test_a_cycle_is_a_step_late_as_in_nirtorch():
    nirtorch = pytest.importorskip("nirtorch")
    random = np.random.default_rng(0)
    a, b = (nir.Linear(random.random((3, 3), np.float32) / 2) for _ in "ab")
    graph = graph_of("input>a a>b b>a a>output", 3, a=a, b=b)
    module, state, expected = nirtorch.nir_to_torch(graph, {}), None, []
    for step in (x := torch.rand(6, 2, 3)):
        y, state = module(step, state)
        expected.append(y.detach())
    torch.testing.assert_close(output(graph, x), torch.stack(expected))


def test_a_nested_cycle_keeps_a_spike_going_round():
    neuron = nir.IF(full(2), full(1))
    inner = graph_of("input>n n>w w>n n>output", n=neuron, w=nir.Linear(np.ones((1, 1))))
    graph = graph_of("input>a a>b b>output", a=graph_of("input>c c>output", c=inner), b=neuron)
    assert times(output(graph, pulse(), 1)) == list(range(12))


def test_delays_are_whole_steps_and_a_cycle_through_one_waits_no_longer():
    delay = nir.Delay(np.array([0, 0.002, 0.005]))
    late = output(delay, pulse().expand(12, 1, 3), 1e-3)
    assert [times(late[..., i]) for i in range(3)] == [[0], [2], [5]]
    loop = graph_of("input>t t>d d>t t>output", t=nir.Threshold(full(0.5)), d=nir.Delay(full(3)))
    assert times(output(loop, pulse(), 1)) == [0, 3, 6, 9]
    assert "rounded" in fxviz.load(loop, dt=2).run(pulse()).unchecked[0]


def test_a_file_alone_gives_rates_states_and_synaptic_operations(tmp_path):
    weight = np.array([[1, 0], [1, 1], [1, 1]], np.float32)
    graph = nir.NIRGraph.from_list(
        nir.IF(full(600, 2), full(1, 2)),
        nir.Linear(weight),
        nir.IF(full(0, 3), full(1, 3)),
        nir.Affine(np.ones((1, 3)), full(5)),
        nir.IF(full(1000), full(1)),
    )
    nir.write(path := tmp_path / "net.nir", graph)
    doc = fxviz.load(path, dt=1e-3)
    path.unlink()
    assert doc.run(np.ones((10, 4, 2), bool)).stage is None
    (graph,) = doc.graphs
    rates = {"if": 500, "if_1": 0, "if_2": 1000}
    assert graph.overlays["firing_rate"].values == pytest.approx(rates)
    # Each of two neurons fires five times, into three and two weights that are not zero.
    assert graph.overlays["synaptic_ops"].values == {"linear": 25, "affine": 0}
    notes = {node.id: note.title for node in graph for note in node.notes}
    assert notes == {"if_1": "Silent", "if_2": "Saturated"}


def test_a_large_file_is_read_again_unless_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(origins, "_MOST_KEPT", 0)
    nir.write(path := tmp_path / "net.nir", nir.NIRGraph.from_list(nir.Linear(np.eye(9))))
    doc, x = fxviz.load(path), torch.rand(2, 1, 9)
    assert output(path, x).equal(x)
    nir.write(path, nir.NIRGraph.from_list(nir.Linear(np.eye(10))))
    with pytest.raises(FxvizError, match=r"net\.nir was changed"):
        doc.run(x)


def test_rescaled_exports_agree_and_the_real_fault_is_blamed():
    def net(scale, reset):
        first, second = nir.Linear(np.eye(2) * scale), nir.Linear(np.eye(2) * 9)
        return nir.NIRGraph.from_list(first, lif(2, threshold=scale), second, lif(2, reset=reset))

    x = torch.full((200, 1, 2), 8.0)
    assert fxviz.compare(net(1, 0), net(4, 0), dt=1e-3).run(x).ok
    assert fxviz.compare(net(1, 0), net(4, 0.9), dt=1e-3).run(x).node.id == "lif_1"


class Izhikevich(nir.Scale):
    pass


@pytest.mark.parametrize(
    ("node", "dt", "x", "message"),
    [
        (lif(2), None, torch.ones(5, 1, 2), "LIF node 'n'.*dt="),
        (nir.Delay(full(1, 2)), None, torch.ones(5, 1, 2), "Delay node 'n'.*dt="),
        (lif(2), 1e-3, torch.ones(5, 2), r"\[5, 2\].*\[steps, batch, 2\]"),
        (lif(2), 1e-3, torch.ones(5, 1, 3), r"\[5, 1, 3\].*\[steps, batch, 2\]"),
        (lif(2), 1e-3, torch.ones(0, 1, 2), r"\[0, 1, 2\]"),
        (lif(2), 1e-3, "spikes", "is a str"),
        (lif(2), 1e-3, torch.full((5, 1, 2), math.nan), "finite"),
        (lif(3), 1e-3, torch.ones(5, 1, 2), r"'n' \(LIF\).*are \[3\], but it gets \[2\]"),
        (lif(2, tau=0), 1e-3, torch.ones(5, 1, 2), "'n'.*time constant is zero"),
        (lif(2, tau=math.nan), 1e-3, torch.ones(5, 1, 2), "'n'.*tau is NaN"),
        (Izhikevich(full(1, 2)), 1e-3, torch.ones(5, 1, 2), "Izhikevich node 'n'.*be stepped"),
    ],
)
def test_bad_input_is_an_error_that_names_it(node, dt, x, message):
    doc = fxviz.load(graph_of("input>n n>output", 2, n=node), dt=dt)
    with pytest.raises(FxvizError, match=message):
        doc.run(x)
    assert doc.graphs[0].ruling is None


@pytest.mark.skipif("FXVIZ_CORPUS" not in os.environ, reason="FXVIZ_CORPUS is not set")
@pytest.mark.parametrize(
    ("name", "dt", "shape"),
    [
        ("braille_noDelay_bias_zero", 1e-4, (12,)),
        ("braille_noDelay_bias_zero_subgraph", 1e-4, (12,)),
        ("cnn_sinabs", 1, (2, 34, 34)),
        ("lif_rockpool", 1e-4, (1,)),
    ],
)
def test_the_papers_files_run_or_say_why_not(name, dt, shape):
    doc = fxviz.load(Path(os.environ["FXVIZ_CORPUS"], "nir", f"{name}.nir"), dt=dt)
    x = torch.rand(60, 2, *shape, generator=torch.Generator().manual_seed(0)) < 0.3
    if name.endswith("subgraph"):
        with pytest.raises(FxvizError, match="'lif', which does not exist"):
            doc.run(x)
    else:
        assert doc.run(x).stage is None
        assert max(doc.graphs[0].overlays["firing_rate"].values.values()) > 0
