"""Pairs an FX graph's nodes with NIR nodes, and finds where the two compute different things."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ...model.graph import Graph, Node
from ...model.parts import Note
from .flow import Flow
from .leaves import imported_name

# By FX id. A recurrent neuron has several NIR nodes, and several calls may share one.
Pairs = dict[str, tuple[Node, ...]]

_FORMS = {
    "Linear": ("Linear", "Affine"),
    "Conv1d": ("Conv1d",),
    "Conv2d": ("Conv2d",),
    "Flatten": ("Flatten",),
    "AvgPool2d": ("AvgPool2d", "SumPool2d"),
    "LPPool2d": ("SumPool2d",),
    "Identity": (),
    "Dropout": (),
}
_STANDARD = {form for forms in _FORMS.values() for form in forms}


def pair_nodes(fx: Graph, nir: Graph) -> Pairs:
    calls = [node for node in fx.nodes if node.op == "call_module"]
    inner = [node for node in nir.nodes if node.role is None]
    pairs = _by_name(calls, inner)
    if not pairs and len(calls) == 1 and inner and calls[0].look.label not in _FORMS:
        pairs = {calls[0].id: tuple(inner)}
    pairs |= _ends(fx, nir)
    _by_place(fx, calls, inner, pairs)
    return pairs


def _by_name(calls: list[Node], inner: list[Node]) -> Pairs:
    """One converter named all the nodes, so the way of naming that explains most of them wins."""
    exact = {node.name: (node,) for node in inner}
    within: dict[str, tuple[Node, ...]] = defaultdict(tuple)
    for node in inner:
        within[node.name.rpartition(".")[0]] += (node,)
    imported = {imported_name(node.name): (node,) for node in inner}
    ways: list[dict[str, tuple[Node, ...] | None]] = [
        {call.id: exact.get(call.name) for call in calls},
        {call.id: exact.get(call.target) or within.get(call.target) for call in calls},
        {call.id: imported.get(call.target) for call in calls},
    ]
    found = [{id: nodes for id, nodes in way.items() if nodes} for way in ways]
    return max(found, key=lambda way: (len({n.id for ns in way.values() for n in ns}), len(way)))


def _ends(fx: Graph, nir: Graph) -> Pairs:
    pairs: Pairs = {}
    for op, role in (("placeholder", "input"), ("output", "output")):
        mine = [node for node in fx.nodes if node.op == op and node.role == role]
        theirs = {node.name: node for node in nir.nodes if node.role == role}
        pairs |= {node.id: (theirs.pop(node.name),) for node in mine if node.name in theirs}
        # Later placeholders are state, and later Inputs are those that `nir` gave loose nodes.
        if mine and theirs and mine[0].id not in pairs:
            pairs[mine[0].id] = (theirs.get(role) or next(iter(theirs.values())),)
    return pairs


def _by_place(fx: Graph, calls: list[Node], inner: list[Node], pairs: Pairs) -> None:
    """Pair what names did not, where just one NIR node of a fitting type has the same sources."""
    taken = {node.id for nodes in pairs.values() for node in nodes}
    free = [node for node in inner if node.id not in taken]
    for call in calls:
        if call.id in pairs or not free:
            continue
        feeds = Flow(fx, pairs).feeds(call)
        sources = {node.id for signal in feeds for id in signal for node in pairs[id]}
        forms = _FORMS.get(call.look.label)
        fitting = [
            node
            for node in free
            if (node.target not in _STANDARD if forms is None else node.target in forms)
            and (sources.intersection(node.inputs) or not (sources or node.inputs))
        ]
        if len(fitting) == 1:
            pairs[call.id] = (fitting[0],)
            free.remove(fitting[0])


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
