"""Pairs an FX graph's nodes with NIR nodes, and finds where their edges disagree.

`Flow` reduces the FX graph to what NIR can express: units, each fed by a sum of other units. A unit
is an FX node that has a NIR node: an input, a module call or the output. Every other node is a sum,
or handles state and sizes, or computes something that NIR cannot express.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from ...model.arguments import format_argument
from ...model.finding import Finding, first_sentence, user_frame
from ...model.graph import Graph, Node
from ...model.parts import Ref
from ...model.privacy import joined, public
from ..compat import PREVIOUS_OUTPUT
from .leaves import imported_name

_PASS_THROUGH = frozenset(
    {"Identity", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "clone", "contiguous", "detach"}
)
_NO_SIGNAL = frozenset({"size", "dim", "numel", "zeros_like", "new_zeros", "__setitem__"})
_DESCRIPTIONS = ("shape", "device", "dtype", "ndim")
_ZEROS = ("zeros", "zeros_like", "new_zeros")


class Term(NamedTuple):
    """One unit's part in a sum.

    `times` is how often the unit is added, or 0 if it comes through an op that is not a sum.
    `through` is the node to blame if the NIR graph disagrees.
    """

    times: int
    through: Node | None = None


Signal = dict[str, Term]


def is_add(node: Node) -> bool:
    return node.op != "call_module" and node.look.label in ("add", "add_", "iadd")


def getitem_of(node: Node) -> tuple[str, Any] | None:
    """Return the id of `a` and the key if the node is `a[key]`, and otherwise None."""
    if node.op.startswith("call") and node.look.label.strip("_") == "getitem":
        source, key = node.args.values()
        if isinstance(source, Ref):
            return source.node, key
    return None


class Flow:
    """Works out which units each node of an FX graph adds up.

    `units` holds the units' node ids. `stepped` says that the graph is an unrolled loop over time.
    """

    def __init__(self, graph: Graph, units: Collection[str], stepped: bool = False) -> None:
        self.units, self.stepped = units, stepped
        self.nodes = {node.id: node for node in graph.nodes}
        self.called = {n.target: n.id for n in graph.nodes if n.op == "call_module"}
        self.signals: dict[str, Signal] = {}
        # Maps each node that holds a unit's state to that unit.
        self.states: dict[str, str] = {}
        # Maps each node that NIR cannot express to the reason, as a sentence without its subject.
        self.lost: dict[str, str] = {}
        for node in graph.nodes:
            self.signals[node.id] = {node.id: Term(1)} if node.id in units else self._signal(node)
        self.live = self._live()

    def feeds(self, unit: Node) -> list[Signal]:
        """Return the signal in each of a unit's arguments, skipping those that carry none."""
        return [signal for _, ref in unit.refs if (signal := self.signals.get(ref.node))]

    def losses(self) -> Iterator[tuple[Node, str]]:
        """Yield each node that affects the result in a way that NIR cannot, with the reason."""
        for node in self.nodes.values():
            if node.id in self.lost and node.id in self.live:
                yield node, self.lost[node.id]
            elif node.id in self.units and node.refs:
                read = [ref.node for _, ref in node.refs]
                is_output = node.op == "output"
                if not is_output and not self.signals.get(read[0]):
                    yield node, f"reads {self._describe(Ref(read[0]))}, which no NIR edge carries"
                elif is_output and not self.feeds(node):
                    yield node, f"returns {self._describe(Ref(read[0]))}, which no NIR edge carries"
                elif is_output and len({frozenset(s) for s in self.feeds(node)}) > 1:
                    yield node, "returns several values, and NIR adds up the edges into an Output"

    def _signal(self, node: Node) -> Signal:
        label, values = node.look.label, list(node.args.values())
        if pick := getitem_of(node):
            source, key = pick
            if source in self.states:
                self.states[node.id] = self.states[source]
                return {}
            if source in self.units and type(key) is int:
                if self.nodes[source].op == "call_module":
                    if key == 0:
                        return self.signals[source]
                    self.states[node.id] = source
                    return {}
                if self.stepped:
                    return self.signals[source]
        if label == "get" and len(values) > 1 and str(values[1]).endswith(PREVIOUS_OUTPUT):
            earlier = self.called.get(values[1].removesuffix(PREVIOUS_OUTPUT), "")
            return {earlier: Term(1)} if earlier in self.units else {}
        if label in _NO_SIGNAL or (label == "getattr" and values[-1] in _DESCRIPTIONS):
            return {}
        if is_add(node):
            return self._sum(node)
        merged = {id: term for signal in self.feeds(node) for id, term in signal.items()}
        if not merged or label in _PASS_THROUGH or (self.stepped and label == "stack"):
            return merged
        self.lost[node.id] = f"computes {label}, which the NIR graph lacks"
        return dict.fromkeys(merged, Term(0, node))

    def _sum(self, node: Node) -> Signal:
        total: Signal = {}
        dropped = []
        for name, value in node.args.items():
            signal = self.signals.get(value.node) if isinstance(value, Ref) else None
            if name == "alpha":
                if value != 1:
                    dropped.append(f"scales by alpha={format_argument(value)}")
            elif not signal and not self._is_zero(value):
                dropped.append(f"adds {self._describe(value)}")
            else:
                for id, term in (signal or {}).items():
                    if id in total:
                        total[id] = Term(total[id].times + term.times, node)
                    else:
                        total[id] = Term(1, node) if term.times == 1 else term
        if total and dropped:
            self.lost[node.id] = f"{' and '.join(dropped)}, which NIR's edges leave out"
        return total

    def _is_zero(self, value: Any) -> bool:
        if isinstance(value, Ref):
            return value.node in self.nodes and self.nodes[value.node].look.label in _ZEROS
        return bool(value == 0)

    def _describe(self, value: Any) -> str:
        node = self.nodes.get(value.node) if isinstance(value, Ref) else None
        if node is None:
            return f"the constant {format_argument(value)}"
        if node.id in self.states:
            return f"the state of {self.states[node.id]!r}"
        return f"the {node.role or 'value'} {node.name!r}"

    def _live(self) -> set[str]:
        """Find the nodes whose signal reaches a unit."""
        live = set(self.units)
        for node in reversed(self.nodes.values()):
            if node.id in live and (node.id in self.units or self.signals[node.id]):
                live.update(node.inputs)
        return live


