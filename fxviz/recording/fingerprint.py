"""The fingerprint of a live graph: its calls and weights, taken before and after every pass.

Most passes change nothing, though many say that they did, and return a retraced copy. Comparing two
fingerprints tells whether a pass changed the graph, for far less than it costs to read a stage.

A pass is given a GraphModule whose weights are placeholders. Only a program says which those are,
and upstream brings the program up to date later, or edits it in place.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import fx

from ..fx.bodies import fetch, has_graph, wraps_program
from ..fx.compat import GUARDS, FakeTensor, outside_modes, program_with
from ..fx.snapshot import snapshot_of
from ..fx.sources import is_fx, owning_module
from ..fx.weights import Weight, program_weights
from ..matching.ancestry import ancestors
from ..model.contents import copy_graph
from ..model.graph import Graph
from ..model.released import Released, Releaser, id_of, resolved


def frozen_program(module: fx.GraphModule, programs: Sequence[Any]) -> Any:
    """Make a program of a module, safe from later passes. Return None if no signature fits."""
    names = [node.name for node in module.graph.find_nodes(op="placeholder")]
    signatures = [program.graph_signature for program in programs]
    inputs = _input_specs(names, signatures)
    if inputs is None:
        return None
    results = module.graph.output_node().args[0]
    results = results if isinstance(results, list | tuple) else [results]
    fitting = (each.output_specs for each in signatures if len(each.output_specs) == len(results))
    outputs = next(fitting, None)
    if outputs is None:
        return None
    held: dict[str, Any] = {}
    for program in reversed(programs):
        for target, value in (*program.constants.items(), *program.state_dict.items()):
            # A partitioner is given fake weights, and its result gets the real ones back later.
            if target not in held or not isinstance(value, FakeTensor):
                held[target] = value
    signature = copy.copy(signatures[0])
    signature.input_specs = list(map(_renamed, inputs, names))
    signature.output_specs = [
        _renamed(spec, getattr(result, "name", spec.arg.name))
        for spec, result in zip(outputs, results, strict=True)
    ]
    weights = {spec.target: held[spec.target] for spec in inputs if spec.target in held}
    return program_with(programs[0], module, signature, weights)


class ReleasedProgram:
    """A frozen program's signature, without its module, its weights or its example inputs."""

    def __init__(self, program: Any) -> None:
        nothing: Any = None
        self._bare = program_with(program, nothing, program.graph_signature, {})
        self._bare.example_inputs = None
        held = program.state_dict.items()
        self._forms = {name: (t.shape, t.dtype) for name, t in held if isinstance(t, torch.Tensor)}

    @outside_modes()
    def restored(self, origin: Released | None) -> Any:
        """Make a program with the weights of the user's own, or meta tensors if that is gone."""
        own, nothing = origin.ref() if origin else None, self._bare.graph_module
        held = {} if own is None else {**own.constants, **own.state_dict}
        for name, (shape, dtype) in self._forms.items():
            if name not in held:
                held[name] = torch.empty(shape, dtype=dtype, device="meta")
        return program_with(self._bare, nothing, self._bare.graph_signature, held)


def _input_specs(names: list[str], signatures: Sequence[Any]) -> list[Any] | None:
    """Find the inputs' specs by name or, after a retrace that renamed them, by position."""
    known = {spec.arg.name: spec for each in reversed(signatures) for spec in each.input_specs}
    if signatures and all(name in known for name in names):
        return [known[name] for name in names]
    return next((s.input_specs for s in signatures if len(s.input_specs) == len(names)), None)


def _renamed(spec: Any, name: str) -> Any:
    clone = _shallow(spec)
    clone.arg = _shallow(spec.arg)
    clone.arg.name = name
    return clone


def _shallow(record: Any) -> Any:
    """Copy a record five times as fast as `copy.copy`. This runs for each weight and pass."""
    clone = object.__new__(type(record))
    vars(clone).update(vars(record))
    return clone


