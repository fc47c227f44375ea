"""Recorded spikes and voltages on a NIR graph, checked against numpy."""

import nir
import numpy as np
import oracle
import pytest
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
from fxviz.schema.parts import Raster, Series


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