# Maps an FX node's id to its NIR nodes. A recurrent neuron has several, and several calls may share
# one.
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
    pairs |= _pair_inputs_and_outputs(fx, nir)
    _by_place(fx, calls, inner, pairs)
    return pairs


def _by_name(calls: list[Node], inner: list[Node]) -> Pairs:
    """Pair calls with NIR nodes under each converter's naming scheme, and keep the best fit."""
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


def _pair_inputs_and_outputs(fx: Graph, nir: Graph) -> Pairs:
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
    """Pair each remaining call with the only NIR node that has a fitting type and its sources."""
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
    """Add one "Lost in conversion" note to each node, and return one warning for each."""
    texts: dict[Node, dict[str, None]] = {}
    for node, text in losses:
        texts.setdefault(node, {})[text] = None
    warnings: list[str] = []
    for node, found in texts.items():
        text = public(f"Node {node.id!r} ") + joined(". It also ", found) + public(".")
        title, rest = first_sentence(text)
        # A library's advice follows the settings that differ.
        detail, advice = (rest, "") if len(found) > 1 else ("", rest)
        graph, source, label = node.graph.root, user_frame([node]), "Lost in conversion"
        loss = Finding(
            "conversion", "warning", title, detail, advice, graph, [node], source, label=label
        )
        loss.add_to(warnings)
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
                continue  # A recurrent neuron takes its own last spikes as state.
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
