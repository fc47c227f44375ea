"""Says what NIR's primitives compute, and sorts a node's fields into parameters and settings."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..model.parts import Note, Text
from ..model.privacy import public
from .arrays import Summary, as_array, count_taps, opened, summarise
from .hdf5 import Stored, Tree, text
from .live import LIVE


@dataclass(frozen=True)
class Primitive:
    family: str
    equation: str
    # The names of the array fields, in the order in which they are shown.
    parameters: tuple[str, ...] = ()


_FIRE = "\nz = 1 if v > v_threshold, else 0\nv ← v_reset where z = 1"
_INTEGRATE = "dv/dt = R·I"
_LEAK = "τ·dv/dt = (v_leak − v) + R·I"
_CURRENT = "τ_syn·dI/dt = −I + w_in·S\nτ_mem·dv/dt = (v_leak − v) + R·I"
_CUBA = ("tau_syn", "tau_mem", "r", "v_leak")
_FIRING = ("v_threshold", "v_reset")

PRIMITIVES = {
    "Input": Primitive("", "y = the graph's input"),
    "Output": Primitive("", "the graph's output = x"),
    "NIRGraph": Primitive("", "y = the nested graph, applied to x"),
    "Identity": Primitive("layout", "y = x"),
    "Flatten": Primitive("layout", "y = x, with start_dim to end_dim as one dimension"),
    "Affine": Primitive("synapse", "y = W·x + b", ("weight", "bias")),
    "Linear": Primitive("synapse", "y = W·x", ("weight",)),
    "Scale": Primitive("synapse", "y = s ⊙ x", ("scale",)),
    "Conv1d": Primitive("synapse", "y = W ⋆ x + b", ("weight", "bias")),
    "Conv2d": Primitive("synapse", "y = W ⋆ x + b", ("weight", "bias")),
    "SumPool2d": Primitive("pooling", "y = Σ x, over each window"),
    "AvgPool2d": Primitive("pooling", "y = Σ x / n, over each window of n values"),
    "Delay": Primitive("delay", "y(t) = x(t − delay)", ("delay",)),
    "Threshold": Primitive("neuron", "z = 1 if x > threshold, else 0", ("threshold",)),
    "I": Primitive("neuron", _INTEGRATE, ("r",)),
    "IF": Primitive("neuron", _INTEGRATE + _FIRE, ("r", *_FIRING)),
    "LI": Primitive("neuron", _LEAK, ("tau", "r", "v_leak")),
    "LIF": Primitive("neuron", _LEAK + _FIRE, ("tau", "r", "v_leak", *_FIRING)),
    "CubaLI": Primitive("neuron", _CURRENT, (*_CUBA, "w_in")),
    "CubaLIF": Primitive("neuron", _CURRENT + _FIRE, (*_CUBA, *_FIRING, "w_in")),
}

# The primitives that have a voltage, and those that fire.
NEURONS = ("I", "IF", "LI", "LIF", "CubaLI", "CubaLIF")
SPIKING = ("IF", "LIF", "CubaLIF", "Threshold")

# The values that `nir` uses where an older file lacks the field.
DEFAULTS = {"v_reset": 0, "w_in": 1}
TIME_CONSTANTS = ("tau", "tau_syn", "tau_mem")


_FEW = 8
_MOST_VALUES = 1 << 21
_LONGEST_TEXT = 200
_MOST_METADATA = 100


@dataclass
class Fields:
    type: str
    parameters: dict[str, Summary] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    metadata: tuple[tuple[str, str], ...] = ()
    problems: list[Note] = field(default_factory=list)
    # A neuron's parameters in full, as one number where they are uniform. Weights are not kept.
    values: dict[str, Any] = field(default_factory=dict)
    # For a convolution, the number of non-zero weights at each position of its kernel.
    taps: Any = None
    # The parameters that were stored as one number with no shape.
    scalars: tuple[str, ...] = ()


def is_graph(tree: Tree) -> bool:
    return isinstance(tree.get("nodes"), dict)


def type_of(tree: Tree) -> str:
    kind = tree.get("type", "NIRGraph" if is_graph(tree) else "Unknown")
    return text(setting(kind))


def read_fields(tree: Tree) -> Fields:
    fields = Fields(type_of(tree), metadata=metadata_rows(tree.get("metadata")))
    known = PRIMITIVES.get(fields.type)
    expected = known.parameters if known else ()
    apart = ("type", "metadata", LIVE, *(("nodes", "edges") if is_graph(tree) else ()))
    given = {k: v for k, v in tree.items() if k not in apart and v is not None}
    stored = {name: as_array(given.get(name)) for name in expected}
    fields.scalars = tuple(
        n for n, array in stored.items() if array is not None and not array.shape
    )
    _fill_defaults(given, expected)
    for name in (*expected, *sorted(given.keys() - set(expected))):
        array = as_array(given.get(name))
        if array is not None and (name in expected or _is_parameter(array)):
            fields.parameters[name] = summarise(array)
            if known and known.family == "neuron":
                fields.values[name] = _values(array, fields.parameters[name])
            elif name == "weight" and fields.type in ("Conv1d", "Conv2d"):
                fields.taps = count_taps(array)
            continue
        if name in given:
            fields.settings[name] = setting(given[name])
        if name in expected:
            fields.problems.append(
                public(Note("Missing parameter", f"It has no numbers for {name}."))
            )
    for name, summary in fields.parameters.items():
        if summary.nans:
            count = f"{summary.nans:,} of {summary.size:,}"
            fields.problems.append(
                public(Note("NaN parameter", f"{name} is NaN in {count} values."))
            )
    if not known and not is_graph(tree):
        reason = f"{fields.type} is not a known NIR primitive, so only its fields are shown."
        fields.problems.append(public(Note("Unknown type", reason)))
    return fields


def _values(array: Any, summary: Summary) -> Any:
    if summary.low == summary.high and not (summary.nans or summary.infinities):
        return np.float64(summary.low)
    return np.array(opened(array), np.float64) if 0 < summary.size <= _MOST_VALUES else None


def _is_parameter(array: Any) -> bool:
    """Whether an unknown field is a parameter. One number, or a few integers, is a setting."""
    few_integers = array.dtype.kind != "f" and len(array.shape) == 1 and array.shape[0] <= _FEW
    return bool(array.shape) and not few_integers


def _fill_defaults(given: Tree, expected: tuple[str, ...]) -> None:
    like = as_array(given.get("v_threshold", given.get("v_leak")))
    for name, default in DEFAULTS.items():
        if name in expected and like is not None:
            value = as_array(given.get(name, np.array(default, like.dtype)))
            if value is not None and value.shape in ((), (1,)) and like.shape:
                given[name] = np.broadcast_to(value, like.shape)
            elif name not in given:
                given[name] = value


def setting(value: Any) -> Any:
    """Convert a small field to plain Python, with the same result for a file and a live node."""
    if isinstance(value, str | bytes):
        return text(value)[:_LONGEST_TEXT]
    if isinstance(value, dict):
        return Text(", ".join(map("=".join, metadata_rows(value)))[:_LONGEST_TEXT])
    array = as_array(value)
    if array is None:
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            items = [text(item) for item in value[: _FEW + 1]]
            return Text(", ".join(items[:_FEW] + ["..."] * (len(items) > _FEW))[:_LONGEST_TEXT])
        shape = list(value.shape) if isinstance(value, Stored) else ""
        return Text(f"{value.dtype}{shape}" if shape else str(value)[:_LONGEST_TEXT])
    if len(array.shape) > 1 or math.prod(array.shape) > _FEW:
        return Text(f"{array.dtype.name}{list(array.shape)}")
    plain = (array.astype(float) if array.dtype.kind == "f" else array).tolist()
    return tuple(plain) if array.shape else plain


def metadata_rows(metadata: Any, depth: int = 0) -> tuple[tuple[str, str], ...]:
    if not isinstance(metadata, dict):
        return ()
    rows: list[tuple[str, str]] = []
    for key, value in metadata.items():
        if not isinstance(value, dict):
            rows.append((str(key), str(setting(value))))
        elif depth < _FEW:
            rows += [(f"{key}.{name}", said) for name, said in metadata_rows(value, depth + 1)]
    return tuple(sorted(rows)[:_MOST_METADATA])
