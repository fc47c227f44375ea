"""Reduces one recorded quantity of one node, such as spikes or voltage, to a small plot.

The plot shows the first sample of the batch. Firing rates cover every sample.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..model.parts import Raster, Series
from .arrays import Array, as_array, chunks, opened, slices
from .hdf5 import Tree

_COLUMNS, _ROWS, _LINES = 200, 64, 6
_SPIKES = re.compile("spike|spk", re.IGNORECASE)


@dataclass(frozen=True)
class Observed:
    block: Raster | Series
    neurons: int
    # Spikes per neuron per second, or None if the quantity is not spikes.
    rate: float | None = None
    # The time step in seconds, or None for EventData.
    dt: float | None = None
    # The number of samples if each has only one step, which suggests swapped dimensions. Otherwise
    # 0.
    one_step_samples: int = 0


@np.errstate(all="ignore")
def observe(name: str, tree: Tree) -> Observed:
    """Plot one TimeGriddedData or EventData. Raise ValueError if it is malformed."""
    if "data" in tree:
        data = _array(tree, "data", 3)
        observed = _gridded(name, data, _positive(tree, "dt"))
        return replace(observed, one_step_samples=data.shape[0]) if data.shape[1] == 1 else observed
    if "idx" in tree:
        return _events(name, tree)
    raise ValueError("it is neither TimeGriddedData nor EventData")


def _array(tree: Tree, key: str, rank: int) -> Array:
    array = as_array(tree.get(key))
    if array is None or len(array.shape) != rank:
        raise ValueError(f"its {key} is not an array of numbers with {rank} dimensions")
    return array


def _positive(tree: Tree, key: str) -> float:
    value = as_array(tree.get(key))
    if value is None or math.prod(value.shape) != 1 or not 0 < value.item() < math.inf:
        raise ValueError(f"its {key} is not a number above zero")
    return float(value.item())


def _gridded(name: str, data: Array, dt: float) -> Observed:
    samples, steps, neurons = data.shape
    if not samples * steps * neurons or not math.isfinite(steps * dt):
        raise ValueError(f"it is {list(data.shape)} with dt={dt:g}, which covers no time or neuron")
    seconds, source = steps * dt, opened(data)
    spikes = count_spikes(name, data)
    if spikes is None:
        chosen, times = _spread(neurons, _LINES), _spread(steps, _COLUMNS)
        values = np.array([source[0, time, chosen] for time in times], float).T
        return Observed(_series(name, seconds, values, chosen, neurons, samples), neurons, dt=dt)
    grid = np.zeros((min(neurons, _ROWS), min(steps, _COLUMNS)), bool)
    for index in slices((steps, neurons)):
        time, neuron = np.nonzero(source[(0, *index)])
        time, neuron = time + index[0].start, neuron + (index[1].start if index[1:] else 0)
        grid[neuron * grid.shape[0] // neurons, time * grid.shape[1] // steps] = True
    rate = spikes / (samples * neurons * seconds)
    return Observed(_raster(name, seconds, grid, neurons, samples, rate), neurons, rate, dt)


def count_spikes(name: str, data: Array) -> float | None:
    """Count the spikes in an array, or return None if it holds a continuous signal.

    Simulators often record spikes as floats, and some record several in one step.
    """
    named = data.dtype.kind == "b" or bool(_SPIKES.search(name))
    total = 0.0
    for chunk in chunks(data):
        if chunk.dtype.kind != "b":
            counts = np.isfinite(chunk) & (chunk >= 0) & (chunk == np.floor(chunk))
            if not counts.all() or (not named and chunk.max() > 1):
                return None
        total += float(chunk.sum(dtype=np.float64))
    # A voltage that stays at 0 or at 1 is not a spike train.
    return total if named or 0 < total < math.prod(data.shape) else None


def _events(name: str, tree: Tree) -> Observed:
    valued = "value" in tree and not _SPIKES.search(name)
    arrays = [_array(tree, key, 2) for key in ("idx", "time", "value")[: 2 + valued]]
    shape, seconds = arrays[0].shape, _positive(tree, "t_max")
    neurons = math.ceil(_positive(tree, "n_neurons"))
    if any(array.shape != shape for array in arrays) or not shape[0]:
        raise ValueError("its arrays differ in shape, or hold no sample")
    sources, chosen, total = [opened(array) for array in arrays], _spread(neurons, _LINES), 0
    grid = np.zeros((min(neurons, _ROWS), _COLUMNS), bool)
    values = np.full((len(chosen), _COLUMNS), np.nan)
    for index in slices(shape):
        neuron, time, *value = (np.asarray(source[index]) for source in sources)
        if not (neuron < neurons).all():
            raise ValueError(f"it has an event of neuron {neuron.max()}, but {neurons} neurons")
        real = (neuron >= 0) & (time >= 0) & (time <= seconds)
        total += int(real.sum())
        if index[0].start == 0:
            who = neuron[0, real[0]].astype(np.int64)
            when = np.minimum(time[0, real[0]] / seconds * _COLUMNS, _COLUMNS - 1).astype(int)
            grid[who * grid.shape[0] // neurons, when] = True
            for line, one in enumerate(chosen if valued else ()):
                values[line, when[who == one]] = value[0][0, real[0]][who == one]
    if valued:
        return Observed(_series(name, seconds, values, chosen, neurons, shape[0]), neurons)
    rate = total / (shape[0] * neurons * seconds)
    return Observed(_raster(name, seconds, grid, neurons, shape[0], rate), neurons, rate)


def _spread(count: int, most: int) -> list[int]:
    taken = min(count, most)
    return [i * (count - 1) // max(taken - 1, 1) for i in range(taken)]


def _sample(samples: int) -> str:
    return f", first of {samples:,} samples" if samples > 1 else ""


def _raster(
    name: str, seconds: float, grid: Any, neurons: int, samples: int, rate: float
) -> Raster:
    rows, columns = grid.shape
    merged = f" in {rows} rows" if rows < neurons else ""
    caption = f"{neurons:,} neurons{merged}{_sample(samples)}. Mean rate {rate:.4g} Hz."
    cells = tuple(np.flatnonzero(grid).tolist())
    numbers = tuple(math.ceil(row * neurons / rows) for row in range(rows))
    return Raster(name, seconds, columns, rows, cells, caption, numbers)


def _series(
    name: str, seconds: float, values: Any, chosen: list[int], neurons: int, samples: int
) -> Series:
    lines = tuple(
        tuple(float(f"{value:.5g}") if math.isfinite(value) else None for value in line)
        for line in values.tolist()
    )
    caption = f"Neurons {', '.join(map(str, chosen))} of {neurons:,}{_sample(samples)}."
    return Series(name, seconds, lines, caption)
