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
from .layers import Setting, UncheckedError, aligned, measured, numbers, shown, worded

STATEFUL = ("I", "IF", "LI", "LIF", "CubaLI", "CubaLIF")
# The settings whose value in NIR depends on the time step.
TIMED = ("decay", "synaptic decay", "input gain")

# Exporters divide by `1 - beta` in float32, which keeps only about four digits for a slow neuron.
_RATE, _VOLTAGE, _FLOAT32 = 1e-4, 1e-5, 2e-7


@np.errstate(all="ignore")
def stepped(fields: Fields, dt: float) -> Neuron:
    """A NIR neuron under forward Euler."""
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

    rows = [worded("output", *("spikes" if each else "voltage" for each in fires))]
    if all(fires):
        rows += [
            _reset(model, nir, same_voltage),
            measured("threshold", model.threshold, nir.threshold, same_voltage),
        ]
    rows.append(_decay("decay", model.decay, nir.decay, dt))
    if any(numbers(neuron.synaptic_decay).any() for neuron in (model, nir)):
        rows.append(_decay("synaptic decay", model.synaptic_decay, nir.synaptic_decay, dt))
    rows.append(measured("input gain", model.gain, nir.gain, same_gain))
    if any(numbers(neuron.rest).any() for neuron in (model, nir)):
        rows.append(measured("resting voltage", model.rest, nir.rest, same_voltage))
    if scale != 1:
        rows.append(Setting("unit of voltage", "1", shown(scale)))
    rows += fixed_settings(model)
    if all(fires) and model.fires_at_threshold:
        # Only a voltage exactly on the threshold tells these apart, which a run shows.
        rows.append(Setting("fires if", "v >= threshold", "v > threshold"))
    return rows


def fixed_settings(model: Neuron) -> Iterator[Setting]:
    """The settings, but for the reset, that are the same in every NIR neuron."""
    if model.threshold is not None:
        yield worded("reset delay", "one step" if model.late_reset else "none", "none")
        most = model.most_spikes
        yield worded(
            "spikes per step", "any number" if most is None else f"up to {most}", "up to 1"
        )
        if (numbers(model.spike_height) != 1).any():
            yield Setting("spike height", shown(model.spike_height), "1", True)
    if model.floor is not None and np.isfinite(numbers(model.floor)).any():
        yield Setting("lowest voltage", shown(model.floor), "none", True)
    for name, text in model.extras:
        yield Setting(name, text, "none", True)


def _decay(name: str, model: Any, nir: Any, dt: float) -> Setting:
    """Where single values differ, each is also given as the time constant that it stands for."""
    row = measured(name, model, nir, lambda a, b: np.isclose(1 - a, 1 - b, _RATE, _FLOAT32))
    sides = [np.unique(numbers(each)) for each in (model, nir)]
    if not row.differs or any(side.size != 1 for side in sides):
        return row
    mine, theirs = (
        f"{text}, or tau = {dt / (1 - side[0]):.4g} s" if side[0] and side[0] < 1 else text
        for text, side in zip((row.model, row.nir), sides, strict=True)
    )
    return row._replace(model=mine, nir=theirs)


def _reset(model: Neuron, nir: Neuron, same: Any) -> Setting:
    if model.reset is not None:
        return Setting("reset", model.reset, f"to {shown(nir.v_reset)}", True)
    row = measured("reset", model.v_reset, nir.v_reset, same)
    return row._replace(model=f"to {row.model}", nir=f"to {row.nir}")


def _voltage_scale(model: Neuron, nir: Neuron) -> float:
    """An export may scale the input and the threshold alike, which leaves the spikes the same."""
    ratios = []
    for name in ("threshold", "gain"):
        pair = aligned(numbers(getattr(model, name)), numbers(getattr(nir, name)))
        if pair is None or not pair[0].size:
            return 1.0
        ratios.append(np.ravel(pair[1] / pair[0]))
    scale = float(ratios[0][0])
    alike = all(np.allclose(each, scale, _RATE, 0) for each in ratios)
    return scale if alike and 0 < scale < np.inf and abs(scale - 1) > _RATE else 1.0
