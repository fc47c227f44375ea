"""An FX graph as NIR sees it: units, each fed by a sum of other units.

A unit is an FX node that has a NIR node: an input, a module's call or the output. Every other
node is a sum, or handles state and sizes, or computes something that NIR has no place for.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ...model.arguments import format_argument
from ...model.graph import Graph, Node
from ...model.parts import Ref
from ..compat import PREVIOUS_OUTPUT

_PASS_THROUGH = frozenset(
    {"Identity", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "clone", "contiguous", "detach"}
)
_NO_SIGNAL = frozenset({"size", "dim", "numel", "zeros_like", "new_zeros", "__setitem__"})
_DESCRIPTIONS = ("shape", "device", "dtype", "ndim")
_ZEROS = ("zeros", "zeros_like", "new_zeros")


class Term(NamedTuple):
    """How often a unit is counted in a sum, and the node to blame if NIR disagrees.

    `times` is 0 for a unit that comes through an op that is not a sum.
    """

    times: int
    through: Node | None = None


Signal = dict[str, Term]


def is_add(node: Node) -> bool:
    return node.op != "call_module" and node.look.label in ("add", "add_", "iadd")


def picked(node: Node) -> tuple[str, Any] | None:
    """For `a[key]`: the id of `a`, and the key."""
    if node.op.startswith("call") and node.look.label.strip("_") == "getitem":
        source, key = node.args.values()
        if isinstance(source, Ref):
            return source.node, key
    return None


class Flow:
    """`units` are ids. `stepped` says that the graph is a loop over time, unrolled."""

    def __init__(self, graph: Graph, units: Collection[str], stepped: bool = False) -> None:
        self.units, self.stepped = units, stepped
        self.nodes = {node.id: node for node in graph.nodes}
        self.called = {n.target: n.id for n in graph.nodes if n.op == "call_module"}
        self.signals: dict[str, Signal] = {}
        # The nodes that hold a unit's state, with that unit.
        self.states: dict[str, str] = {}
        # What a node computes that no edge can, as a sentence without its subject.
        self.lost: dict[str, str] = {}
        for node in graph.nodes:
            self.signals[node.id] = {node.id: Term(1)} if node.id in units else self._signal(node)
        self.live = self._live()

    def feeds(self, unit: Node) -> list[Signal]:
        """The signal in each argument of a unit that has one."""
        return [signal for _, ref in unit.refs if (signal := self.signals.get(ref.node))]

    def losses(self) -> Iterator[tuple[Node, str]]:
        """The nodes that shape the result in a way that edges between units cannot."""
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
        if pick := picked(node):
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
        """The nodes whose signal reaches a unit."""
        live = set(self.units)
        for node in reversed(self.nodes.values()):
            if node.id in live and (node.id in self.units or self.signals[node.id]):
                live.update(node.inputs)
        return live
