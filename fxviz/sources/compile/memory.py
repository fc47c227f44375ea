"""How many bytes are alive at each op of one of AOTAutograd's graphs, were it run op by op.

A storage lives from the op that makes it to the last op that reads it or a view of it. The caller
holds the weights and inputs throughout, so those are left out. Backward starts with the saved
activations and the gradients that it is given, and frees each after its last use.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate

from ...schema.graph import Graph, Node
from ...schema.overlay import Overlay
from ...schema.parts import Table
from ...schema.privacy import public
from .storage import Storage, is_op, storage_of

_TITLE = "Alive at the peak"
_MOST_LISTED = 50


@dataclass
class _Life:
    # The first node that has it, and the places of its first and last op.
    node: Node
    bytes: int | None
    start: int
    end: int


def add_live_bytes(graph: Graph, forward: Graph | None = None) -> None:
    """`forward` is given for a backward graph."""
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
    """The storage of an input that the graph may free."""
    if forward is None:
        return None
    saved = forward.by_id.get(node.id)
    storage = storage_of(saved or node)
    return storage if not saved or (storage and storage.owner.op.startswith("call")) else None
