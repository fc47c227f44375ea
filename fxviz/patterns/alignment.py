"""Finds the fewest edits that make a pattern fit one place in a graph.

An edit is a different literal, two swapped operands, a different op, an op that only the graph has,
or one that only the pattern has. The search is depth first, and stops at a budget of edits.
`differences` checks later that each input is the same node at all its uses.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch.fx import Node

from ..fx.targets import argument_names, schema_of, short_name
from .compat import inductor_reads_every_keyword
from .pattern_tree import PatternNode, Rule, attribute_of


class Swap(NamedTuple):
    """Two positions in a call's arguments, or in the list that is argument number `within`."""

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
# The number of edits, and the edit at each pattern node that does not fit its graph node.
Plan = tuple[int, tuple[tuple[PatternNode, Node, Move], ...]]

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
    """List the names of a node's positional arguments, and then its keywords."""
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
    rule: Rule, want: PatternNode, node: Node
) -> tuple[Sequence[Any], Sequence[Any], list[str] | None]:
    """Line up the pattern's and the node's arguments, filling in the defaults that the matcher
    does.

    Return both lists and the arguments' names. The names are None if the node's own order is kept.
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
        if not inductor_reads_every_keyword():
            given = {k: v for k, v in given.items() if k in wanted or k not in kwargs}
        if len(args) != len(want.args):
            defaults = {k: v for k, v in defaults.items() if k in kwargs and k not in wanted}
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
    """Return the only tensor input of a node such as a cast or a view, or None."""
    args = node.args
    if node.op not in _CALLS or not args or not isinstance(args[0], Node):
        return None
    for other in args[1:]:
        if isinstance(other, Node) and short_name(node.target) not in _LIKE_ANOTHER:
            return None
    return args[0]


def operands(want: PatternNode, node: Node) -> list[tuple[Any, Any]]:
    """Pair a pattern node's input ops with the inputs of a graph node that calls a different op."""
    inputs = node.all_input_nodes
    # Pair by op and not by position, which differs between ops such as `linear` and `addmm`.
    pairs = []
    for inner in want.below:
        value = next(filter(inner.accepts, inputs), inputs[0] if inputs else ABSENT)
        inputs = [each for each in inputs if each is not value]
        pairs.append((inner, value))
    return pairs


class Aligner:
    """Searches for the cheapest edits for one pattern.

    Without `allows_op_edits`, an op that differs ends its branch, which keeps a large budget fast.
    """

    def __init__(self, rule: Rule, allows_op_edits: bool = True) -> None:
        self.rule, self.allows_op_edits = rule, allows_op_edits
        # The largest budget that failed for each pair, since different edits often reach the same
        # pair.
        self._failed: dict[tuple[PatternNode, Node], int] = {}
        self._through = functools.cache(passed_through)

    def anchor(self, want: PatternNode, node: Node, budget: int) -> Plan | None:
        """Like `plan`, but the graph node must itself correspond to the pattern node."""
        if want.accepts(node):
            return self.plan(want, node, budget)
        return self._other(want, node, budget) if node.op in _CALLS else None

    def plan(self, want: PatternNode, node: Node, budget: int) -> Plan | None:
        """Find the fewest edits that fit a pattern node to a node, or None if over budget."""
        if not want.accepts(node):
            if not budget or self._failed.get((want, node), 0) >= budget:
                return None
            if (edited := self._edit_op(want, node, budget, differs=True)) is None:
                self._failed[want, node] = budget
            return edited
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
        return (budget and self._edit_op(want, node, budget, differs=False)) or best

    def _edit_op(self, want: PatternNode, node: Node, budget: int, differs: bool) -> Plan | None:
        """Try an extra op, a different op and a missing op. The first of these wins a tie."""
        best: Plan | None = None
        if self.allows_op_edits:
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

    def _other(self, want: PatternNode, node: Node, budget: int) -> Plan | None:
        plan: Plan = (1, ((want, node, "other"),))
        for wanted, value in operands(want, node) if want.below else ():
            rest = self._all((wanted,), (value,), budget - plan[0])
            if rest is None:
                return None
            plan = (plan[0] + rest[0], plan[1] + rest[1])
        return plan

    def _all(self, wanted: Sequence[Any], given: Sequence[Any], budget: int) -> Plan | None:
        """Fit all the arguments of one call. Its differing literals together count as one edit."""
        cost, literal = 0, False
        moves: tuple[tuple[PatternNode, Node, Move], ...] = ()
        for want, value in zip(wanted, given, strict=True):
            found: Plan | None
            if type(want) is PatternNode:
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
    """List the pairs of argument positions that might be swapped."""
    places, found = [], []
    for place, (want, value) in enumerate(zip(wanted, given, strict=True)):
        if type(want) is PatternNode or isinstance(value, Node):
            places += [] if value is ABSENT else [place]
        elif within is None and isinstance(want, _SEQUENCES) and isinstance(value, _SEQUENCES):
            found += swaps(want, value, place) if len(want) == len(value) else []
    return found + [Swap(*pair, within) for pair in itertools.combinations(places[:4], 2)]
