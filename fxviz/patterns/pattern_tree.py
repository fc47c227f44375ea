"""Represents a pattern as a tree that can be compared with a graph and drawn.

It also warns when a pattern and a graph use different sets of ops, such as ATen and Edge.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import fx

from ..fx.bodies import fetch
from ..fx.compat import GUARDS, OpOverload, OpOverloadPacket
from ..fx.sources import read_fx
from ..fx.targets import is_higher_order, schema_of, short_name, target_text
from ..model.errors import FxvizError
from ..model.graph import Graph
from ..model.privacy import public
from ..model.request import Request
from .compat import is_composite
from .report import Cause


@dataclass(eq=False, slots=True)
class PatternNode:
    """One node of a pattern. `args` and `kwargs` hold PatternNodes, literals and lists of those.

    An `input` matches anything, but the same thing at each use. `again` is a later use of the op
    `args[0]`, which keeps the pattern a tree. `each` is a list whose items all match `args[0]`.
    """

    form: Literal["op", "input", "again", "each"]
    name: str
    op: str = ""
    targets: Sequence[Any] = ()
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    # Whether it accepts any arguments, without comparing them.
    variadic: bool = False
    # How many users its node must have. "inside" allows any that are part of the match.
    users: int | Literal["inside", "any"] = "any"
    # For a `get_attr`, the type of the attribute.
    holds: type | None = None
    # The ops among its arguments, and then the number of ops in its subtree.
    below: list[PatternNode] = field(init=False)
    size: int = field(init=False)
    ids: frozenset[int] = field(init=False)

    def __post_init__(self) -> None:
        inner = (
            ()
            if self.form == "again"
            else pattern_nodes_in((self.args, tuple(self.kwargs.values())))
        )
        self.below = [want for want in inner if want.size]
        self.size = (self.form == "op") + sum(want.size for want in self.below)
        # Compare targets by id, since an operator's hash is computed in Python and is slow.
        self.ids = frozenset(map(id, self.targets)) if self.op == "call_function" else frozenset()

    def accepts(self, node: fx.Node) -> bool:
        """Whether a graph node has this pattern node's op and target."""
        if self.ids:
            return id(node.target) in self.ids
        if node.op != self.op:
            return False
        if self.op == "get_attr":
            return type(attribute_of(node)) is self.holds
        if self.op == "call_module" and not isinstance(self.targets[0], str):
            return type(attribute_of(node)) in self.targets
        return node.target in self.targets

    def op_text(self) -> str:
        """Describe the targets, as in `aten.add.Tensor or aten.sub.Tensor`."""
        if self.op == "get_attr":
            return f"an attribute of type {getattr(self.holds, '__name__', None)}"
        packets = [target for target in self.targets if isinstance(target, OpOverloadPacket)]
        rest = [t for t in self.targets if getattr(t, "overloadpacket", t) not in packets]
        return " or ".join(op_text(self.op, target) for target in (*packets, *rest))


class MatchRefusal(NamedTuple):
    """The reason that a matcher rejected a place whose nodes all fit."""

    cause: Cause
    node: fx.Node
    text: str


@dataclass
class Rule:
    """A pattern, how strictly its matcher compares, and that matcher's results on one graph."""

    name: str
    # The ops that give the pattern's results. The matcher starts from the first.
    anchors: list[PatternNode]
    # True for `replace_pattern`, which compares literals' types and all keywords, and maps nodes
    # one to one.
    strict: bool
    ignore_literals: bool = False
    # The nodes of each match. The first is its anchor.
    matches: list[list[fx.Node]] = field(default_factory=list)
    # The rejected matches, by the graph node of the first anchor.
    refusals: dict[fx.Node, MatchRefusal] = field(default_factory=dict)
    # The pattern as retraced with real shapes, at each node where that form failed to match.
    exact: dict[fx.Node, Rule] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(anchor.size for anchor in self.anchors)

    def ops(self) -> Iterator[PatternNode]:
        waiting = self.anchors[::-1]
        while waiting:
            want = waiting.pop()
            waiting += want.below[::-1]
            if want.form == "op":
                yield want

    def why_not(self, anchor: fx.Node, nodes: Sequence[fx.Node]) -> MatchRefusal | None:
        """Explain why a place with no differences is still not a match, if the reason is known."""
        return self.refusals.get(anchor)

    def read(self) -> Graph:
        """Build a graph of the pattern, for drawing. Its nodes keep their PatternNodes' names."""
        graph = fx.Graph()
        made: dict[PatternNode, fx.Node] = {}

        def draw(want: Any) -> Any:
            if not isinstance(want, PatternNode):
                return want
            if want.form != "op" and want.args:
                return draw(want.args[0]) if want.form == "again" else [draw(want.args[0])]
            if want not in made:
                args, kwargs = fx.node.map_aggregate((want.args, want.kwargs), draw)
                op, target = want.op or "placeholder", (*want.targets, want.name)[0]
                op = op if isinstance(target, str) else "call_function"
                made[want] = graph.create_node(op, target, args, kwargs)
                made[want].name = want.name
            return made[want]

        graph.output(tuple(map(draw, self.anchors)))
        return read_fx(graph, Request())


