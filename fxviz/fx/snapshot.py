"""What a stage keeps of its live graph, which passes go on to change in place."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from ..model.facts import SourceFacts
from ..model.graph import Graph, Node
from ..model.released import Releaser
from ..ops.formulas import KnownCosts
from .bodies import fetch, has_graph, wraps_program
from .compat import FakeTensor, outside_modes
from .inputs import Signature
from .nesting import Convention
from .targets import is_observer, schema_of
from .weights import Weight, alias_module, map_module, program_weights, with_own_hooks

# In the `meta` of a node whose value Python read. Such a node is not dead, though it has no users.
READ_KEY = "read_by_python"
# In the `meta` of a recorded op that ran in a `no_grad` block of the model.
NO_GRAD_KEY = "no_grad"
# In the `meta` of a flag that a library branched on: its value, which `to_fx` asserts.
ASSUMED_KEY = "assumed"


class FxCall(NamedTuple):
    """A node's call as it was. FX never edits `args` or `kwargs`: it assigns new ones."""

    target: Any
    args: Any
    kwargs: Any
    from_node: tuple[Any, ...]
    debug_handle: Any
    has_value: bool
    # Whether it has no users, and does nothing but make its result.
    unused: bool
    meta: dict[str, Any]
    # What a run has worked out about this call.
    memo: dict[Any, Any]

    def defaults(self) -> dict[str, Any]:
        schema = schema_of(self.target)
        arguments = schema.arguments if schema else ()
        return {a.name: a.default_value for a in arguments if a.has_default_value()}

    def target_repr(self) -> str:
        """Spell the target as `from_node` does."""
        return str(self.target)


class Level(NamedTuple):
    # Held, so that no other graph can take its id(), by which `from_node` names it.
    """The live objects behind a stage's graph, or behind one of its subgraphs."""

    source: fx.Graph
    owner: torch.nn.Module | None
    program: Any
    signature: Signature


def snapshot_of(graph: Graph) -> FxSnapshot:
    """Get the snapshot of a stage that is known to be live, or of a subgraph's stage."""
    snapshot = graph.root.snapshot
    assert isinstance(snapshot, FxSnapshot)
    return snapshot


