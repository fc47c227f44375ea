"""Works out which memory each result is in, and how many bytes are alive at each op.

A storage lives from the op that makes it to the last op that reads it or a view of it. The caller
holds the weights and inputs throughout, so those are left out. Backward starts with the saved
activations and the gradients that it is given, and frees each after its last use.

A live graph's fake tensors know their storages. In a printed one, a view is followed back to the
op that made its memory, whose sizes and strides give the bytes.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

from ..model.graph import Graph, Node
from ..model.parts import Overlay, Table, Value, bytes_per_element
from ..model.privacy import public
from ..model.sizes import size_of

# These share their input's memory, though their schemas do not say so.
_UNDECLARED_VIEWS = ("aten._unsafe_view.", "aten.reshape.", "aten.unsafe_split", "aten.copy_.")


class Storage(NamedTuple):
    # Equal for two results that share memory.
    key: Hashable
    # The first node whose result is in it.
    owner: Node
    # None where that is symbolic with no example, or unknown.
    bytes: int | None
    # For a symbolic size: a number of bytes times some symbols.
    formula: str = ""


def is_op(node: Node) -> bool:
    return node.op.startswith("call") and node.look.form != "pick"


def is_view(node: Node) -> bool:
    return node.look.view or node.target.startswith(_UNDECLARED_VIEWS)


def viewed(node: Node) -> Node:
    """Follow a chain of views back to the node that allocated the memory."""
    while node.refs:
        source = node.graph.root.by_id.get(node.refs[0][1].node)
        if not source or not is_view(source if node.look.form == "pick" else node):
            break
        node = source
    return node


def storage_of(node: Node) -> Storage | None:
    """Describe the storage of a node's result, or return None if it is not one tensor."""
    if len(node.outputs) > 1 or (node.outputs and node.outputs[0].kind != "tensor"):
        return None
    owner = viewed(node)
    size, formula = _bytes(owner.outputs[0]) if owner.outputs else (None, "")
    tensor = _traced(owner)
    if tensor is None:
        return Storage(owner.id, owner, size, formula)
    from .compat import example_of, storage_facts

    key, traced = storage_facts(tensor)
    # A pass may give a new node the fake tensor of an old one, so only inputs are known to alias.
    return Storage(
        key if owner.op == "placeholder" else owner.id, owner, example_of(traced), formula
    )


def _traced(node: Node) -> Any:
    if not node.graph.root.snapshot:
        return None
    from ..fx.snapshot import snapshot_of

    value = snapshot_of(node.graph).calls[node.id].meta.get("val")
    is_dense = str(getattr(value, "layout", "")) == "torch.strided"
    return value if is_dense else None


def examples_of(graph: Graph) -> Mapping[str, int]:
    """Map each symbolic size of a live graph to its value at trace time."""
    if not graph.snapshot:
        return {}
    from ..fx.snapshot import snapshot_of
    from .compat import example_of

    calls = snapshot_of(graph).calls
    inputs = (calls[node.id].meta.get("val") for node in graph.nodes if node.op == "placeholder")
    sizes = (size for value in inputs for size in getattr(value, "shape", ()))
    found = {str(size): example_of(size) for size in sizes if not isinstance(size, int)}
    return {
        name: value for name, value in found.items() if name.isidentifier() and value is not None
    }


@lru_cache(maxsize=4096)
def _bytes(value: Value) -> tuple[int | None, str]:
    if value.shape is None or value.dtype is None:
        return None, ""
    each = bytes_per_element(value.dtype)
    strides = value.stride if value.stride and len(value.stride) == len(value.shape) else None
    sizes = [size_of(n, lambda _: None) for n in (*value.shape, *(strides or ()))]
    known = [n for n in sizes if n is not None]
    if strides and len(known) == len(sizes):
        shape, steps = known[: len(strides)], known[len(strides) :]
        span = 1 + sum((n - 1) * step for n, step in zip(shape, steps, strict=True))
        size, symbols = each * span * all(shape), []
    else:
        # An expanded dimension takes no room.
        kept = [n for n, step in zip(value.shape, strides or value.shape, strict=True) if step != 0]
        size = each * prod(n for n in kept if isinstance(n, int)) * (0 not in value.shape)
        symbols = sorted(n if n.isidentifier() else f"({n})" for n in kept if isinstance(n, str))
    if not 0 <= size < 2**63:
        return None, ""
    return (None, " × ".join([f"{size:,}", *symbols])) if symbols else (size, "")


