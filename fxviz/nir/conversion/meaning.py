"""Compares each module's settings with those of its NIR node.

Both nodes of a pair get a table of settings, and settings that differ give a warning. A pair that
cannot be compared is listed as unchecked, with the reason.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...model.change import UNCHECKED
from ...model.graph import Graph, Node
from ...model.parts import Note, Table
from ...model.privacy import public
from ...report import listed
from ..arrays import summarise
from ..build import Network, network_of
from ..fields import NEURONS, PRIMITIVES
from ..libraries import Library, Neuron, library_of
from . import layers, neurons
from .layers import Setting, UncheckedError, compare_text, format_values, to_numpy
from .losses import Loss

_TABLE, _DIFFERS = "Model and NIR", "Differs from the model"


class Layer(NamedTuple):
    """A module call and its NIR nodes. If the module was traced into ops, `node` is the last op."""

    node: Node
    path: str
    type: str
    partners: tuple[Node, ...]
    traced_through: bool


class _Step(NamedTuple):
    """The time step at which a library's neuron is compared."""

    seconds: float
    given: bool
    library: Library

    def __str__(self) -> str:
        return f"dt = {self.seconds:g} s"


def compare_layers(fx: Graph, nir: Graph, pairs: list[Layer]) -> list[Loss]:
    """Add the tables and notes to both graphs, replacing earlier ones. Return the differences."""
    for node in (*fx.walk(), *nir.walk()):
        node.blocks = tuple(block for block in node.blocks if block.title != _TABLE)
        node.notes = tuple(note for note in node.notes if note.title not in (_DIFFERS, UNCHECKED))
    network = network_of(nir)
    losses: list[Loss] = []
    unchecked: dict[str, tuple[Layer, str]] = {}
    seen: set[Node] = set()
    for layer in pairs:
        inner = _computing(layer.partners)
        if not inner:
            continue
        # An unrolled loop calls a module many times, for one NIR node.
        subject = next((node for node in inner if node.target in NEURONS), inner[0])
        nodes = [layer.node] if subject in seen else [layer.node, subject]
        seen.add(subject)
        try:
            rows, step = _compare(layer, inner, network)
        except UncheckedError as reason:
            unchecked.setdefault(subject.id, (layer, str(reason)))
            for node in nodes:
                node.notes += (public(Note(UNCHECKED, str(reason), "info")),)
            continue
        for node in nodes:
            node.blocks = (_table(rows, step), *node.blocks)
        if subject in nodes and (text := _differences(rows, step)):
            loss = public(f"differs from the NIR node {subject.id!r} in its {text}")
            losses.append((layer.node, loss))
            subject.notes += (
                public(Note(_DIFFERS, f"It differs from {layer.path!r} in its {text}.")),
            )
    rows_of = tuple((layer.path, layer.type, why) for layer, why in unchecked.values())
    for graph in (fx, nir):
        graph.summary.pop(UNCHECKED, None)
        if rows_of:
            graph.summary[UNCHECKED] = public(Table(UNCHECKED, rows_of, ("module", "type", "why")))
    return losses


def inexpressible_settings(module: Any) -> Iterator[str]:
    """Describe the settings of a module that no NIR node can express."""
    rows: list[Setting] = []
    try:
        if neuron := _neuron(module):
            rows += (
                [compare_text("reset", neuron.reset, "to a fixed voltage")] if neuron.reset else []
            )
            rows += neurons.fixed_settings(neuron)
        elif layers.torch_layer(module):
            rows += layers.fixed_settings(module)
    except UncheckedError:
        return
    if text := _differences(rows, None):
        yield f"differs from any NIR node in its {text}"


def _computing(nodes: tuple[Node, ...]) -> list[Node]:
    """List the NIR nodes that compute something, including those in nested graphs."""
    inside = (inner for node in nodes for graph in node.subgraphs for inner in graph.walk())
    return [node for node in (*nodes, *inside) if not (node.role or node.subgraphs)]


def _neuron(module: Any) -> Neuron | None:
    library = library_of(module)
    return library.neuron(module) if library else None


