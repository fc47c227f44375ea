"""A pattern of either matcher, restated as a tree that can be compared and drawn."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from torch import fx

from ...schema.graph import Graph
from ...schema.patterns import Cause
from ...schema.request import Request
from ..fx.compat import OpOverloadPacket
from ..fx.roles import fetch
from ..fx.sources import read_fx
from ..fx.targets import short_name, target_text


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


class Refusal(NamedTuple):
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
    refusals: dict[fx.Node, Refusal] = field(default_factory=dict)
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

    def why_not(self, anchor: fx.Node, nodes: Sequence[fx.Node]) -> Refusal | None:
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
