"""A dict of time-first tensors, as the tree that a `NIRGraphData` of them would give."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ...schema.errors import FxvizError
from ...schema.graph import Graph, Node
from .arrays import Array, as_array
from .edges import Names
from .hdf5 import Tree
from .network import network_of
from .observables import count_spikes

_FIRING = ("IF", "LIF", "CubaLIF", "Threshold")


def tensors_tree(graph: Graph, data: Mapping[Any, Any], dt: float | None) -> Tree:
    """A node has one tensor, or a dict of them by what they hold. Each may be a list of steps."""
    if not data:
        raise FxvizError("An empty dict is not a recording. Give it a tensor for each node's name.")
    network = network_of(graph)
    dt = network.dt if dt is None and network else dt
    if dt is None:
        raise FxvizError(
            "A dict of tensors needs its time step in seconds. Pass dt=, such as 1e-3."
        )
    if not (isinstance(dt, Real) and 0 < float(dt) < math.inf):
        raise FxvizError(f"dt is {dt!r}. Pass the time step in seconds, such as dt=1e-3.")
    names, nodes = Names(graph), {}
    for key, entry in data.items():
        name = str(key)
        # snnTorch exports a recurrent neuron as `name.lif`, and `name.w_rec` beside it.
        if not names.find(graph, name) and names.find(graph, f"{name}.lif"):
            name += ".lif"
        node = names.find(graph, name)
        given = entry if isinstance(entry, Mapping) else {None: entry}
        observables = {}
        for title, value in given.items():
            array = _batch_first(str(key), value, node)
            observables[_title(array, node) if title is None else str(title)] = {
                "data": array,
                "dt": dt,
            }
        nodes[name] = {"observables": observables}
    return {"nodes": nodes}


def _title(array: Array, node: Node | None) -> str:
    """Whole numbers from a layer that fires are spikes, even if none, or several a step."""
    fires = node is not None and node.target in _FIRING
    if count_spikes("spikes" if fires else "", array) is not None:
        return "spikes"
    return "voltage" if node and node.look.family == "neuron" else "output"


def _batch_first(name: str, value: Any, node: Node | None) -> Array:
    """As (batch, time, neurons). The batch may be left out where the node's shape shows that."""
    if isinstance(value, list | tuple):
        steps = [_numbers(step) for step in value]
        alike = len({getattr(step, "shape", None) for step in steps}) == 1
        value = np.stack(steps) if alike and steps[0] is not None else None
    array = _numbers(value)
    if array is None or array.ndim < 2:
        raise FxvizError(
            f"The recording of {name!r} is not a tensor of shape (time, batch, ...)."
            " Stack the layer's output at each step."
        )
    shape = node.outputs[0].shape if node and node.outputs else None
    # Exporters often leave a batch of 1 in a node's shape.
    whole = shape and _squeezed(shape) == _squeezed(array.shape[1:])
    one_neuron = shape and not _squeezed(shape)
    batch = 1 if whole or (array.ndim == 2 and not one_neuron) else array.shape[1]
    neurons = math.prod(array.shape[1:]) // max(batch, 1)
    return array.reshape(len(array), batch, neurons).swapaxes(0, 1)


def _squeezed(shape: tuple[int | str, ...]) -> tuple[int | str, ...]:
    return tuple(size for size in shape if size != 1)


def _numbers(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().to_dense()
        # numpy has no bfloat16.
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    return as_array(value)
