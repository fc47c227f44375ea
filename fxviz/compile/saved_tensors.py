"""Reports what a forward graph saves for backward, and what backward recomputes.

The partitioner copies nodes into the two graphs under their own names. So a saved value is a result
of forward and an input of backward, and an op that is in both is computed twice.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from ..model.graph import Graph, Node
from ..model.parts import Note, Overlay, Table
from ..model.privacy import public
from .memory import Storage, examples_of, is_op, storage_of

_TITLE = "Saved for backward"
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
            rows.append(("Bytes", _text([storage]) if node is first else f"counted on {first.id}"))
            node.blocks += (public(Table(_TITLE, tuple(rows))),)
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


def _kind(storage: Storage) -> str:
    if storage.owner.op.startswith("call"):
        return "activations"
    return "weights" if storage.owner.look.form == "weight" else "inputs"


def _text(storages: Iterable[Storage]) -> str:
    """Format the total bytes of some storages, with formulas for symbolic sizes."""
    total, unknown, terms = 0, 0, Counter[str]()
    for storage in storages:
        factor, _, symbols = storage.formula.partition(" × ")
        if storage.bytes is not None:
            total += storage.bytes
        elif symbols:
            terms[symbols] += int(factor.replace(",", ""))
        else:
            unknown += 1
    parts = [f"{total:,}"] if total or not (terms or unknown) else []
    parts += [f"{factor:,} × {symbols}" for symbols, factor in terms.items()]
    return " + ".join(parts + [f"{unknown:,} of unknown size"] * bool(unknown))


def _weight(storages: Iterable[Storage]) -> tuple[int, int]:
    """Return a sort key that puts symbolic sizes first, since they grow, and then the largest."""
    sizes = [storage.bytes for storage in storages]
    return -sizes.count(None), -sum(filter(None, sizes))


def _totals(graph: Graph, held: dict[Node, Storage]) -> Table:
    storages = list(held.values())
    kinds: dict[str, list[Storage]] = {"activations": [], "inputs": [], "weights": []}
    for storage in storages:
        kinds[_kind(storage)].append(storage)
    # A printed graph does not say which of its inputs are weights.
    names = {} if kinds["weights"] or graph.snapshot else {"inputs": "inputs and weights"}
    rows = [
        (names.get(kind, kind), f"{len(some):,}", _text(some))
        for kind, some in kinds.items()
        if some
    ]
    examples = examples_of(graph) if any(storage.formula for storage in storages) else {}
    at = ", ".join(f"{symbol} = {value:,}" for symbol, value in examples.items())
    rows.append((f"total, at {at}" if at else "total", f"{len(storages):,}", _text(storages)))
    if at:
        general = (each._replace(bytes=None) if each.formula else each for each in storages)
        rows.append(("total, at any size", f"{len(storages):,}", _text(general)))
    return public(Table(_TOTAL, tuple(rows), ("Kind", "Storages", "Bytes")))


def _by_module(held: dict[Node, Storage]) -> Table:
    """Tabulate the saved bytes by module. Each row includes the modules inside it."""
    modules: dict[str, list[Storage]] = defaultdict(list)
    for node, storage in held.items():
        parts = node.module.split(".") if node.module else []
        for depth in range(len(parts)):
            modules[".".join(parts[: depth + 1])].append(storage)
    made = {path: [s for s in some if _kind(s) == "activations"] for path, some in modules.items()}
    paths = sorted(modules, key=lambda path: (_weight(made[path]), _weight(modules[path])))
    rows = tuple((path, _text(made[path]), _text(modules[path])) for path in paths)
    queries = tuple(rf"module:/^{re.escape(path)}(\.|$)/ has:saved_bytes" for path in paths)
    return public(Table(_BY_MODULE, rows, ("Module", "Activations", "All bytes"), queries))


def _by_node(held: dict[Node, Storage]) -> Table:
    nodes = sorted(held, key=lambda node: _weight([held[node]]))
    rows = tuple(
        (node.id, str(node.outputs[0]) if node.outputs else "tensor", _text([held[node]]))
        for node in nodes
    )
    return public(Table(_TITLE, rows, ("Node", "Value", "Bytes"), tuple(node.id for node in nodes)))


def recomputed(forward: Graph, backward: Graph) -> list[Node]:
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
