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
from networkx.utils import UnionFind
from torch import fx

from ..model.graph import Graph, Node
from .compat import GUARDS
from .isolation import written_arguments
from .rebuild import without_out
from .snapshot import FxCall, snapshot_of
from .targets import schema_of

# The schemas of these are trusted. A custom op may write to its inputs without saying so.
_TRUSTED = ("aten::", "prims::", "quantized_decomposed::", "dim_order_ops::", "torchao::")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "matmul")
_LOGIC = ("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")
_PURE_OPERATORS = {getattr(operator, name) for name in (*_ARITHMETIC, *_LOGIC)}
# These may return their input, or a view of it, though their schemas do not say so.
_MAY_ALIAS = re.compile(
    r".*dropout|type_as|broadcast_tensors|atleast_\dd|einsum|_?unsafe_.*|meshgrid"
)
_LITERALS = {type(None), bool, int, float, complex, str, type(...)}
_LITERALS |= {torch.dtype, torch.device, torch.layout, torch.memory_format}


class NodePlan(NamedTuple):
    """What is known of a node before it runs."""

    # The ids of the nodes that it reads, each once.
    inputs: tuple[str, ...]
    # Calls with equal keys and equal inputs give equal values, and do nothing else. None if unsure.
    key: Hashable | None
    # Whether its value's memory may be written to, by itself or by a later node.
    exposed: bool
    # How many transforms such as `vmap` it runs under. Each may add a dimension to its value.
    transforms: int = 0


class Effects(NamedTuple):
    """What one call does, apart from making its result."""

    reads: tuple[fx.Node, ...]
    key: Hashable | None
    writes: tuple[fx.Node, ...]
    # Whether its result may share memory with what it reads.
    aliases: bool


def effects_of(node: Node, call: FxCall, is_planned: bool) -> Effects:
    """Work out a call's effects once, for all the stages in which no pass has changed it."""
    found: Effects | None = call.memo.get(is_planned)
    if found is None:
        found = call.memo[is_planned] = _effects(node, call, is_planned)
    return found


def _effects(node: Node, call: FxCall, is_planned: bool) -> Effects:
    target, kwargs = call.target, call.kwargs
    if is_planned and node.op == "call_function":
        target, kwargs = without_out(node, target, kwargs)
    reads: dict[fx.Node, int] = {}
    not_literals: list[Any] = []

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, fx.Node):
            return {reads.setdefault(leaf, len(reads))}
        if type(leaf) not in _LITERALS:
            not_literals.append(leaf)
            return None
        return leaf

    text = repr(fx.node.map_aggregate((call.args, kwargs), plain))
    if not node.op.startswith("call") or node.subgraphs or target == GUARDS:
        return Effects(tuple(reads), None, (), False)
    # An operator is slow to hash. The call keeps its target alive, so no other has that id.
    key = None if not_literals else (id(target) if target is call.target else target, text)
    if target is operator.getitem or target in _PURE_OPERATORS:
        return Effects(tuple(reads), key, (), target is operator.getitem)
    trusted, is_random, aliases = _traits(target)
    if not trusted:
        return Effects(tuple(reads), None, tuple(reads), True)
    writes = [each for each in written_arguments(target, call.args, kwargs) if each in reads]
    if (
        is_random
        and node.args.get("train") is not False
        and node.args.get("dropout_p", _default_dropout(node))
    ):
        key, writes = None, writes + [each for each in [kwargs.get("generator")] if each]
    return Effects(tuple(reads), None if writes else key, tuple(writes), aliases)


def _default_dropout(node: Node) -> float:
    """Give 0 for attention, which drops nothing by default. Other random ops always draw."""
    return 0.0 if "attention" in node.target else 1.0


@functools.lru_cache(maxsize=4096)
def _traits(target: Any) -> tuple[bool, bool, bool]:
    """Tell whether an op's schema is trusted, whether it is random, and whether it may alias."""
    schema = schema_of(target)
    if schema is None or not schema.name.startswith(_TRUSTED):
        return False, True, True
    is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    declared = any(result.alias_info is not None for result in schema.returns)
    return True, is_random, declared or bool(_MAY_ALIAS.fullmatch(schema.name.partition("::")[2]))


def plan(root: Graph) -> dict[str, tuple[NodePlan, Effects]]:
    """Work out the plan and the effects of every node of a stage, nested ones included."""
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
                inputs = tuple(_writer_of(graph[id]) for id in inputs)
            known = call.memo.get("node_plan")
            if known is None or known[1] is not effects or known[0].inputs != inputs:
                known = call.memo["node_plan"] = NodePlan(inputs, effects.key, False), effects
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
    shared: UnionFind[int] = UnionFind()
    for pair in aliases if written else ():
        shared.union(*pair)
    exposed = {shared[position] for position in written}
    for id, (node_plan, effects) in found.items() if exposed else ():
        if shared[positions[id]] in exposed:
            found[id] = node_plan._replace(exposed=True), effects
    return found


def _writer_of(node: Node) -> str:
    """Find the op that writes into a planned allocation, which is what a `getitem` reads."""
    users = (node.graph[id] for id in node.users) if node.look.form == "scratch" else ()
    return next((user.id for user in users if user.look.form != "pick"), node.id)
