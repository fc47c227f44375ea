"""What NIR's primitives compute, and which fields they have."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Primitive:
    family: str
    equation: str
    # Arrays, in the order in which they are shown.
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

# What `nir` fills in for every neuron where an older file has no such field.
DEFAULTS = {"v_reset": 0, "w_in": 1}
TIME_CONSTANTS = ("tau", "tau_syn", "tau_mem")
