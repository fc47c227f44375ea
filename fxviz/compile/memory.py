"""Measures a compiled graph's memory: the bytes alive at each op, and those saved for backward.

The lifetimes are those of `cost/tensors.py`. The caller holds the weights and inputs throughout, so
those are left out. Backward starts with the saved activations and the gradients that it is given,
and frees each after its last use.

A live graph's fake tensors know their storages. In a printed one, a saved view is followed back to
the op that made its memory, whose sizes and strides give the bytes.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from ..cost.memory import live_bytes
from ..cost.tensors import Sizes, Tensor, tensors_of
from ..model.facts import facts_of
from ..model.graph import Graph, Node
from ..model.parts import Note, Overlay, Table, Value, bytes_per_element
from ..model.privacy import public
from ..model.sizes import size_of

# These share their input's memory, though their schemas do not say so.
_UNDECLARED_VIEWS = ("aten._unsafe_view.", "aten.reshape.", "aten.unsafe_split", "aten.copy_.")


# A symbolic size, as a number of bytes and the product of symbols that multiplies it.
Formula = tuple[int, str]


class Storage(NamedTuple):
    # Equal for two results that share memory.
    key: Hashable
    # The first node whose result is in it.
    owner: Node
    # None where that is symbolic with no example, or unknown.
    bytes: int | None
    formula: Formula | None = None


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
    size, formula = _bytes(owner.outputs[0]) if owner.outputs else (None, None)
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


@lru_cache(maxsize=4096)
def _bytes(value: Value) -> tuple[int | None, Formula | None]:
    if value.shape is None or value.dtype is None:
        return None, None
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
        return None, None
    return (None, (size, " × ".join(symbols))) if symbols else (size, None)


_PEAK = "Alive at the peak"
_MOST_LISTED = 50


def add_live_bytes(graph: Graph, forward: Graph | None = None) -> None:
    """Add the overlay `live_bytes` and a table of the peak. Pass `forward` for a backward graph."""
    lives = [
        tensor
        for tensor in tensors_of(graph, Sizes(graph, bounds=False), inputs=_freed(graph, forward))
        # Printed text describes only the results that are used.
        if tensor.end > tensor.start or tensor.node.op == "placeholder"
    ]
    if unknown := sum(life.bytes is None for life in lives):
        text = f"unknown, as {unknown:,} of {len(lives):,} sizes are symbolic or not given"
        graph.summary[_PEAK] = public(Table(_PEAK, (("peak", text),)))
        return
    values = live_bytes(graph, lives, True)
    if not values or not lives:
        return
    graph.overlays["live_bytes"] = Overlay("live_bytes", dict(values), "B", "max")
    at = max(values, key=values.__getitem__)
    peak = graph.positions[at]
    alive = [life for life in lives if life.start <= peak <= life.end]
    alive.sort(key=lambda life: -(life.bytes or 0))
    listed, rest = alive[:_MOST_LISTED], alive[_MOST_LISTED:]
    rows = [(f"all results, at {at}", values[at], at)]
    rows += [(life.node.id, life.bytes or 0, life.node.id) for life in listed]
    rows += [(f"{len(rest):,} more", sum(life.bytes or 0 for life in rest), "")] if rest else []
    cells = tuple((name, f"{size:,}") for name, size, _ in rows)
    graph.summary[_PEAK] = public(
        Table(_PEAK, cells, ("Node", "Bytes"), tuple(row[2] for row in rows))
    )


def _freed(graph: Graph, forward: Graph | None) -> dict[str, Tensor]:
    """Map the inputs that a backward graph may free to their tensors, which some of them share."""
    tensors: dict[Hashable, Tensor] = {}
    return {
        node.id: tensors.setdefault(storage.key, Tensor(node, storage.bytes, 0, 0))
        for node in graph.nodes
        if node.op == "placeholder" and (storage := _given(node, forward))
    }


def _given(node: Node, forward: Graph | None) -> Storage | None:
    """Return the storage of an input that the backward graph may free, or None."""
    if forward is None:
        return None
    saved = forward.by_id.get(node.id)
    storage = storage_of(saved or node)
    return storage if not saved or (storage and storage.owner.op.startswith("call")) else None


_SAVED = "Saved for backward"
_BY_MODULE = "Saved by module"
_TOTAL = "Saved in all"
_RECOMPUTED = public(
    Note(
        "recomputed",
        "Forward computes this too. Backward does it again, so that it need not be saved.",
        "info",
    )
)


def add_saved(graph: Graph, backward_inputs: set[str]) -> None:
    """Add the overlay `saved_bytes`, and tables of what a forward graph saves for backward.

    The partitioner keeps nodes' names, so a saved value is a result here and an input there.
    """
    returned = {id for node in graph.nodes if node.op == "output" for id in node.inputs}
    sharing: dict[Hashable, list[Node]] = defaultdict(list)
    held: dict[Node, Storage] = {}
    for node in graph.nodes:
        if node.id in returned and node.id in backward_inputs and (storage := storage_of(node)):
            sharing[storage.key].append(node)
            first = sharing[storage.key][0]
            held.setdefault(first, storage)
            rows = [("Value", str(node.outputs[0]) if node.outputs else "tensor")]
            if node is not storage.owner:
                rows.append(("A view of", storage.owner.id))
            rows.append(
                ("Bytes", _format_bytes([storage]) if node is first else f"counted on {first.id}")
            )
            node.blocks += (public(Table(_SAVED, tuple(rows))),)
    if not held:
        return
    sizes: dict[str, int | float | str] = {
        node.id: storage.bytes for node, storage in held.items() if storage.bytes is not None
    }
    shared = {
        nodes[0].id: tuple(node.id for node in nodes)
        for nodes in sharing.values()
        if len(nodes) > 1 and nodes[0].id in sizes
    }
    if sizes:
        graph.overlays["saved_bytes"] = Overlay("saved_bytes", sizes, "B", shared=shared)
    tables = (_totals(graph, held), _by_module(held), _by_node(held))
    graph.summary |= {table.title: table for table in tables if table.rows}


def _storage_kind(storage: Storage) -> str:
    if storage.owner.op.startswith("call"):
        return "activations"
    return "weights" if storage.owner.look.form == "weight" else "inputs"


def _format_bytes(storages: Iterable[Storage]) -> str:
    """Format the total bytes of some storages, with formulas for symbolic sizes."""
    total, unknown, terms = 0, 0, Counter[str]()
    for storage in storages:
        if storage.bytes is not None:
            total += storage.bytes
        elif storage.formula:
            factor, symbols = storage.formula
            terms[symbols] += factor
        else:
            unknown += 1
    parts = [f"{total:,}"] if total or not (terms or unknown) else []
    parts += [f"{factor:,} × {symbols}" for symbols, factor in terms.items()]
    return " + ".join(parts + [f"{unknown:,} of unknown size"] * bool(unknown))


def _largest_first(storages: Iterable[Storage]) -> tuple[int, int]:
    """Return a sort key that puts symbolic sizes first, since they grow, and then the largest."""
    sizes = [storage.bytes for storage in storages]
    return -sizes.count(None), -sum(filter(None, sizes))


def _totals(graph: Graph, held: dict[Node, Storage]) -> Table:
    storages = list(held.values())
    kinds: dict[str, list[Storage]] = {"activations": [], "inputs": [], "weights": []}
    for storage in storages:
        kinds[_storage_kind(storage)].append(storage)
    # A printed graph does not say which of its inputs are weights.
    names = {} if kinds["weights"] or graph.snapshot else {"inputs": "inputs and weights"}
    rows = [
        (names.get(kind, kind), f"{len(some):,}", _format_bytes(some))
        for kind, some in kinds.items()
        if some
    ]
    examples = facts_of(graph).sizes if any(storage.formula for storage in storages) else {}
    at = ", ".join(f"{name} = {size:,}" for name, size in examples.items() if name.isidentifier())
    rows.append(
        (f"total, at {at}" if at else "total", f"{len(storages):,}", _format_bytes(storages))
    )
    if at:
        general = (each._replace(bytes=None) if each.formula else each for each in storages)
        rows.append(("total, at any size", f"{len(storages):,}", _format_bytes(general)))
    return public(Table(_TOTAL, tuple(rows), ("Kind", "Storages", "Bytes")))


def _by_module(held: dict[Node, Storage]) -> Table:
    """Tabulate the saved bytes by module. Each row includes the modules inside it."""
    modules: dict[str, list[Storage]] = defaultdict(list)
    for node, storage in held.items():
        parts = node.module.split(".") if node.module else []
        for depth in range(len(parts)):
            modules[".".join(parts[: depth + 1])].append(storage)
    made = {
        path: [s for s in some if _storage_kind(s) == "activations"]
        for path, some in modules.items()
    }
    paths = sorted(
        modules, key=lambda path: (_largest_first(made[path]), _largest_first(modules[path]))
    )
    rows = tuple((path, _format_bytes(made[path]), _format_bytes(modules[path])) for path in paths)
    queries = tuple(rf"module:/^{re.escape(path)}(\.|$)/ has:saved_bytes" for path in paths)
    return public(Table(_BY_MODULE, rows, ("Module", "Activations", "All bytes"), queries))


def _by_node(held: dict[Node, Storage]) -> Table:
    nodes = sorted(held, key=lambda node: _largest_first([held[node]]))
    rows = tuple(
        (node.id, str(node.outputs[0]) if node.outputs else "tensor", _format_bytes([held[node]]))
        for node in nodes
    )
    return public(Table(_SAVED, rows, ("Node", "Value", "Bytes"), tuple(node.id for node in nodes)))


def recomputed(forward: Graph, backward: Graph) -> list[Node]:
    """List the ops that backward computes again, which are those in both graphs."""
    return [
        node
        for node in backward.nodes
        if is_op(node) and (twin := forward.by_id.get(node.id)) and twin.target == node.target
    ]


def mark_recomputed(graph: Graph, ops: Iterable[Node]) -> None:
    """Mark the backward graph's recomputed `ops` in that graph, or in one Inductor made from it."""
    values: dict[str, int | float | str] = {}
    for op in ops:
        if (node := graph.by_id.get(op.id)) and is_op(node):
            node.notes += (_RECOMPUTED,)
            values[node.id] = "recomputed"
    if values:
        graph.overlays["recomputed"] = public(Overlay("recomputed", values, combine="count"))
