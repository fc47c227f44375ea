"""The private names of nirtorch and snnTorch that fxviz needs. Each has a test of its own."""

from __future__ import annotations

from typing import Any

# `nir_to_torch` stores each node's last output in its state, under the node's name plus this
# suffix.
PREVIOUS_OUTPUT = "_prev_output"

# The reset of an snnTorch neuron, by the name of its `state_function`.
SNNTORCH_RESETS = {"_base_sub": "subtract", "_base_zero": "zero", "_base_int": "none"}


def is_marked_leaf(module: Any) -> bool:
    """Whether a module asks nirtorch's tracer not to go inside it."""
    return bool(getattr(module, "_is_leaf_module", False))
