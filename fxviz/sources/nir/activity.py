"""Attaches what a simulator recorded, a `NIRGraphData` or tensors, to a NIR graph's nodes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...schema.annotations import Annotations, annotate
from ...schema.contents import Contents
from ...schema.errors import FxvizError, suggest
from ...schema.graph import Graph, Node
from ...schema.overlay import Overlay
from ...schema.parts import Block, Note, Raster, Series
from ...schema.privacy import public
from .edges import Names
from .hdf5 import Tree, open_tree
from .live import recording_tree

if TYPE_CHECKING:
    from .observables import Observed

_OVERLAY, _SILENT, _SATURATED = "firing_rate", "Silent", "Saturated"
# Spikes per neuron per step, from which a layer no longer tells its inputs apart.
SATURATION = 0.9


def add_recording(
    contents: Contents, data: Any, which: Graph | str | int | None, dt: float | None = None
) -> None:
    """Replaces any earlier recording. On an error nothing has changed."""
    candidates = contents.graphs if which is None else [contents.find_graph(which)]
    networks = [each for each in candidates if each.kind == "nir"]
    if not networks:
        raise FxvizError("A recording belongs to a NIR graph, and there is none. Load one.")
    graph = networks[0] if len(networks) == 1 else contents.find_graph(which)
    if isinstance(data, Mapping):
        from .tensors import tensors_tree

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
    result = Annotations("recording", [rates], warnings=warnings, leads=True, recognises=_is_ours)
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
    try:
        from .observables import observe
    except ImportError:
        raise FxvizError('A recording needs numpy: pip install "fxviz[nir]"') from None
    observed = []
    for name, tree in _entries(entry, "observables", source):
        try:
            observed.append(observe(name, tree))
        except (ValueError, OverflowError) as error:
            raise FxvizError(f"{source} has a bad {name!r} for {node.id!r}: {error}.") from error
    # Spikes come first, and those that are called so give the node its rate.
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
            if each.lone_steps > 1:
                yield (
                    f"The recording's {each.block.title!r} for {id!r} has {each.lone_steps:,}"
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
