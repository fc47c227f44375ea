"""Finds where an FX graph and its NIR graph compute different things."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from ....schema.graph import Graph, Node
from ....schema.parts import Note
from .flow import Flow
from .pairs import Pairs

Loss = tuple[Node, str]


def flag(losses: Iterable[Loss]) -> list[str]:
    """Put one note on each node, and return one warning for each."""
    texts: dict[Node, dict[str, None]] = {}
    for node, text in losses:
        texts.setdefault(node, {})[text] = None
    warnings = []
    for node, found in texts.items():
        text = ". It also ".join(found)
        note = Note("Lost in conversion", f"This node {text}.")
        if note not in node.notes:
            node.notes += (note,)
        warnings.append(f"Node {node.id!r} {text}.")
    return warnings


def find_losses(flow: Flow, nir: Graph, pairs: Pairs) -> Iterator[Loss]:
    # A lone NIR node has no Input, and so no edges to check.
    if any(node.role == "input" for node in nir.nodes):
        yield from flow.losses()
        for id in pairs:
            yield from _edges(flow, flow.nodes[id], pairs)
    else:
        yield from (loss for loss in flow.losses() if loss[0].id not in pairs)


def _edges(flow: Flow, unit: Node, pairs: Pairs) -> Iterator[Loss]:
    own = {node.id for node in pairs[unit.id]}
    several = len(own) > 1
    edges = Counter(ref.node for node in pairs[unit.id] for _, ref in node.refs)
    if several:
        edges = Counter({id: count for id, count in edges.items() if id not in own})
    expected: set[str] = set()
    for position, signal in enumerate(flow.feeds(unit)):
        for id, term in signal.items():
            sources = {node.id for node in pairs[id]}
            if sources == own and (position or several):
                continue  # A recurrent neuron is handed its own last spikes as state.
            expected |= sources
            count, blamed = sum(edges[source] for source in sources), term.through or unit
            verb = "reads {!r}" if blamed is unit else f"passes {{!r}} to {unit.name!r}"
            what = verb.format(flow.nodes[id].name)
            if not count:
                yield blamed, f"{what}, and the NIR graph has no such edge"
            elif term.times and count != term.times:
                yield blamed, f"{what} {_times(term.times)}, and the NIR graph {_times(count)}"
    if extra := [repr(id) for id in edges if id not in expected]:
        yield unit, f"does not read {', '.join(extra)}, as its NIR node does"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