_SCALARS = frozenset({int, bool, str, type(None), torch.dtype, torch.device, torch.memory_format})
_UPSTREAM = ("torch", "torchao", "executorch")
# How many nodes are asked which graph they came from.
_SAMPLE = 12


class _Entry(NamedTuple):
    live: fx.Node
    name: str
    from_node: Any


def fingerprint_of(
    source: Any, near: Fingerprint | None = None, function: Any = None
) -> Fingerprint | None:
    """Take the fingerprint of an FX source, or return None for any other source.

    `near` is that of the graph before, and `function` is the pass. Either may hold the program that
    says which inputs are weights.
    """
    if not is_fx(source):
        return None
    owner, graph = owning_module(source), getattr(source, "graph", source)
    # A backend's pass may hold the program, and add its new weights to that.
    held = getattr(function, "__dict__", {}).values()
    own = [each for each in (source, *held) if isinstance(each, torch.export.ExportedProgram)]
    programs = own[:1] if own and own[0] is source else own
    if near and near.program:
        is_released = isinstance(near.program, ReleasedProgram)
        programs = [*programs, near.program.restored(near.origin) if is_released else near.program]
    elif not (own and own[0] is source):
        programs = []
    program = frozen_program(owner, programs) if programs and owner is not None else None
    with outside_modes():
        found = Fingerprint(graph, owner, program, program or source, near)
    found.origin = Released(own[0]) if own else near.origin if near else None
    for weight in found.weights if _is_users_pass(function) else ():
        weight.read_checksum()
    return found


def _is_users_pass(function: Any) -> bool:
    """Return whether a pass is the user's. Upstream has too many to read the weights for each."""
    module = getattr(getattr(function, "func", function), "__module__", None)
    return function is not None and str(module).partition(".")[0] not in _UPSTREAM