def pattern_nodes_in(value: Any) -> Iterator[PatternNode]:
    if isinstance(value, PatternNode):
        yield value
    elif isinstance(value, list | tuple):
        yield from itertools.chain.from_iterable(map(pattern_nodes_in, value))


def attribute_of(node: fx.Node) -> Any:
    return fetch(node.graph.owning_module, str(node.target))


def op_text(op: str, target: Any) -> str:
    if op == "call_method":
        return f"Tensor.{target}"
    return (
        f"the module {target}"
        if op == "call_module" and isinstance(target, str)
        else target_text(target)
    )


def family(target: Any) -> str:
    """Return the name that an op shares with its overloads and its in-place and `_copy` forms."""
    return short_name(target).removesuffix("_copy").strip("_")


def is_assert(node: fx.Node) -> bool:
    return "assert" in family(node.target)


def name_of(function: Any) -> str:
    inner = getattr(function, "func", function)
    return str(getattr(inner, "__name__", type(inner).__name__))


_PYTHON, _PACKET, _ATEN, _EDGE = "torch", "packet", "ATen", "Edge"
_NAMES = {
    _PYTHON: "torch's Python functions",
    _PACKET: "ATen operators with no overload",
    _ATEN: "ATen operators",
    _EDGE: "Edge operators",
}
# Advice for each level of the graph.
_ADVICE = {
    _PYTHON: "Write the pattern with the calls that the model makes, or export the model.",
    _PACKET: "Write the pattern with the same operators, or export the model.",
    _ATEN: "Export the pattern with torch.export.export, or write it with those overloads.",
    _EDGE: "Write the pattern with exir_ops.edge, or take it through to_edge too.",
}
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def _level(op: str, target: Any) -> str | None:
    """Return an op's level, or None for ops in graphs of every level, such as `getitem`."""
    if not op.startswith("call_") or target is operator.getitem or is_higher_order(target):
        return None
    if isinstance(target, OpOverload | OpOverloadPacket):
        level = _ATEN if isinstance(target, OpOverload) else _PACKET
        return level if str(target).startswith(("aten.", "prims.")) else None
    if schema_of(target):
        return _EDGE
    return None if target == GUARDS else _PYTHON


def check_levels(rules: Sequence[Rule], kinds: Iterable[fx.Node]) -> list[str]:
    """Raise if no op of the patterns is at the graph's level, and warn if only some are.

    A level is a set of ops, such as ATen or Edge. `kinds` has one node for each target in the
    graph.
    """
    found: dict[str, list[fx.Node]] = {}
    for node in kinds:
        # Graphs of every level use Python's operators for arithmetic on sizes.
        level = _level(node.op, node.target)
        if level and not (level == _PYTHON and isinstance(node.meta.get("val"), _NUMBERS)):
            found.setdefault(level, []).append(node)
    wants = [
        (want, levels)
        for rule in rules
        for want in rule.ops()
        if (levels := [level for t in want.targets if (level := _level(want.op, t))])
    ]
    off_level = [(want, levels[0]) for want, levels in wants if found.keys().isdisjoint(levels)]
    if not found or not off_level or (len(rules) > 1 and len(off_level) < len(wants)):
        return []
    theirs = max(found, key=lambda level: len(found[level]))
    names = {family(node.target): node for node in found[theirs]}
    want, mine = min(off_level, key=lambda pair: family(pair[0].targets[0]) not in names)
    example = names.get(family(want.targets[0]), found[theirs][0])
    text = (
        f"is at another level than the graph. It calls {_NAMES[mine]}, such as {want.op_text()}, "
        f"and the graph calls {_NAMES[theirs]}, such as {op_text(example.op, example.target)}. "
        f"{_ADVICE[theirs]}"
    )
    if len(off_level) == len(wants):
        raise FxvizError(f"The pattern {text}")
    return [public(f"Part of the pattern {text}")]


def missing_ops(rules: Sequence[Rule], kinds: Sequence[fx.Node]) -> list[str]:
    """Warn if a single pattern has ops that export or decomposition removed from the graph."""
    if len(rules) > 1:
        return []
    absent = [want for want in rules[0].ops() if not any(map(want.accepts, kinds))]
    warnings = []
    if any(want.op == "get_attr" for want in absent):
        warnings.append(
            "The pattern reads a weight as an attribute, and the graph has no such attribute. "
            "An ExportedProgram takes its weights as inputs, so make them the pattern's inputs too."
        )
    # Export keeps these whole, and both `run_decompositions` and Inductor break them up.
    whole = [want.op_text() for want in absent if is_composite(want.targets[0])]
    if whole and not any(is_composite(node.target) for node in kinds):
        warnings.append(
            f"The graph has no {' or '.join(dict.fromkeys(whole))}, and looks decomposed. Put the "
            "pattern through the same decompositions, as with run_decompositions()."
        )
    return public(warnings)
