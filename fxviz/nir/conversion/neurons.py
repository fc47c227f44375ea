"""Compares a library's neuron with a NIR neuron, by what each does in one step.

NIR's equations are in continuous time. One step of forward Euler at `dt` turns them into the
`Neuron` that the libraries are read into, and the two are then compared field by field.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..fields import PRIMITIVES, Fields
from ..libraries import Neuron
from .layers import (
    Setting,
    UncheckedError,
    aligned,
    compare_numbers,
    compare_text,
    format_values,
    to_numpy,
)

# The settings whose value in NIR depends on the time step.
TIMED = ("decay", "synaptic decay", "input gain")

# Exporters divide by `1 - beta` in float32, which keeps only about four digits for a slow neuron.
_RATE, _VOLTAGE, _FLOAT32 = 1e-4, 1e-5, 2e-7


@np.errstate(all="ignore")
def stepped(fields: Fields, dt: float) -> Neuron:
    """Convert a NIR neuron to its update for one step of forward Euler."""
    p = fields.values
    if missing := [name for name in PRIMITIVES[fields.type].parameters if p.get(name) is None]:
        raise UncheckedError(f"The NIR node's {missing[0]} is missing, or too large to compare.")
    tau = p.get("tau", p.get("tau_mem"))
    leak = None if tau is None else dt / tau
    synaptic = dt / p["tau_syn"] if "tau_syn" in p else None
    try:
        gain = p["r"] * (dt if leak is None else leak)
        gain = gain if synaptic is None else gain * synaptic * p["w_in"]
    except ValueError:
        raise UncheckedError("The NIR node's parameters differ in shape.") from None
    return Neuron(
        decay=1.0 if leak is None else 1 - leak,
        gain=gain,
        synaptic_decay=0.0 if synaptic is None else 1 - synaptic,
        rest=p.get("v_leak", 0.0),
        threshold=p.get("v_threshold"),
        v_reset=p.get("v_reset", 0.0),
    )


@np.errstate(all="ignore")
def compare_neurons(model: Neuron, nir: Neuron, dt: float) -> list[Setting]:
    fires = [neuron.threshold is not None for neuron in (model, nir)]
    scale = _voltage_scale(model, nir) if all(fires) else 1.0

    def same_gain(a: Any, b: Any) -> Any:
        return np.isclose(a * scale, b, _RATE, 0)

    def same_voltage(a: Any, b: Any) -> Any:
        return np.isclose(a * scale, b, _VOLTAGE, 0)

    rows = [compare_text("output", *("spikes" if each else "voltage" for each in fires))]
    if all(fires):
        rows += [
            _reset(model, nir, same_voltage),
            compare_numbers("threshold", model.threshold, nir.threshold, same_voltage),
        ]
    rows.append(_decay("decay", model.decay, nir.decay, dt))
    if any(to_numpy(neuron.synaptic_decay).any() for neuron in (model, nir)):
        rows.append(_decay("synaptic decay", model.synaptic_decay, nir.synaptic_decay, dt))
    rows.append(compare_numbers("input gain", model.gain, nir.gain, same_gain))
    if any(to_numpy(neuron.rest).any() for neuron in (model, nir)):
        rows.append(compare_numbers("resting voltage", model.rest, nir.rest, same_voltage))
    if scale != 1:
        rows.append(Setting("unit of voltage", "1", format_values(scale)))
    rows += fixed_settings(model)
    if all(fires) and model.fires_at_threshold:
        # These differ only for a voltage exactly on the threshold, so it is not flagged here.
        rows.append(Setting("fires if", "v >= threshold", "v > threshold"))
    return rows


def fixed_settings(model: Neuron) -> Iterator[Setting]:
    """Compare the settings that NIR has no field for, other than the kind of reset."""
    if model.threshold is not None:
        yield compare_text("reset delay", "one step" if model.late_reset else "none", "none")
        most = model.most_spikes
        yield compare_text(
            "spikes per step", "any number" if most is None else f"up to {most}", "up to 1"
        )
        if (to_numpy(model.spike_height) != 1).any():
            yield Setting("spike height", format_values(model.spike_height), "1", True)
    if model.floor is not None and np.isfinite(to_numpy(model.floor)).any():
        yield Setting("lowest voltage", format_values(model.floor), "none", True)
    for name, text in model.extras:
        yield Setting(name, text, "none", True)


def _decay(name: str, model: Any, nir: Any, dt: float) -> Setting:
    """Compare a decay. If two single values differ, also show each as a time constant."""
    row = compare_numbers(name, model, nir, lambda a, b: np.isclose(1 - a, 1 - b, _RATE, _FLOAT32))
    sides = [np.unique(to_numpy(each)) for each in (model, nir)]
    if not row.differs or any(side.size != 1 for side in sides):
        return row
    mine, theirs = (
        f"{text}, or tau = {dt / (1 - side[0]):.4g} s" if side[0] and side[0] < 1 else text
        for text, side in zip((row.model, row.nir), sides, strict=True)
    )
    return row._replace(model=mine, nir=theirs)


def _reset(model: Neuron, nir: Neuron, same: Any) -> Setting:
    if model.reset is not None:
        return Setting("reset", model.reset, f"to {format_values(nir.v_reset)}", True)
    row = compare_numbers("reset", model.v_reset, nir.v_reset, same)
    return row._replace(model=f"to {row.model}", nir=f"to {row.nir}")


def _voltage_scale(model: Neuron, nir: Neuron) -> float:
    """Find the factor by which an export scaled both input and threshold, or return 1.

    Such a scaling leaves the spikes the same.
    """
    ratios = []
    for name in ("threshold", "gain"):
        pair = aligned(to_numpy(getattr(model, name)), to_numpy(getattr(nir, name)))
        if pair is None or not pair[0].size:
            return 1.0
        ratios.append(np.ravel(pair[1] / pair[0]))
    scale = float(ratios[0][0])
    alike = all(np.allclose(each, scale, _RATE, 0) for each in ratios)
    return scale if alike and 0 < scale < np.inf and abs(scale - 1) > _RATE else 1.0