class Fingerprint:
    """The calls and weights of an FX graph and its subgraphs at one moment."""

    def __init__(
        self, graph: fx.Graph, owner: Any, program: Any, source: Any, near: Fingerprint | None
    ) -> None:
        # `source` is what to give a reader.
        self._graph, self.program, self.source = graph, program, source
        self._owner = graph if owner is None else owner
        # The user's own program, of which `program` is a copy.
        self.origin: Released | None = None
        self.modules: list[Any] = []
        self.entries: list[_Entry] = []
        self.calls: list[tuple[Any, ...]] = []
        self.weights: list[Weight] = []
        # By node: its place, its `args` and `kwargs`, and those two as plain values.
        self._arguments: dict[fx.Node, tuple[Any, ...]] = {}
        self._reusable = near._arguments if near else {}
        self._add(graph, owner, program)
        self._reusable = {}
        # Whether its nodes name others that they were made from.
        self.has_history = any(entry.from_node for entry in self.entries)

    @property
    def graph(self) -> Any:
        """The live graph, or a `Released` once it has been freed."""
        return resolved(self._graph)

    @property
    def owner(self) -> Any:
        """The module that holds the graph, or the graph itself if none does."""
        return resolved(self._owner)

    def release(self, release: Releaser) -> None:
        """Stop holding the live graph and its weights."""
        if isinstance(self._graph, Released):
            return
        self._graph, self._owner, self.source = release(self._graph), release(self._owner), None
        self.program = self.program and ReleasedProgram(self.program)
        self.modules = list(map(release, self.modules))
        self.entries = [_Entry(release.node(live), *rest) for live, *rest in self.entries]
        self._arguments = {}
        vars(self).pop("_ops", None)
        for weight in self.weights:
            weight.release()

    def _add(self, graph: fx.Graph, owner: Any, program: Any) -> None:
        lifted = program_weights(program) if program else {}
        places: dict[Any, tuple[int]] = {}
        self.modules += [] if owner is None else [owner]

        def plain(value: Any) -> Any:
            kind = type(value)
            if kind is fx.Node:
                return places.get(value, value)
            if kind in _SCALARS:
                return kind, value  # 1 and True are equal, and are not the same argument.
            if isinstance(value, list | tuple):
                return [plain(item) for item in value]
            if isinstance(value, dict):
                return {key: plain(item) for key, item in value.items()}
            if kind is slice:
                return kind, plain((value.start, value.stop, value.step))
            # Comparing a symbolic size would add a guard, and NaN is not equal to itself.
            return kind, id(value) if isinstance(value, torch.Tensor) else repr(value)

        reusable = self._reusable
        for node in graph.nodes:
            place = places[node] = (len(places),)
            self.entries.append(_Entry(node, node.name, node.meta.get("from_node")))
            target: Any = node.target
            if node.op == "placeholder":
                target = self._held(lifted.get(node.name))
            elif node.op in ("get_attr", "call_module"):
                target = self._held(fetch(owner, target))
            # FX never edits `args` in place, so earlier values hold until a node moves.
            args, kwargs, known = node.args, node.kwargs, reusable.get(node)
            if not known or known[0] != place:
                reusable, known = {}, None
            if not known or known[1] is not args or known[2] is not kwargs:
                known = place, args, kwargs, (plain(args), plain(kwargs))
            self._arguments[node] = known
            self.calls.append((node.op, target, known[3]))

    def _held(self, value: Any) -> Any:
        """Add the weights and subgraphs behind a node, and return anything else to compare."""
        if isinstance(value, torch.Tensor):
            if not torch.nn.parameter.is_lazy(value):
                self.weights.append(Weight.of(value))
        elif wraps_program(value):
            program = value.original_module
            self._add(program.graph, program.graph_module, program)
            return value.backend_id
        elif has_graph(value):
            self._add(value.graph, value, None)
        elif isinstance(value, torch.nn.Module):
            for tensor in () if _is_observer(value) else (*value.parameters(), *value.buffers()):
                self._held(tensor)
            return [(type(module), _settings(module)) for module in value.modules()]
        return None

    def same_nodes(self, other: Fingerprint) -> bool:
        """Return whether both have the very same node objects, with the same names."""
        return [each[:2] for each in self.entries] == [each[:2] for each in other.entries]

    def same(self, other: Fingerprint) -> bool:
        """Return whether both make the same calls with the same weights, whatever the names."""
        return (
            self.calls == other.calls
            and len(self.weights) == len(other.weights)
            and all(map(Weight.equals, self.weights, other.weights))
        )

    def may_be_retrace_of(self, other: Fingerprint) -> bool:
        """Return whether both have as many nodes but for guards, and like weights in any order."""
        sizes = {
            (sum(entry.name != GUARDS for entry in each.entries), len(each.weights))
            for each in (self, other)
        }
        if len(sizes) > 1:
            return False
        by_place = {weight.place: weight for weight in other.weights if weight.is_real}
        return all(
            not mine.is_real or mine.equals(by_place.get(mine.place, theirs))
            for mine, theirs in zip(self.weights, other.weights, strict=True)
        )

    @cached_property
    def _ops(self) -> list[_Entry]:
        return [entry for entry in self.entries if entry.live.op.startswith("call")]

    @cached_property
    def _op_keys(self) -> set[tuple[str, Hashable]]:
        """Each op's name and origin, which a copy of the op has too."""
        return {
            (name, _key(origins[0]) if origins else live.meta.get("stack_trace"))
            for live, name, origins in self._ops
        }

    @cached_property
    def _keys(self) -> set[tuple[int, str]]:
        """Its nodes, as `from_node` would name them."""
        return {(id_of(entry.live.graph), entry.name) for entry in self.entries}

    @cached_property
    def _chains(self) -> list[list[tuple[int, str]]]:
        traced = [entry.from_node for entry in self._ops if entry.from_node]
        sample = islice(traced, 0, None, len(traced) // _SAMPLE + 1)
        return [list(map(_key, ancestors(origins))) for origins in sample]

    @cached_property
    def _oldest_origins(self) -> set[tuple[int, str]]:
        oldest = set()
        for _, _, origins in self._ops:
            while origins and origins[0].from_node:
                origins = origins[0].from_node
            oldest |= {_key(origins[0])} if origins else set()
        return oldest

    def index_keys(self) -> Iterator[Hashable]:
        """Yield keys, at least one of which is among the `search_keys` of any related graph."""
        yield from {("graph", graph_id) for graph_id, _ in self._keys}
        yield from {("first", graph_id) for graph_id, _ in self._oldest_origins}
        yield from self._keys_of_copies()

    def search_keys(self) -> Iterator[Hashable]:
        yield from {("graph", graph_id) for chain in self._chains for graph_id, _ in chain}
        yield from {("first", chain[-1][0]) for chain in self._chains}
        yield from self._keys_of_copies()

    def _keys_of_copies(self) -> Iterator[Hashable]:
        yield from self._op_keys
        if not self.has_history:
            for weight in self.weights:
                yield from [("weight", weight.digest), weight.place] if weight.is_real else ()

    def closeness(self, earlier: Fingerprint) -> float:
        """Score how closely this graph is related to an earlier one. Zero means not at all.

        A copy scores highest, then a graph traced from it, then one with a common ancestor.
        """
        common = self._op_keys & earlier._op_keys
        # Ops with no origin look alike in any two models of one class, so they cannot decide alone.
        if self._chains and not any(isinstance(origin, tuple) for _, origin in common):
            common = set()
        shared = len(common) / max(len(self._op_keys), 1)
        # The id() in a freed graph's op keys may be that of a graph of another model by now.
        if shared and isinstance(earlier.graph, Released) and not self._shares_weights(earlier):
            shared = 0
        if shared and self.has_history and earlier.has_history:
            return 1 + shared + (self.calls == earlier.calls)
        # With no history, names and lines are all that two models of one class have in common.
        if shared >= 0.5 and not self.has_history and self._shares_weights(earlier):
            return 1 + shared + (self.calls == earlier.calls)
        depths = [
            n for chain in self._chains for n, key in enumerate(chain) if key in earlier._keys
        ]
        if depths:
            return 0.5 + 0.5 / (1 + min(depths))
        return 0.1 if any(chain[-1] in earlier._oldest_origins for chain in self._chains) else 0.0

    def _shares_weights(self, other: Fingerprint) -> bool:
        mine, theirs = ([w for w in each.weights if w.is_real] for each in (self, other))
        places = {weight.place for weight in theirs}
        if not mine or not theirs or any(weight.place in places for weight in mine):
            return True
        largest = max(mine, key=lambda weight: weight.tensor.numel())
        return any(map(largest.equals, theirs))

    def with_live_nodes(self, stage: Graph, base: Fingerprint) -> Graph:
        """Return the stage that was read from `base`, with this graph's nodes as its live ones."""
        if self is base and not isinstance(self._graph, Released):
            return stage
        now = {old.live: new for old, new in zip(base.entries, self.entries, strict=True)}
        clone = copy_graph(stage)
        clone.snapshot = copy.copy(stage.snapshot)
        snapshot = snapshot_of(clone)
        snapshot.calls = calls = dict(snapshot.calls)
        for node in clone.walk():
            if (entry := now.get(node.live)) and node.id in calls:
                node.live, node.name = resolved(entry.live), entry.name
                calls[node.id] = calls[node.id]._replace(
                    from_node=tuple(entry.from_node or ()),
                    debug_handle=entry.live.meta.get("debug_handle"),
                )
        return clone


def _key(source: Any) -> tuple[int, str]:
    return source.graph_id, source.name


def _is_observer(module: torch.nn.Module) -> bool:
    """Return whether a module only measures ranges, so that its buffers change no result."""
    return any(base.__name__ == "ObserverBase" for base in type(module).__mro__)


def _settings(module: torch.nn.Module) -> dict[str, str]:
    plain = (int, float, str, tuple)
    return {
        name: repr(value) for name, value in vars(module).items() if type(value) in (*plain, bool)
    }
