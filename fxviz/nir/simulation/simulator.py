"""Steps a NIR graph through time. A node that cannot be stepped is refused before any step.

Nodes outside a cycle take all steps at once. Those of one cycle are a group, which goes step by
step, and the edges that close the cycle are late: they carry the step before.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from ...model.errors import FxvizError, sentence
from ...model.graph import Graph, Node
from ...verify.runner import Failure
from ..arrays import as_array
from ..edges import ports
from ..fields import DEFAULTS, NEURONS, PRIMITIVES, SPIKING, is_graph
from ..hdf5 import Tree
from . import dynamics
from .dynamics import STATEFUL, Delay, Neurons, Step
from .stage import NirOrigin, Signals, Trace, core, fitted

Edges = Mapping[str, list[str]]


class StepOrder(NamedTuple):
    groups: list[list[str]]
    # As (source, reader).
    late: set[tuple[str, str]]


def feeds_of(graph: Graph) -> dict[str, list[str]]:
    """Map each node to the ids whose sum it reads. A nested graph stands for its Output."""
    feeds = {node.id: [ref.node for _, ref in node.refs] for node in graph.walk()}
    for node in graph.walk():
        if inner := [each for subgraph in node.subgraphs for each in subgraph.nodes]:
            for port in (each for each in inner if each.role == "input"):
                feeds[port.id] += feeds[node.id]
            feeds[node.id] = [each.id for each in inner if each.role == "output"]
    return feeds


def step_order(feeds: Edges, starts: list[str], delays: Collection[str]) -> StepOrder:
    """Order the nodes. A cycle through one of `delays` waits there, and needs no other wait."""
    flow: nx.DiGraph[str] = nx.DiGraph()
    flow.add_nodes_from([*starts, *feeds])
    flow.add_edges_from((source, id) for id, sources in feeds.items() for source in sources)
    rank = {id: index for index, id in enumerate(_sources_first(flow))}
    groups = [
        sorted(cycle, key=rank.__getitem__) for cycle in nx.strongly_connected_components(flow)
    ]
    groups.sort(key=lambda group: rank[group[0]])
    late: set[tuple[str, str]] = set()
    for index, group in enumerate(groups):
        if len(group) == 1 and group[0] not in feeds[group[0]]:
            continue
        cycle: nx.DiGraph[str] = nx.DiGraph()
        cycle.add_nodes_from(group)
        cycle.add_edges_from((a, b) for a, b in flow.edges(group) if b in cycle and b not in delays)
        groups[index] = _sources_first(cycle)
        place = {id: position for position, id in enumerate(groups[index])}
        for id in group:
            late |= {(s, id) for s in feeds[id] if id in delays or place.get(s, -1) >= place[id]}
    return StepOrder(groups, late)


def _sources_first(flow: nx.DiGraph[str]) -> list[str]:
    """Put each node before its readers, except along the edges that close a cycle."""
    return list(nx.dfs_postorder_nodes(flow))[::-1]


_FATAL = ("Missing node", "Unknown type", "Unreadable node", "Missing parameter", "NaN parameter")


class Simulator:
    def __init__(self, graph: Graph, origin: NirOrigin, dt_hint: str) -> None:
        self.graph, self.dt = graph, origin.dt
        self.unchecked: list[str] = []
        # Layers whose time constant is shorter than the step, with the least such constant.
        self.overshoots: dict[str, float] = {}
        self.parameters: dict[str, dict[str, Tensor]] = {}
        self._terms: dict[str, dict[str, Tensor]] = {}
        self._delays: dict[str, Tensor] = {}
        feeds, tree = feeds_of(graph), origin.read()
        top = [node for node in graph.nodes if node.role == "input"]
        self.inputs = top or [node for node in graph.nodes if not node.inputs]
        if not self.inputs:
            raise FxvizError(f"{graph.name!r} has no Input node, so it cannot be run. Add one.")
        for node in graph.walk():
            try:
                self._prepare(node, _member(tree, node), dt_hint)
            except FxvizError:
                raise
            except (ValueError, RuntimeError) as error:
                raise FxvizError(
                    f"{self._named(node)} cannot be stepped: {sentence(str(error))} "
                    "Mend or replace that node."
                ) from None
        waits = {id for id, steps in self._delays.items() if steps.min() >= 1}
        self._groups, self._late = step_order(feeds, [node.id for node in self.inputs], waits)
        for id in waits & {reader for _, reader in self._late}:
            self._delays[id] -= 1
        self.feeds = {id: feeds[id] for group in self._groups for id in group}
        read = {source for sources in feeds.values() for source in sources}
        outputs = [node.id for node in graph.nodes if node.role == "output"]
        self.results = outputs or [node.id for node in graph.nodes if node.id not in read]
        self.spiking = {node.id for node in graph.walk() if node.target in SPIKING}
        self.feedback = self._feedback()

    def _named(self, node: Node) -> str:
        return f"The {node.target} node {node.id!r} of {self.graph.name!r}"

    def _prepare(self, node: Node, member: Tree, dt_hint: str) -> None:
        """Read a node's parameters. Raise ValueError, with the reason, if it cannot be stepped."""
        kind = node.target
        if note := next((note for note in node.notes if note.title in _FATAL), None):
            raise ValueError(f"{note.title.lower()}. {note.text}")
        if node.subgraphs:
            for role, used in (("input", node.inputs), ("output", node.users)):
                if used and (count := len(ports(node, role))) != 1:
                    raise ValueError(f"an edge needs its one {role.title()}, and it has {count}")
            return
        own = self.parameters[node.id] = {
            name: torch.from_numpy(_floats(member.get(name), DEFAULTS.get(name)))
            for name in PRIMITIVES[kind].parameters
        }
        if kind not in STATEFUL:
            return
        if self.dt is None:
            raise FxvizError(
                f"{self._named(node)} needs a time step, and NIR holds none. Pass dt=, in seconds, "
                f"to load() or compare(){dt_hint}."
            )
        if kind in NEURONS:
            self._terms[node.id] = dynamics.euler_terms(kind, own, self.dt)
            taus = [float(tau.min()) for name, tau in own.items() if name.startswith("tau")]
            if taus and min(taus) < self.dt * (1 - 1e-6):
                self.overshoots[node.id] = min(taus)
            return
        exact = own["delay"].double() / self.dt
        if not (exact.isfinite() & (exact >= 0)).all():
            raise ValueError("its delay is negative or infinite")
        self._delays[node.id] = exact.round().clamp(max=1 << 40)
        if not torch.allclose(exact, exact.round(), atol=1e-3):
            self.unchecked.append(f"The delay of {node.id!r} was rounded to whole steps.")

    def _feedback(self) -> set[str]:
        found: set[str] = set()
        for group in self._groups:
            if len(group) > 1:
                for id in reversed(group):
                    readers = [r for r, sources in self.feeds.items() if id in sources]
                    returns = all(r in found or (id, r) in self._late for r in readers)
                    if returns and self.graph[id].target not in (*STATEFUL, *SPIKING):
                        found.add(id)
        return found

    def takes(self, node: Node) -> tuple[int, ...] | None:
        """Give the shape of one step of one sample of a node's input, if it is known."""
        weight = self.parameters.get(node.id, {}).get("weight")
        if weight is not None:
            return (weight.shape[-1],) if weight.dim() == 2 else None
        keeps = node.target in (*STATEFUL, "Input", "Scale", "Threshold", "Identity")
        shape = node.outputs[0].shape if keeps and node.outputs else None
        return None if shape is None else tuple(map(int, shape))

    def run(self, inputs: Sequence[Tensor], forced: Signals, guides: Signals) -> Trace:
        steps = {id: self._step(self.graph[id], guides.get(id)) for id in self.feeds}
        given = {}
        for node, x in zip(self.inputs, inputs, strict=True):
            shape = self.takes(node)
            given[node.id] = x.cpu() if shape is None else x.cpu().reshape(*x.shape[:2], *shape)
        sweep = _Sweep(self, steps, given, forced)
        try:
            for group in self._groups:
                if any((source, id) in self._late for id in group for source in self.feeds[id]):
                    sweep.cycle(group, self._late)
                else:
                    sweep.whole(group[0])
        except (ValueError, RuntimeError, TypeError, IndexError) as error:
            sweep.trace.failure = Failure.at(sweep.at, error)
        for id, step in steps.items():
            if isinstance(step, Neurons) and step.ties:
                sweep.trace.ties[id] = step.ties
        return sweep.trace

    def _step(self, node: Node, guide: Tensor | None) -> Step:
        if node.id in self._terms:
            return Neurons(self._terms[node.id], guide if node.id in self.spiking else None)
        if node.id in self._delays:
            return Delay(self._delays[node.id])
        kind = "NIRGraph" if node.subgraphs else node.target
        return dynamics.stateless(kind, self.parameters.get(node.id, {}), node.args)