_TITLE = "Alive at the peak"
_MOST_LISTED = 50


@dataclass
class _Life:
    # The first node that uses the storage. `start` and `end` are positions in the graph.
    node: Node
    bytes: int | None
    start: int
    end: int


def add_live_bytes(graph: Graph, forward: Graph | None = None) -> None:
    """Add the overlay `live_bytes` and a table of the peak. Pass `forward` for a backward graph."""
    lives = _lives(graph, forward)
    if unknown := sum(life.bytes is None for life in lives):
        text = f"unknown, as {unknown:,} of {len(lives):,} sizes are symbolic or not given"
        graph.summary[_TITLE] = public(Table(_TITLE, (("peak", text),)))
        return
    changes = [0] * (len(graph.nodes) + 1)
    for life in lives:
        changes[life.start] += life.bytes or 0
        changes[life.end + 1] -= life.bytes or 0
    totals = list(accumulate(changes))
    places = [place for place, node in enumerate(graph.nodes) if is_op(node)]
    if not places or not lives:
        return
    values: dict[str, int | float | str] = {graph.nodes[at].id: totals[at] for at in places}
    graph.overlays["live_bytes"] = Overlay("live_bytes", values, "B", "max")
    peak = max(places, key=totals.__getitem__)
    alive = [life for life in lives if life.start <= peak <= life.end]
    alive.sort(key=lambda life: -(life.bytes or 0))
    listed, rest = alive[:_MOST_LISTED], alive[_MOST_LISTED:]
    at = graph.nodes[peak].id
    rows = [(f"all, at {at}", totals[peak], at)]
    rows += [(life.node.id, life.bytes or 0, life.node.id) for life in listed]
    rows += [(f"{len(rest):,} more", sum(life.bytes or 0 for life in rest), "")] if rest else []
    cells = tuple((name, f"{size:,}") for name, size, _ in rows)
    graph.summary[_TITLE] = public(
        Table(_TITLE, cells, ("Node", "Bytes"), tuple(row[2] for row in rows))
    )


def _lives(graph: Graph, forward: Graph | None) -> list[_Life]:
    lives: dict[Hashable, _Life] = {}
    of_node: dict[str, _Life] = {}
    places = {node.id: place for place, node in enumerate(graph.nodes)}
    for place, node in enumerate(graph.nodes):
        for _, ref in node.refs:
            if life := of_node.get(ref.node):
                life.end = place
        if node.op == "placeholder":
            if storage := _given(node, forward):
                life = _Life(node, storage.bytes, 0, place)
                of_node[node.id] = lives.setdefault(("given", storage.key), life)
        elif node.op.startswith("call") and (storage := storage_of(node)):
            if storage.owner is not node:
                of_node |= (
                    {node.id: of_node[storage.owner.id]} if storage.owner.id in of_node else {}
                )
            elif node.outputs:
                # The results of one op are made together, however late each is picked.
                start = places[node.inputs[0]] if node.look.form == "pick" else place
                is_alias = start != place and node.inputs[0] in of_node
                life = (
                    of_node[node.inputs[0]]
                    if is_alias
                    else _Life(node, storage.bytes, start, place)
                )
                of_node[node.id] = lives.setdefault(life.node.id, life)
    return list(lives.values())


def _given(node: Node, forward: Graph | None) -> Storage | None:
    """Return the storage of an input that the backward graph may free, or None."""
    if forward is None:
        return None
    saved = forward.by_id.get(node.id)
    storage = storage_of(saved or node)
    return storage if not saved or (storage and storage.owner.op.startswith("call")) else None
