"""Attaches what a simulator recorded, a `NIRGraphData` or tensors, to a NIR graph's nodes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..model.annotations import Annotations, annotate
from ..model.contents import Contents
from ..model.errors import FxvizError, suggest
from ..model.graph import Graph, Node
from ..model.parts import Block, Note, Overlay, Raster, Series
from ..model.privacy import public
from .arrays import Array, as_array
from .build import check_time_step, network_of
from .edges import Names
from .fields import SPIKING
from .hdf5 import Tree, open_tree
from .live import recording_tree
from .observables import Observed, count_spikes, observe

_OVERLAY, _SILENT, _SATURATED = "firing_rate", "Silent", "Saturated"
# A layer is saturated at this many spikes per neuron per step, and no longer tells inputs apart.
SATURATION = 0.9


def add_recording(
    contents: Contents, data: Any, which: Graph | str | int | None, dt: float | None = None
) -> None:
    """Attach a recording in place of any earlier one. On an error, change nothing."""
    candidates = contents.graphs if which is None else [contents.find_graph(which)]
    networks = [each for each in candidates if each.kind == "nir"]
    if not networks:
        raise FxvizError("A recording belongs to a NIR graph, and there is none. Load one.")
    graph = networks[0] if len(networks) == 1 else contents.find_graph(which)
    if isinstance(data, Mapping):
        found, warnings = _read(graph, tensors_tree(graph, data, dt), "The recording")
    elif isinstance(data, str | os.PathLike):
        path = Path(data)
        with open_tree(path, path.name, "recording") as tree:
            found, warnings = _read(graph, tree, path.name)
    elif any(kind.__name__ == "NIRGraphData" for kind in type(data).__mro__):
        found, warnings = _read(graph, recording_tree(data), "The recording")
    else:
        kind = type(data).__name__
        raise FxvizError(
            f"A {kind} is not a recording. Pass a NIRGraphData, the path of one,"
            " or a dict of tensors by node name."
        )
    if not isinstance(data, Mapping):
        warnings += _time_first_warnings(found)
        if dt is not None:
            warnings.append("dt= was ignored, since a NIRGraphData has its own.")

    rates = Overlay(_OVERLAY, {}, "Hz", "mean")
    result = Annotations(
        "recording", [rates], warnings=public(warnings), leads=True, recognises=_is_ours
    )
    for node in graph.walk():
        observed = found.get(node.id, [])
        result.blocks += [(node.id, each.block) for each in observed]
        rate = next((each.rate for each in observed if each.rate is not None), None)
        if rate is not None:
            rates.values[node.id] = rate
            result.notes += [(node.id, note) for note in _notes(rate, observed)]
    annotate(contents, [(graph, result)])


def _is_ours(part: Note | Block) -> bool:
    return isinstance(part, Raster | Series) or part.title in (_SILENT, _SATURATED)


def _read(root: Graph, recording: Tree, source: str) -> tuple[dict[str, list[Observed]], list[str]]:
    names = Names(root)
    found: dict[str, list[Observed]] = {}
    warnings: list[str] = []

    def visit(graph: Graph, tree: Tree) -> None:
        for name, entry in _entries(tree, "nodes", source):
            node = names.find(graph, name)
            if node is None:
                hint = suggest(name, (other.name for other in graph.nodes))
                missing = graph.prefix + name
                warnings.append(f"The recording names {missing!r}, which is not a node.{hint}")
            elif "nodes" not in entry:
                found[node.id] = _observe(node, entry, source)
                warnings.extend(_size_warnings(node, found[node.id]))
            elif node.subgraphs:
                visit(node.subgraphs[0], entry)
            else:
                warnings.append(f"The recording has a graph at {node.id!r}, a {node.target}.")

    visit(root, recording)
    return found, warnings


def _entries(tree: Tree, key: str, source: str) -> list[tuple[str, Tree]]:
    entries = tree.get(key)
    if not isinstance(entries, dict) or not all(isinstance(v, dict) for v in entries.values()):
        raise FxvizError(f"{source} is malformed: a table of {key} is missing or holds other data.")
    return sorted(entries.items())


def _observe(node: Node, entry: Tree, source: str) -> list[Observed]:
    observed = []
    for name, tree in _entries(entry, "observables", source):
        try:
            observed.append(observe(name, tree))
        except (ValueError, OverflowError) as error:
            raise FxvizError(f"{source} has a bad {name!r} for {node.id!r}: {error}.") from error
    # Put spikes first. The first entry gives the node its rate, so prefer one named "spikes".
    return sorted(observed, key=lambda each: (each.rate is None, each.block.title != "spikes"))


def _size_warnings(node: Node, observed: list[Observed]) -> Iterator[str]:
    shape = node.outputs[0].shape if node.outputs else None
    size = math.prod(map(int, shape)) if shape else None
    for each in observed:
        if size is not None and each.neurons != size:
            yield (
                f"The recording's {each.block.title!r} has {each.neurons:,} neurons,"
                f" but {node.id!r} has {size:,}."
            )


def _time_first_warnings(found: dict[str, list[Observed]]) -> Iterator[str]:
    for id, observed in found.items():
        for each in observed:
            if each.one_step_samples > 1:
                yield (
                    f"The recording's {each.block.title!r} for {id!r} has {each.one_step_samples:,}"
                    " samples of one step. A NIRGraphData is batch first, so if this is time first,"
                    " swap its first two dimensions, or pass a dict of tensors with dt=."
                )


def _notes(rate: float, observed: list[Observed]) -> Iterator[Note]:
    dt = next((each.dt for each in observed if each.dt is not None), None)
    if rate == 0:
        yield public(Note(_SILENT, "No neuron of this layer spiked in the recording."))
    elif dt is not None and rate * dt >= SATURATION:
        yield public(
            Note(_SATURATED, f"Its neurons give {rate * dt:.2f} spikes a step, on average.")
        )


def tensors_tree(graph: Graph, data: Mapping[Any, Any], dt: float | None) -> Tree:
    """Convert a dict of tensors by node name to the tree of a NIRGraphData.

    A node has one tensor, or a dict of tensors by quantity. A list of steps can replace any tensor.
    """
    if not data:
        raise FxvizError("An empty dict is not a recording. Give it a tensor for each node's name.")
    network = network_of(graph)
    dt = network.dt if dt is None and network else dt
    if dt is None:
        raise FxvizError(
            "A dict of tensors needs its time step in seconds. Pass dt=, such as 1e-3."
        )
    check_time_step(dt)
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
    """Name an unnamed quantity "spikes", "voltage" or "output", from its values and its node."""
    fires = node is not None and node.target in SPIKING
    if count_spikes("spikes" if fires else "", array) is not None:
        return "spikes"
    return "voltage" if node and node.look.family == "neuron" else "output"


def _batch_first(name: str, value: Any, node: Node | None) -> Array:
    """Reshape (time, batch, ...) to (batch, time, neurons).

    The input may lack the batch dimension if the node's shape makes that clear.
    """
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
