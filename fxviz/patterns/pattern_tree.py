"""Restates a pattern as a tree that can be compared and drawn, and finds its set of ops."""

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
from ..model.request import Request
from .compat import is_composite
from .report import Cause


@dataclass(eq=False, slots=True)
class Want:
    """One node of a pattern. Its `args` and `kwargs` hold Wants, literals and lists of those.

    An `input` takes anything, but the same thing each time. `again` is a later use of the op
    `args[0]`, which keeps the pattern a tree. `each` is a list whose items all match `args[0]`.
    """

    form: Literal["op", "input", "again", "each"]
    name: str
    op: str = ""
    targets: Sequence[Any] = ()
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    # Whether it takes any arguments at all.
    variadic: bool = False
    # How many users its node must have. "inside" allows any that are part of the match.
    users: int | Literal["inside", "any"] = "any"
    # For a `get_attr`: the type of what it fetches.
    holds: type | None = None
    # The ops among its arguments, and how many ops it and they come to.
    below: list[Want] = field(init=False)
    size: int = field(init=False)
    ids: frozenset[int] = field(init=False)

    def __post_init__(self) -> None:
        inner = () if self.form == "again" else wants_in((self.args, tuple(self.kwargs.values())))
        self.below = [want for want in inner if want.size]
        self.size = (self.form == "op") + sum(want.size for want in self.below)
        # An operator's hash is computed in Python, which is slow.
        self.ids = frozenset(map(id, self.targets)) if self.op == "call_function" else frozenset()

    def takes(self, node: fx.Node) -> bool:
        """Whether a node calls the right thing."""
        if self.ids:
            return id(node.target) in self.ids
        if node.op != self.op:
            return False
        if self.op == "get_attr":
            return type(attribute_of(node)) is self.holds
        if self.op == "call_module" and not isinstance(self.targets[0], str):
            return type(attribute_of(node)) in self.targets
        return node.target in self.targets

    def spelled(self) -> str:
        """What it calls, such as `aten.add.Tensor or aten.sub.Tensor`."""
        if self.op == "get_attr":
            return f"an attribute of type {getattr(self.holds, '__name__', None)}"
        packets = [target for target in self.targets if isinstance(target, OpOverloadPacket)]
        rest = [t for t in self.targets if getattr(t, "overloadpacket", t) not in packets]
        return " or ".join(spelled(self.op, target) for target in (*packets, *rest))


class MatchRefusal(NamedTuple):
    """Why a matcher turned down a place whose nodes all fit."""

    cause: Cause
    node: fx.Node
    text: str


@dataclass
class Rule:
    """A pattern, how strictly its matcher reads it, and what that matcher said of one graph."""

    name: str
    # The ops that it ends in. The matcher starts from the first.
    anchors: list[Want]
    # `replace_pattern` minds a literal's type and every keyword, and maps nodes one to one.
    strict: bool
    ignore_literals: bool = False
    # The nodes of each match. The first is its anchor.
    matches: list[list[fx.Node]] = field(default_factory=list)
    # By the node of the first anchor.
    refusals: dict[fx.Node, MatchRefusal] = field(default_factory=dict)
    # Where the matcher went on to try a more exact form of the pattern, and that failed.
    exact: dict[fx.Node, Rule] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(anchor.size for anchor in self.anchors)

    def ops(self) -> Iterator[Want]:
        waiting = self.anchors[::-1]
        while waiting:
            want = waiting.pop()
            waiting += want.below[::-1]
            if want.form == "op":
                yield want

    def why_not(self, anchor: fx.Node, nodes: Sequence[fx.Node]) -> MatchRefusal | None:
        """The reason for a place that is no match, though no difference was found in it."""
        return self.refusals.get(anchor)

    def read(self) -> Graph:
        """The pattern as a graph to draw. Each node has the name of its Want."""
        graph = fx.Graph()
        made: dict[Want, fx.Node] = {}

        def draw(want: Any) -> Any:
            if not isinstance(want, Want):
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