def _compare(
    layer: Layer, nodes: list[Node], network: Network | None
) -> tuple[list[Setting], _Step | None]:
    snapshot = layer.node.graph.root.snapshot
    if layer.traced_through:
        raise UncheckedError("It was traced into ops. Compare the nn.Module itself to check it.")
    module = snapshot.called_module(layer.node.id) if snapshot else None
    if module is not None and network is None and (rows := _saved_weights(module, nodes)):
        return rows, None
    if module is None or network is None:
        raise UncheckedError("A saved document has no settings. Compare the model and the graph.")
    if odd := [node for node in nodes if node.target not in PRIMITIVES]:
        raise UncheckedError(f"{odd[0].target} is not a known NIR primitive.")
    if neuron := _neuron(module):
        return _compare_neuron(module, neuron, nodes, network)
    if not layers.torch_layer(module):
        raise UncheckedError(f"fxviz does not know what this {layer.type} computes.")
    if len(nodes) > 1:
        raise UncheckedError(f"It became {len(nodes)} NIR nodes, which are not compared as one.")
    return _compare_layer(module, nodes[0], network), None


def _saved_weights(module: Any, nodes: list[Node]) -> list[Setting]:
    """Compare a module's weights with a saved document's checksums, and list those that differ."""
    saved = nodes[0].meta
    if not (layers.torch_layer(module) and hasattr(module, "weight") and "weight" in saved):
        return []
    bias = module.weight.new_zeros(len(module.weight)) if module.bias is None else module.bias
    rows = []
    for name, tensor in (("weight", module.weight), ("bias", bias)):
        mine = summarise(to_numpy(tensor, np.float32))
        if not (saved[name] == mine.digest if name in saved else mine.zeros == mine.size):
            theirs = "other values" if name in saved else "none"
            rows.append(Setting(name, format_values([mine.low, mine.high]), theirs, True))
    return rows


def _compare_layer(module: Any, node: Node, network: Network) -> list[Setting]:
    return layers.compare_layer(module, network.fields[node.id], network.shapes[node.id][0])


def _compare_neuron(
    module: Any, neuron: Neuron, nodes: list[Node], network: Network
) -> tuple[list[Setting], _Step | None]:
    stateful = [node for node in nodes if node.target in NEURONS]
    others = [node for node in nodes if node not in stateful]
    if len(nodes) == 1 and others:
        return [compare_text("kind", "neuron", layers.kind_of(network.fields[others[0].id]))], None
    loops = [n for n in others if stateful and n.inputs == [stateful[0].id] == n.users]
    if len(stateful) != 1 or others != loops[:1]:
        raise UncheckedError(f"It became {len(nodes)} NIR nodes, which are not compared as one.")
    library = library_of(module)
    assert library
    step = _Step(network.dt or library.step(module) or 1, network.dt is not None, library)
    theirs = neurons.stepped(network.fields[stateful[0].id], step.seconds)
    feedback = _feedback(neuron.feedback, loops[0] if loops else None, network)
    return [*neurons.compare_neurons(neuron, theirs, step.seconds), *feedback], step


def _feedback(mine: Any, node: Node | None, network: Network) -> list[Setting]:
    if mine is None or node is None:
        sides = ("none" if side is None else "its own spikes" for side in (mine, node))
        return [] if mine is node else [compare_text("feedback", *sides)]
    fields = network.fields[node.id]
    if layers.torch_layer(mine):
        rows = _compare_layer(mine, node, network)
    elif hasattr(mine, "shape") and "weight" in fields.parameters:
        own = to_numpy(mine).ravel()
        size = fields.parameters["weight"].shape[-1:] if own.size == 1 else own.shape
        rows = list(layers.compare_weights(np.diag(np.broadcast_to(own, size)), None, fields))
    else:
        raise UncheckedError(f"fxviz cannot compare its feedback with a {node.target}.")
    return [row._replace(name=f"feedback {row.name}") for row in rows]


def _table(rows: list[Setting], step: _Step | None) -> Table:
    """Tabulate the settings, with those that differ first."""
    ordered = sorted(rows, key=lambda row: not row.differs)
    cells = tuple((f"{'≠ ' * row.differs}{row.name}", row.model, row.nir) for row in ordered)
    return public(Table(_TABLE, cells, (f"at {step}" if step else "", "model", "NIR")))


def _differences(rows: list[Setting], step: _Step | None) -> str:
    """Describe the settings that differ, as in "stride (model: 2; NIR: 1)", or return "".

    Any advice from the neuron's library follows.
    """
    differing = [row for row in rows if row.differs]
    parts = [f"{row.name} (model: {row.model}; NIR: {row.nir})" for row in differing]
    text = str(listed(parts, len(parts)))
    if step and any(row.name in neurons.TIMED for row in differing):
        text += f", at {step}"
        text += "" if step.given else f" ({step.library.name}'s step; pass dt= for another)"
    advice = (step.library.advice.get(row.name) for row in differing if step)
    return ". ".join([text, *dict.fromkeys(filter(None, advice))])
