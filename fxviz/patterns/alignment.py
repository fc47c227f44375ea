"""Lays a pattern over one place in a graph, with as few edits as it can.

An edit is another literal, two operands swapped, another op, an op that only the graph has, or
one that only the pattern has. The search is depth first, and gives up once it is over its budget.
Whether an input is the same node at each of its uses is left to `differences`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch.fx import Node

from ..fx.targets import argument_names, schema_of, short_name
from .pattern_tree import Rule, Want, attribute_of


class Swap(NamedTuple):
    """Two places among a call's arguments or, with `within`, in the list that is that argument."""

    first: int
    second: int
    within: int | None = None

    def pick(self, values: Sequence[Any]) -> tuple[Any, Any]:
        items = values if self.within is None else values[self.within]
        return items[self.first], items[self.second]

    def apply(self, values: Sequence[Any]) -> list[Any]:
        items = result = list(values)
        if self.within is not None:
            items = result[self.within] = list(values[self.within])
        items[self.second], items[self.first] = self.pick(values)
        return result


Move = Literal["other", "extra", "missing", "unlike"] | Swap
# The cost, and what was done at each Want that does not simply fit its node.
Plan = tuple[int, tuple[tuple[Want, Node, Move], ...]]

# Stands for an argument that one side does not pass.
ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "nothing"})()
_FITS: Plan = (0, ())
_ONE: Plan = (1, ())
_CALLS = ("call_function", "call_method", "call_module")
# Casts and views that read a second tensor only for its type or shape.
_LIKE_ANOTHER = ("to", "type_as", "view_as", "reshape_as", "expand_as", "view", "reshape")
_SEQUENCES = (list, tuple)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def names_of(node: Node) -> list[str]:
    """The name of each of a node's positional arguments, and then its keywords."""
    callee: Any = type(attribute_of(node)) if node.op == "call_module" else node.target
    return _names(node.op, callee, len(node.args), tuple(node.kwargs))


@functools.lru_cache(maxsize=512)
def _names(op: str, callee: Any, count: int, keywords: tuple[str, ...]) -> list[str]:
    return [*argument_names(op, callee, count, keywords), *keywords]


@functools.lru_cache(maxsize=512)
def _defaults(target: Any) -> dict[str, Any]:
    schema = schema_of(target)
    return {a.name: a.default_value for a in schema.arguments} if schema else {}


def paired(
    rule: Rule, want: Want, node: Node
) -> tuple[Sequence[Any], Sequence[Any], list[str] | None]:
    """The arguments of both sides in one order, with their names unless they are the node's own.

    Each matcher fills in some defaults and not others, and this does as it does.
    """
    args, kwargs = node.args, node.kwargs
    if want.variadic:
        return (), (), None
    if len(args) == len(want.args):
        if not kwargs and not want.kwargs:
            return want.args, args, None
        if list(kwargs) == list(want.kwargs):
            return (*want.args, *want.kwargs.values()), (*args, *kwargs.values()), None
    callee: Any = type(attribute_of(node)) if node.op == "call_module" else node.target
    own = _names(node.op, callee, len(want.args), tuple(want.kwargs))
    wanted = dict(zip(own, (*want.args, *want.kwargs.values()), strict=True))
    given = dict(zip(names_of(node), (*args, *kwargs.values()), strict=True))
    defaults = _defaults(node.target)
    if not rule.strict:
        given = {k: v for k, v in given.items() if k in wanted or k not in kwargs}
        defaults = defaults if len(args) == len(want.args) else {}
    names = list(wanted | given)
    mine, theirs = (
        [side.get(n, defaults.get(n, ABSENT)) for n in names] for side in (wanted, given)
    )
    return mine, theirs, names


def same_literal(rule: Rule, wanted: Any, value: Any) -> bool:
    if wanted is ABSENT or value is ABSENT:
        return False
    if rule.ignore_literals:
        return True
    if isinstance(value, Node) or (rule.strict and type(value) is not type(wanted)):
        return False
    if isinstance(value, _SYMBOLIC):  # Comparing one would add a guard to the user's graph.
        return str(value) == str(wanted)
    return (value == wanted) is True


def passed_through(node: Node) -> Node | None:
    """The one tensor that a node such as a cast or a view works on."""
    args = node.args
    if node.op not in _CALLS or not args or not isinstance(args[0], Node):
        return None
    for other in args[1:]:
        if isinstance(other, Node) and short_name(node.target) not in _LIKE_ANOTHER:
            return None
    return args[0]


def operands(want: Want, node: Node) -> list[tuple[Any, Any]]:
    """Pairs the ops that a Want reads with those that a node of another op reads."""
    inputs = node.all_input_nodes
    # Ops that differ seldom agree on places, as `linear` and `addmm` show.
    pairs = []
    for inner in want.below:
        value = next(filter(inner.takes, inputs), inputs[0] if inputs else ABSENT)
        inputs = [each for each in inputs if each is not value]
        pairs.append((inner, value))
    return pairs


