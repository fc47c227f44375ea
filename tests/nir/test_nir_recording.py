"""Recorded spikes and voltages on a NIR graph, checked against numpy."""

import nir
import numpy as np
import oracle
import pytest
import torch
from networks import (
    SPIKES,
    block,
    gridded,
    lif,
    marks,
    nested,
    ramp,
    recording,
    recurrent,
)

import fxviz
from fxviz.model.parts import Raster, Series


@pytest.mark.parametrize("form", ["bool", "float", "events"])
def test_spikes_give_a_raster_and_a_rate_live_or_from_a_file(tmp_path, form):
    spikes = gridded(SPIKES.astype(float) if form == "float" else SPIKES)
    spikes = spikes.to_event(400, time_shift=5e-4) if form == "events" else spikes
    data = recording(lif={"out": spikes, "v": gridded(ramp(2, 200, 3))})
    nir.write_data(tmp_path / "data.h5", data)
    live, stored = fxviz.load(recurrent()), fxviz.load(recurrent())
    live.add_recording(data)
    stored.add_recording(tmp_path / "data.h5")
    node = live.graphs[0]["lif"]
    assert block(node, "out").cells == tuple(np.flatnonzero(SPIKES[0].T))
    assert node.values["firing_rate"] == pytest.approx(SPIKES.mean() * 1000)
    assert np.allclose(block(node, "v").lines, ramp(2, 200, 3)[0].T, atol=1e-4)
    live.save(tmp_path / "out.fxviz")
    for other in stored, fxviz.load(tmp_path / "out.fxviz"):
        assert oracle.contents(other) == oracle.contents(live)


def test_valued_events_are_lines_with_gaps():
    idx, time = np.array([[1, -1]]), np.array([[0.5, np.inf]])
    doc = fxviz.load(lif())
    doc.add_recording(recording(lif={"v": nir.ValuedEventData(idx, time, 3, 1.0, idx * 7.0)}))
    lines = block(doc.graphs[0]["lif"], "v").lines
    assert [set(line) for line in lines] == [{None}, {None, 7}, {None}]
    assert lines[1][100] == 7


def test_a_long_recording_is_thinned_without_losing_a_lone_spike():
    spikes = np.zeros((1, 3000, 1000), bool)
    spikes[0, -1, -1] = True
    doc = fxviz.load(lif(1000))
    doc.add_recording(recording(lif={"s": gridded(spikes), "v": gridded(ramp(1, 3000, 1000))}))
    raster, series = (block(doc.graphs[0]["lif"], title) for title in "sv")
    assert (raster.rows, raster.columns, raster.cells) == (64, 200, (64 * 200 - 1,))
    assert np.shape(series.lines) == (6, 200) and series.seconds == 3


def test_silence_and_saturation_are_marked_until_the_next_recording():
    doc = fxviz.load(nested())
    graph, off, on = doc.graphs[0], gridded(SPIKES & False), gridded(SPIKES | True)
    flat = {"v": gridded(np.zeros((1, 9, 4)))}
    doc.add_recording(recording(fc={"s": off}, cell=recording(lif={"s": on}), fcc={}, input=flat))
    assert marks(graph) == {"fc": ["Silent"], "cell/cell/lif": ["Saturated"]}
    assert "'fcc', which is not a node" in doc.warnings[0] and "4 neurons" in doc.warnings[1]
    doc.add_recording(recording(**{"cell.lif": {"s": gridded(SPIKES)}}))
    assert marks(graph) == {}
    assert list(graph.overlays["firing_rate"].values) == ["cell/cell/lif"]
    plotted = [n.id for n in graph.walk() for b in n.blocks if isinstance(b, Raster | Series)]
    assert plotted == ["cell/cell/lif"]


def test_a_bad_recording_changes_nothing():
    doc = fxviz.load(nested())
    doc.add_recording(recording(fc={"s": gridded(SPIKES)}))
    before = oracle.contents(doc)
    bad = recording(fc={"s": gridded(~SPIKES)}, output={"s": nir.TimeGriddedData(SPIKES, 0)})
    for data, words in (bad, "'output': its dt"), ({}, "not a recording"), ("no.h5", "no file"):
        with pytest.raises(fxviz.FxvizError, match=words):
            doc.add_recording(data)
        assert oracle.contents(doc) == before


@pytest.mark.parametrize("form", ["tensor", "steps", "bfloat16", "sparse", "named"])
def test_time_first_tensors_give_what_their_batch_first_recording_does(form):
    spikes = torch.tensor(SPIKES.swapaxes(0, 1), dtype=torch.float32, requires_grad=True)
    given = {
        "tensor": spikes,
        "steps": list(spikes),
        "bfloat16": spikes.bfloat16(),
        "sparse": spikes.to_sparse(),
        "named": {"spikes": spikes},
    }
    mine, theirs = fxviz.load(recurrent()), fxviz.load(recurrent())
    mine.add_recording({"lif": given[form]}, dt=1e-3)
    theirs.add_recording(recording(lif={"spikes": gridded(SPIKES)}))
    assert oracle.contents(mine) == oracle.contents(theirs)


def test_tensors_are_spikes_or_voltages_by_their_layer_and_take_the_graphs_step():
    doc = fxviz.load(lif(), dt=1e-3)
    node = doc.graphs[0]["lif"]
    doc.add_recording({"lif": torch.zeros(50, 2, 3)})
    assert marks(doc.graphs[0]) == {"lif": ["Silent"]}
    doc.add_recording({"lif": torch.full((50, 3), 2.0)})
    assert node.values["firing_rate"] == pytest.approx(2000) and doc.warnings == []
    doc.add_recording({"lif": torch.full((50, 2, 3), 0.5)})
    assert block(node, "voltage").seconds == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("value", "dt", "words"),
    [
        (torch.ones(5, 1, 3), None, "Pass dt="),
        (torch.ones(5, 1, 3), -1, "dt is -1"),
        (torch.ones(3), 1, "'lif' is not a tensor of shape"),
        ([torch.ones(3), torch.ones(2)], 1, "'lif' is not a tensor of shape"),
        (torch.ones(0, 1, 3), 1, "covers no time"),
    ],
)
def test_bad_tensors_are_named(value, dt, words):
    with pytest.raises(fxviz.FxvizError, match=words):
        fxviz.load(lif()).add_recording({"lif": value}, dt=dt)


def test_many_samples_of_one_step_get_a_warning():
    doc = fxviz.load(lif())
    doc.add_recording(recording(lif={"s": gridded(SPIKES[:1].swapaxes(0, 1))}))
    assert "200 samples of one step" in doc.warnings[0]
    doc.add_recording(recording(lif={"s": gridded(SPIKES[:1])}))
    assert doc.warnings == []
