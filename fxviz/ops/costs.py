"""The built-in overlays `flops` and `bytes`, from shapes alone.

`flops` counts a multiply and an add for each term of a matrix product, `einsum`, convolution,
recurrent layer or attention. Other ops, and ops with symbolic sizes, get no value. That agrees with
`torch.utils.flop_counter`, except for the weight's gradient of a grouped convolution, which torch
counts as if it had no groups. `bytes` is the size of what a node makes. A view makes nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any

from ..schema.arguments import map_refs
from ..schema.bulk import in_bulk
from ..schema.graph import Graph, Node
from ..schema.overlay import Overlay
from ..schema.parts import Ref, Value, bytes_per_element
from .formulas import NOT_KNOWN, Call, pieces, static_shape
from .table import Operator, operator

_MAKES_NOTHING = frozenset({"pick", "output", "check", "body", "scratch"})


@dataclass
class KnownCosts:
    """What a reader leaves in `Graph.extras` where the nodes' own shapes would mislead."""

    # By node id, in place of the table's count. None is unknown.
    flops: dict[str, int | None] = field(default_factory=dict)
    # The nodes whose sizes are only upper bounds, which get neither value.
    bounded: set[str] = field(default_factory=set)


@in_bulk()
def add_costs(graph: Graph) -> None:
    """Give a graph both overlays, unless it has one of them already."""
    if graph.kind == "nir" or "bytes" in graph.overlays or "flops" in graph.overlays:
        return
    known: KnownCosts = graph.extras.get(KnownCosts) or KnownCosts()
    flops: dict[str, Any] = {}
    sizes: dict[str, Any] = {}
    for id, node in graph.by_id.items():
        look = node.look
        if node.subgraphs or node.outer or look.view or look.form in _MAKES_NOTHING:
            continue
        if id in known.bounded:
            continue
        facts = operator(look.label if look.form == "op" else "")
        outputs = _results(node, facts) if facts.results else node.outputs
        if (size := _total(*outputs)) is not None:
            sizes[id] = size
        if id in known.flops:
            flops[id] = known.flops[id]
        elif facts.flops:
            flops[id] = count_flops(look.label, _described(node), node.outputs)
    flops = {id: count for id, count in flops.items() if count is not None}
    for name, values, unit in (("flops", flops, "FLOP"), ("bytes", sizes, "B")):
        if values:
            graph.overlays[name] = Overlay(name, values, unit)


@lru_cache(maxsize=4096)
def _total(*outputs: Value) -> int | None:
    parts: list[Any] = [size_in_bytes(v) for v in outputs if v.kind in ("tensor", "unknown")]
    return sum(parts) if parts and None not in parts else None


def size_in_bytes(value: Value) -> int | None:
    """The size of a tensor whose shape and dtype are known."""
    shape = static_shape(value)
    if shape is None or not value.dtype:
        return None
    return prod(shape) * bytes_per_element(value.dtype)


def count_flops(name: str, args: Mapping[str, Any], outputs: Sequence[Value]) -> int | None:
    """The FLOPs of one call, whose `args` have a Value in place of each reference."""
    facts = operator(name)
    try:
        return facts.flops(Call(facts.parameters, args, outputs)) if facts.flops else None
    except NOT_KNOWN:
        return None


def _described(node: Node) -> dict[str, Any]:
    """A node's arguments as Values, and then the weights of the module that it calls."""
    by_id = node.graph.root.by_id

    def value(ref: Ref) -> Value | None:
        outputs = by_id[ref.node].outputs if ref.node in by_id else []
        return None if ref.output is None or ref.output >= len(outputs) else outputs[ref.output]

    args = dict(node.args)
    for name, ref in node.refs:
        if (given := args.get(name)) is ref:
            args[name] = value(ref)
        elif given is node.args.get(name):  # A list has several references, and is mapped once.
            args[name] = map_refs(given, value)
    args.update(node.look.weights)
    return args


def _results(node: Node, facts: Operator) -> Sequence[Value]:
    """A node's outputs, with those that its source left out where the table can tell them."""
    is_picked = any(node.graph.root.by_id[user].look.form == "pick" for user in node.users)
    is_whole = len(node.outputs) > 1 and all(value.kind != "unknown" for value in node.outputs)
    # Text does not say how long a list is, so one that looks whole may not be.
    if (is_whole and facts.results is not pieces) or not is_picked or not facts.results:
        return node.outputs
    try:
        return facts.results(Call(facts.parameters, _described(node), node.outputs))
    except NOT_KNOWN:
        return ()