class Aligner:
    """With `mends` false, an op that differs ends its branch, so that any budget is affordable."""

    def __init__(self, rule: Rule, mends: bool = True) -> None:
        self.rule, self.mends = rule, mends
        # The largest budget that was too small. Edits above often lead to the same pair again.
        self._failed: dict[tuple[Want, Node], int] = {}
        self._through = functools.cache(passed_through)

    def anchor(self, want: Want, node: Node, budget: int) -> Plan | None:
        """As `plan`, for a node that must itself stand for the Want."""
        if want.takes(node):
            return self.plan(want, node, budget)
        return self._other(want, node, budget) if node.op in _CALLS else None

    def plan(self, want: Want, node: Node, budget: int) -> Plan | None:
        """The cheapest way to lay an op over a node, if one is within the budget."""
        if not want.takes(node):
            if not budget or self._failed.get((want, node), 0) >= budget:
                return None
            if (mended := self._mended(want, node, budget, differs=True)) is None:
                self._failed[want, node] = budget
            return mended
        wanted, given, _ = paired(self.rule, want, node)
        best = self._all(wanted, given, budget)
        if best is _FITS or not budget:
            return best
        # A swap wins a tie, since it leaves every op as the pattern has it.
        budget = best[0] if best else budget
        for swap in swaps(wanted, given):
            rest = self._all(wanted, swap.apply(given), budget - 1) if budget else None
            if rest:
                best, budget = (rest[0] + 1, ((want, node, swap), *rest[1])), rest[0]
        budget = best[0] - 1 if best else budget
        return (budget and self._mended(want, node, budget, differs=False)) or best

    def _mended(self, want: Want, node: Node, budget: int, differs: bool) -> Plan | None:
        """Of moves that cost the same, the first here is taken."""
        best: Plan | None = None
        if self.mends:
            inner = self._through(node)
            if inner is not None and (rest := self.plan(want, inner, budget - 1)):
                best, budget = (rest[0] + 1, ((want, node, "extra"), *rest[1])), rest[0]
            if (
                budget
                and differs
                and node.op in _CALLS
                and (other := self._other(want, node, budget))
            ):
                best, budget = other, other[0] - 1
            only = want.below[0] if len(want.below) == 1 and want.below[0].form == "op" else None
            if budget and only and (rest := self.plan(only, node, budget - 1)):
                best, budget = (rest[0] + 1, ((want, node, "missing"), *rest[1])), rest[0]
        if differs and want.size <= budget:
            return want.size, ((want, node, "unlike"),)
        return best

    def _other(self, want: Want, node: Node, budget: int) -> Plan | None:
        plan: Plan = (1, ((want, node, "other"),))
        for wanted, value in operands(want, node) if want.below else ():
            rest = self._all((wanted,), (value,), budget - plan[0])
            if rest is None:
                return None
            plan = (plan[0] + rest[0], plan[1] + rest[1])
        return plan

    def _all(self, wanted: Sequence[Any], given: Sequence[Any], budget: int) -> Plan | None:
        """All the literals of one call that differ are one edit."""
        cost, literal = 0, False
        moves: tuple[tuple[Want, Node, Move], ...] = ()
        for want, value in zip(wanted, given, strict=True):
            found: Plan | None
            if type(want) is Want:
                if not want.size:
                    found = _ONE if value is ABSENT else _FITS
                elif want.form == "each":
                    items = value if isinstance(value, _SEQUENCES) else [ABSENT]
                    found = self._all(want.args * len(items), items, budget - cost)
                elif isinstance(value, Node):
                    found = self.plan(want, value, budget - cost)
                else:
                    found = _FITS if self.rule.ignore_literals else (want.size, ())
            elif isinstance(want, _SEQUENCES) and isinstance(value, _SEQUENCES):
                found = self._all(want, value, budget - cost) if len(want) == len(value) else _ONE
            else:
                found = _FITS if same_literal(self.rule, want, value) else _ONE
            if found is _FITS or (found is _ONE and literal):
                continue
            if found is None or cost + found[0] > budget:
                return None
            cost, moves, literal = cost + found[0], moves + found[1], literal or found is _ONE
        return (cost, moves) if cost else _FITS


def swaps(wanted: Sequence[Any], given: Sequence[Any], within: int | None = None) -> list[Swap]:
    """The pairs of places whose arguments might be the wrong way round."""
    places, found = [], []
    for place, (want, value) in enumerate(zip(wanted, given, strict=True)):
        if type(want) is Want or isinstance(value, Node):
            places += [] if value is ABSENT else [place]
        elif within is None and isinstance(want, _SEQUENCES) and isinstance(value, _SEQUENCES):
            found += swaps(want, value, place) if len(want) == len(value) else []
    return found + [Swap(*pair, within) for pair in itertools.combinations(places[:4], 2)]
