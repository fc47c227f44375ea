"""Works out, before a stage is run, which of its values can be trusted to stay as they are.

A value that nothing writes to needs no copy, and a pure call on such values need not be made twice.
So each node gets a key if it is pure, and is marked as exposed if its memory may be written:
by itself, by a later in-place op on any view of it, or by code that we cannot see into.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import fx

from ..matching.pairs import Groups
from ..model.graph import Graph, Node
from ..model.snapshot import NodePlan
from .compat import GUARDS
from .isolation import written_arguments
from .rebuild import without_out
from .snapshot import FxCall, snapshot_of
from .targets import schema_of

# The schemas of these are trusted. A custom op may write to its inputs without saying so.
_TRUSTED = ("aten::", "prims::", "quantized_decomposed::", "dim_order_ops::", "torchao::")
_PURE_OPERATORS = {
    getattr(operator, name)
    for name in [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "neg",
        "matmul",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
        "and_",
        "or_",
    ]
}
# These may return their input, or a view of it, though their schemas do not say so.
_MAY_ALIAS = re.compile(
    r".*dropout|type_as|broadcast_tensors|atleast_\dd|einsum|_?unsafe_.*|meshgrid"
)
_LITERALS = {type(None), bool, int, float, complex, str, type(...)}
_LITERALS |= {torch.dtype, torch.device, torch.layout, torch.memory_format}


class Effects(NamedTuple):
    """What one call does, apart from making its result."""

    reads: tuple[fx.Node, ...]
    key: Hashable | None
    writes: tuple[fx.Node, ...]
    # Whether its result may share memory with what it reads.
    aliases: bool


def effects_of(node: Node, call: FxCall, is_planned: bool) -> Effects:
    """Stages share the record of a call that a pass left alone, and so share this too."""
    found: Effects | None = call.memo.get(is_planned)
    if found is None:
        found = call.memo[is_planned] = _effects(node, call, is_planned)
    return found


def _effects(node: Node, call: FxCall, is_planned: bool) -> Effects:
    target, kwargs = call.target, call.kwargs
    if is_planned and node.op == "call_function":
        target, kwargs = without_out(node, target, kwargs)
    reads: dict[fx.Node, int] = {}
    odd: list[Any] = []

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, fx.Node):
            return {reads.setdefault(leaf, len(reads))}
        if type(leaf) not in _LITERALS:
            odd.append(leaf)
            return None
        return leaf

    text = repr(fx.node.map_aggregate((call.args, kwargs), plain))
    if not node.op.startswith("call") or node.subgraphs or target == GUARDS:
        return Effects(tuple(reads), None, (), False)
    # An operator is slow to hash. The call keeps its target alive, so no other has that id.
    key = None if odd else (id(target) if target is call.target else target, text)
    if target is operator.getitem or target in _PURE_OPERATORS:
        return Effects(tuple(reads), key, (), target is operator.getitem)
    trusted, is_random, aliases = _traits(target)
    if not trusted:
        return Effects(tuple(reads), None, tuple(reads), True)
    writes = [each for each in written_arguments(target, call.args, kwargs) if each in reads]
    if is_random and node.args.get("train") is not False and node.args.get("dropout_p", _p(node)):
        key, writes = None, writes + [each for each in [kwargs.get("generator")] if each]
    return Effects(tuple(reads), None if writes else key, tuple(writes), aliases)


def _p(node: Node) -> float:
    """Attention drops nothing by default. Any other random op always draws."""
    return 0.0 if "attention" in node.target else 1.0


@functools.lru_cache(maxsize=4096)
def _traits(target: Any) -> tuple[bool, bool, bool]:
    """Whether an operator's schema is trusted, whether it is random, and whether it may alias."""
    schema = schema_of(target)
    if schema is None or not schema.name.startswith(_TRUSTED):
        return False, True, True
    is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    declared = any(result.alias_info is not None for result in schema.returns)
    return True, is_random, declared or bool(_MAY_ALIAS.fullmatch(schema.name.partition("::")[2]))


def plan(root: Graph) -> dict[str, tuple[NodePlan, Effects]]:
    """For every node of a stage, nested ones included."""
    snapshot, positions = snapshot_of(root), root.positions
    calls, is_planned = snapshot.calls, snapshot.is_planned
    # Pairs of positions whose values may share memory.
    aliases: list[tuple[int, int]] = []
    written: list[int] = []
    named: dict[str, int] = {}
    found: dict[str, tuple[NodePlan, Effects]] = {}

    def visit(graph: Graph) -> None:
        ids = {node.live: node.id for node in graph.nodes}
        for node in graph.nodes:
            call = calls[node.id]
            effects = effects_of(node, call, is_planned)
            inputs = tuple([ids.get(live, "") for live in effects.reads])
            if is_planned and node.look.form == "pick":
                inputs = tuple(_filler(graph[id]) for id in inputs)
            known = call.memo.get("step")
            if known is None or known[1] is not effects or known[0].inputs != inputs:
                known = call.memo["step"] = NodePlan(inputs, effects.key, False), effects
            found[node.id] = known
            if not (effects.aliases or effects.writes or node.subgraphs or node.op == "get_attr"):
                continue
            own = positions[node.id]
            if node.op == "get_attr":  # Several nodes may name one buffer.
                aliases.append((own, named.setdefault(graph.prefix + node.target, own)))
            if effects.writes:
                written.extend(positions[ids[live]] for live in effects.writes if live in ids)
            for id in inputs if effects.aliases else ():
                aliases.append((own, positions.get(id, own)))
            for body in node.subgraphs:
                visit(body)
                for inner in body.nodes:
                    if inner.op == "placeholder" and inner.role == "input":
                        for id in [inner.outer.node] if inner.outer else inputs:
                            aliases.append((positions[inner.id], positions.get(id, own)))
                for result in filter(None, body.results):
                    aliases.append((own, positions[result.node]))

    visit(root)
    shared = Groups()
    for pair in aliases if written else ():
        shared.join(*pair)
    exposed = {shared.find(position) for position in written}
    for id, (step, effects) in found.items() if exposed else ():
        if shared.find(positions[id]) in exposed:
            found[id] = step._replace(exposed=True), effects
    return found


def _filler(node: Node) -> str:
    """Where memory is planned, a `getitem` reads the memory that an op wrote into."""
    users = (node.graph[id] for id in node.users) if node.look.form == "scratch" else ()
    return next((user.id for user in users if user.look.form != "pick"), node.id)