class _Sweep:
    """One pass through a network. `seen` has what each node's readers get."""

    def __init__(
        self, network: Simulator, steps: dict[str, Step], given: Signals, forced: Signals
    ) -> None:
        self.network, self.steps, self.given, self.forced = network, steps, given, forced
        self.like = next(iter(given.values()))
        self.trace = Trace()
        self.seen: dict[str, Tensor] = {}
        self.at: str | None = None

    def whole(self, id: str) -> None:
        terms = [self.seen[source] for source in self.network.feeds[id]]
        terms += [self.given[id]] if id in self.given else []
        self._keep(id, self._compute(id, terms, len(self.like)))

    def cycle(self, group: list[str], late: set[tuple[str, str]]) -> None:
        feeds, before = self.network.feeds, self._at_rest(group)
        outputs: dict[str, list[Tensor]] = {id: [] for id in group}
        outside = {s: self.seen[s] for id in group for s in feeds[id] if s not in outputs}
        for time in range(len(self.like)):
            moment = slice(time, time + 1)
            now = {source: signal[moment] for source, signal in outside.items()}
            for id in group:
                found = ((before if (s, id) in late else now).get(s) for s in feeds[id])
                terms = [term for term in found if term is not None]
                terms += [self.given[id][moment]] if id in self.given else []
                outputs[id].append(own := self._compute(id, terms, 1))
                forced = fitted(self.forced[id][moment], own) if id in self.forced else None
                now[id] = own if forced is None else forced
            before = now
        for id in group:
            self._keep(id, torch.cat(outputs[id]))

    def _at_rest(self, group: list[str]) -> dict[str, Tensor]:
        """Give the values before the first step: no spikes, but any bias that follows a neuron."""
        rest: dict[str, Tensor] = {}
        for id in group:
            node = self.network.graph[id]
            if node.target in (*STATEFUL, *SPIKING):
                if (shape := self.network.takes(node)) is not None:
                    rest[id] = self.like.new_zeros(1, self.like.shape[1], *shape)
            elif terms := [rest[source] for source in self.network.feeds[id] if source in rest]:
                rest[id] = self._compute(id, terms, 1)
        return rest

    def _compute(self, id: str, terms: list[Tensor], steps: int) -> Tensor:
        self.at = id
        if terms:
            return self.steps[id](functools.reduce(_added, terms))
        shape = self.network.takes(self.network.graph[id])
        if shape is None:
            raise ValueError("nothing reaches it, and the shape that it takes is not known")
        return self.steps[id](self.like.new_zeros(steps, self.like.shape[1], *shape))

    def _keep(self, id: str, own: Tensor) -> None:
        forced = fitted(self.forced.get(id), own)
        self.trace.values[id], self.seen[id] = own, own if forced is None else forced


def _added(total: Tensor, term: Tensor) -> Tensor:
    if core(total.shape[2:]) != core(term.shape[2:]):
        shapes = f"{list(total.shape[2:])} and {list(term.shape[2:])}"
        raise ValueError(f"its edges bring {shapes}, which cannot be added")
    return total + term.reshape(total.shape)


def _member(tree: Tree, node: Node) -> Tree:
    """Find a node's own part of the tree. In a file, a name with slashes is a path of groups."""
    if not is_graph(tree):
        return tree
    caller = node.graph.caller
    found: Any = (_member(tree, caller) if caller else tree)["nodes"]
    for part in [node.name] if node.name in found else node.name.split("/"):
        found = found[part]
    return found if isinstance(found, dict) else {}


def _floats(value: Any, default: float | None) -> Any:
    """Copy a parameter, since the model may share the array and torch cannot take every layout."""
    array = as_array(default if value is None else value)
    if array is None:
        raise ValueError("one of its parameters holds no numbers")
    return np.array(array, np.float32 if array.dtype == np.float32 else np.float64, order="C")
