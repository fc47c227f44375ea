"""What the inspector and the verdict say of a layer that differs."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ....numerics.results import Tolerance
from ....schema.parts import Block, Raster, Series, Table
from ....schema.privacy import public
from .comparison import Pair, mismatches

# Rows are single neurons and are never merged, since merging hides a missing spike.
_ROWS, _COLUMNS = 24, 250


def describe(
    pair: Pair, names: tuple[str, str], dt: float | None, tolerance: Tolerance
) -> tuple[str, list[Block]]:
    """A clause such as "fires 50 times…", and blocks. `names` are the reference's, then ours."""
    wrong = mismatches(pair, tolerance)
    if wrong is None:
        mine, theirs = list(pair.actual.shape), list(pair.expected.shape)
        if mine[:2] == theirs[:2]:
            mine, theirs = mine[2:], theirs[2:]
        return f"gives the shape {mine} where the reference gives {theirs}", []
    step, sample, neuron = map(int, torch.unravel_index(wrong.byte().argmax(), wrong.shape))
    both = [each.reshape(wrong.shape) for each in (pair.expected, pair.actual)]
    when = f"{step}" if dt is None else f"{step} (t = {step * dt:.6g} s)"
    rows = [("First at step", when), ("There", f"sample {sample}, neuron {neuron}")]
    totals = [f"{float(each.sum(dtype=torch.float64)):,.10g}" for each in both]
    for name, each, total in zip(names, both, totals, strict=True):
        there = f"{float(each[step, sample, neuron]):.6g} there"
        rows.append((name, f"{there}, {total} spikes in all" if pair.spiking else there))
    if pair.spiking:
        text = f"fires {totals[1]} times where the reference fires {totals[0]}"
        text = text if totals[0] != totals[1] else "fires at other times than the reference"
    else:
        text = f"is off by {pair.error:.3g}"
    blocks: list[Block] = [public(Table("Where they part", tuple(rows)))]
    # A long run is cut off well after the first difference, so that single steps stay visible.
    end = min(len(wrong), max(_COLUMNS, 2 * step))
    shown = [each[:end, sample] for each in (*both, wrong)]
    if dt is not None and pair.spiking:
        blocks += _rasters(shown, names, end * dt, sample, step)
    elif dt is not None:
        stride = math.ceil(end / _COLUMNS)
        lines = [each[step % stride :: stride, neuron].tolist() for each in shown[:2]]
        finite = tuple(tuple(v if math.isfinite(v) else None for v in line) for line in lines)
        caption = f"Neuron {neuron} of sample {sample}."
        blocks += [
            Series(f"Output in {name}", end * dt, (line,), caption)
            for name, line in zip(names, finite, strict=True)
        ]
    return f"{text}, and they first part at step {step}", blocks


def _rasters(
    shown: list[Tensor], names: tuple[str, str], seconds: float, sample: int, step: int
) -> list[Block]:
    """The reference's spikes, the stage's, and where they differ, for the first neurons to part."""
    wrong = shown[2]
    steps, neurons = wrong.shape
    first = torch.where(wrong.any(0), wrong.byte().argmax(0), steps)
    chosen = first.argsort(stable=True)[:_ROWS].sort().values
    which = f"{neurons:,} neurons" if neurons <= _ROWS else f"{_ROWS} of {neurons:,} neurons"
    titles = (*(f"Spikes in {name}" for name in names), "Spikes that differ")
    captions = (*[f"{which}, sample {sample}"] * 2, f"First at step {step}")
    columns, blocks = min(steps, _COLUMNS), list[Block]()
    for title, caption, signal in zip(titles, captions, shown, strict=True):
        time, row = signal[:, chosen].nonzero().T
        cells = (row * columns + time * columns // steps).unique().tolist()
        blocks.append(Raster(title, seconds, columns, len(chosen), tuple(cells), caption))
    return blocks