class FxSnapshot:
    """The calls and weights of an FX graph and its subgraphs. `RunnableSnapshot` runs them."""

    def __init__(self, convention: Convention | None = None) -> None:
        # For a graph that was recorded from a call: how that call's tensors were nested.
        self.convention = convention
        # For a graph from `symbolic_trace`: how the tensors of the example inputs were nested.
        self.examples: Convention | None = None
        # By each graph's `prefix`.
        self.levels: dict[str, Level] = {}
        self.calls: dict[str, FxCall] = {}
        # What weights, attributes and called modules stood for, by node id.
        self.attributes: dict[str, Any] = {}
        self.weights: dict[str, list[Weight]] = {}
        # Whether its ops write into planned memory, through their `out` arguments.
        self.is_planned = False
        self.is_reference = False
        # A copy of the graph's own module, if the user has put hooks on that.
        self.hooked: Any = None
        self._lifted: dict[str, dict[str, Any]] = {}

    def add_level(
        self, graph: Graph, source: fx.Graph, owner: torch.nn.Module | None, program: Any
    ) -> None:
        convention = None if graph.caller else self.convention
        if not graph.caller:
            self.hooked = with_own_hooks(owner)
        lifted = self._lifted[graph.prefix] = program_weights(program) if program else {}
        self.levels[graph.prefix] = Level(
            source, owner, program, Signature(source, program, lifted, convention)
        )

    def add_node(self, node: Node, live: fx.Node, prefix: str) -> None:
        meta = live.meta
        origins = meta.get("from_node")
        self.calls[node.id] = FxCall(
            live.target,
            live.args,
            live.kwargs,
            tuple(origins) if isinstance(origins, list) else (),
            meta.get("debug_handle"),
            "val" in meta or "example_value" in meta,
            not live.users and READ_KEY not in meta and _is_pure(node, live),
            dict(meta),
            {},
        )
        if live.op == "placeholder" and live.name in self._lifted[prefix]:
            self._keep(node, self._lifted[prefix][live.name])
        elif live.op in ("get_attr", "call_module"):
            self._keep(node, fetch(self.levels[prefix].owner, live.target))

    def _keep(self, node: Node, found: Any) -> None:
        if isinstance(found, torch.Tensor):
            self.weights[node.id] = [Weight.of(found)]
            found = self.weights[node.id][0].tensor
        elif is_observer(found):  # Calibration goes on to write to it, and it is small.
            found = map_module(found, torch.clone)
        elif isinstance(found, torch.nn.Module) and not (has_graph(found) or wraps_program(found)):
            found = alias_module(found, self.weights.setdefault(node.id, []))
        if found is not None:
            self.attributes[node.id] = found

    def __deepcopy__(self, memo: Any) -> FxSnapshot:
        return self  # It is not changed once its stage has been read.

    def check_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Raise FxvizError unless the stage can be called with these inputs."""
        self.levels[""].signature.bind(args, kwargs)

    def weights_read(self, graph: Graph) -> Iterator[tuple[str, dict[Hashable, Any]]]:
        """Yield each op's id and weights. A weight has the same key in all stages that share it."""
        users = {user for id in self.weights for user in graph.by_id[id].users}
        for id in users | {id for id in self.weights if graph.by_id[id].op == "call_module"}:
            held = self._weights_of(graph.by_id[id])
            yield id, {weight.place: weight.tensor for weight in held if weight.is_real}

    @property
    def has_fake_weights(self) -> bool:
        """Whether it is of a call that was recorded with fake tensors in place of weights."""
        weights = (each.tensor for held in self.weights.values() for each in held)
        return bool(self.convention) and any(isinstance(each, FakeTensor) for each in weights)

    def called_module(self, id: str) -> Any:
        return self.attributes.get(id)

    @outside_modes()
    def scalar(self, id: str) -> Any:
        real = (
            each.tensor for each in self.weights.get(id, ()) if each.is_real and not each.former
        )
        return next((tensor.item() for tensor in real if tensor.shape == ()), None)

    def is_of(self, source: Any) -> bool:
        return any(level.source is getattr(source, "graph", None) for level in self.levels.values())

    def shares_source(self, other: object) -> bool:
        return isinstance(other, FxSnapshot) and self.levels[""].source is other.levels[""].source

    def release(self, graph: Graph, release: Releaser) -> None:
        for node in graph.walk():
            node.live = release.node(node.live)
        kept = (KnownCosts, SourceFacts)
        graph.extras = {kind: each for kind, each in graph.extras.items() if kind in kept}
        nothing: Any = None
        self.levels = {
            prefix: Level(release(level.source), None, None, nothing)
            for prefix, level in self.levels.items()
        }
        self.calls = {
            id: call._replace(args=(), kwargs={}, meta={}) for id, call in self.calls.items()
        }
        self.attributes, self._lifted, self.hooked = {}, {}, None
        for weights in self.weights.values():
            for weight in weights:
                weight.release()

    def take_checksums(self, seen: dict[Any, Weight] | None) -> None:
        for weights in self.weights.values():
            for weight in weights:
                weight.take_checksum(seen)

    def checksums(self, id: str) -> list[int]:
        return [each.checksum for each in self.weights.get(id, ()) if each.checksum is not None]

    def changed_weight(self, checksums: dict[Any, int], last: bool) -> str | None:
        """Find the id of a node whose weights were written to after the stage was read."""
        held = self.weights.items()
        return next(
            (id for id, ws in held if any(w.was_written(checksums, last) for w in ws)), None
        )

    def weights_differ(self, mine: Node, theirs: Node) -> bool:
        """Whether a node of this stage and one of another hold different weights."""
        first, second = self._weights_of(mine), snapshot_of(theirs.graph)._weights_of(theirs)
        return len(first) != len(second) or not all(map(Weight.equals, first, second))

    def _weights_of(self, node: Node) -> list[Weight]:
        own = (id for id in node.inputs if node.graph.by_id.get(id, node).look.form == "weight")
        return [weight for id in (node.id, *own) for weight in self.weights.get(id, ())]


def _is_pure(node: Node, live: fx.Node) -> bool:
    if live.op not in ("call_function", "call_method") or node.look.form == "check":
        return False
    writes = node.look.label.endswith("_") or "out" in live.kwargs or live.kwargs.get("inplace")
    in_place = node.target.startswith(("operator.i", "operator.setitem"))
    nothing = [value.kind for value in node.outputs] == ["none"]
    return not (writes or in_place or nothing or node.subgraphs or live.is_impure())