def wants_in(value: Any) -> Iterator[Want]:
    if isinstance(value, Want):
        yield value
    elif isinstance(value, list | tuple):
        yield from itertools.chain.from_iterable(map(wants_in, value))


def attribute_of(node: fx.Node) -> Any:
    return fetch(node.graph.owning_module, str(node.target))


def spelled(op: str, target: Any) -> str:
    if op == "call_method":
        return f"Tensor.{target}"
    return (
        f"the module {target}"
        if op == "call_module" and isinstance(target, str)
        else target_text(target)
    )


def family(target: Any) -> str:
    """The name that an op shares with its other overloads, and its in-place and copying forms."""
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
# By the graph's level.
_WAYS_OUT = {
    _PYTHON: "Write the pattern with the calls that the model makes, or export the model.",
    _PACKET: "Write the pattern with the same operators, or export the model.",
    _ATEN: "Export the pattern with torch.export.export, or write it with those overloads.",
    _EDGE: "Write the pattern with exir_ops.edge, or take it through to_edge too.",
}
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def _level(op: str, target: Any) -> str | None:
    """None for what graphs of every level hold, such as `getitem` and custom operators."""
    if not op.startswith("call_") or target is operator.getitem or is_higher_order(target):
        return None
    if isinstance(target, OpOverload | OpOverloadPacket):
        level = _ATEN if isinstance(target, OpOverload) else _PACKET
        return level if str(target).startswith(("aten.", "prims.")) else None
    if schema_of(target):
        return _EDGE
    return None if target == GUARDS else _PYTHON


def check_levels(rules: Sequence[Rule], kinds: Iterable[fx.Node]) -> list[str]:
    """Raises if no op of the patterns is at the graph's level, and warns if some are not.

    `kinds` has a node for each thing that the graph calls.
    """
    found: dict[str, list[fx.Node]] = {}
    for node in kinds:
        # Arithmetic on sizes is Python's at every level.
        level = _level(node.op, node.target)
        if level and not (level == _PYTHON and isinstance(node.meta.get("val"), _NUMBERS)):
            found.setdefault(level, []).append(node)
    wants = [
        (want, levels)
        for rule in rules
        for want in rule.ops()
        if (levels := [level for t in want.targets if (level := _level(want.op, t))])
    ]
    strays = [(want, levels[0]) for want, levels in wants if found.keys().isdisjoint(levels)]
    if not found or not strays or (len(rules) > 1 and len(strays) < len(wants)):
        return []
    theirs = max(found, key=lambda level: len(found[level]))
    names = {family(node.target): node for node in found[theirs]}
    want, mine = min(strays, key=lambda stray: family(stray[0].targets[0]) not in names)
    example = names.get(family(want.targets[0]), found[theirs][0])
    text = (
        f"is at another level than the graph. It calls {_NAMES[mine]}, such as {want.spelled()}, "
        f"and the graph calls {_NAMES[theirs]}, such as {spelled(example.op, example.target)}. "
        f"{_WAYS_OUT[theirs]}"
    )
    if len(strays) == len(wants):
        raise FxvizError(f"The pattern {text}")
    return [f"Part of the pattern {text}"]


def missing_ops(rules: Sequence[Rule], kinds: Sequence[fx.Node]) -> list[str]:
    """Warns of a lone pattern's ops that the graph cannot have, as it was made in another way."""
    if len(rules) > 1:
        return []
    absent = [want for want in rules[0].ops() if not any(map(want.takes, kinds))]
    warnings = []
    if any(want.op == "get_attr" for want in absent):
        warnings.append(
            "The pattern reads a weight as an attribute, and the graph has no such attribute. "
            "An ExportedProgram takes its weights as inputs, so make them the pattern's inputs too."
        )
    # Export keeps these whole, and both `run_decompositions` and Inductor break them up.
    whole = [want.spelled() for want in absent if is_composite(want.targets[0])]
    if whole and not any(is_composite(node.target) for node in kinds):
        warnings.append(
            f"The graph has no {' or '.join(dict.fromkeys(whole))}, and looks decomposed. Put the "
            "pattern through the same decompositions, as with run_decompositions()."
        )
    return warnings
