"""Follows a plan from `alignment`, and lists what differs in the order that a matcher meets it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from ..fx.targets import schema_of
from ..fx.text import bounded_text
from ..model.errors import shortened
from .alignment import (
    ABSENT,
    Move,
    Plan,
    names_of,
    operands,
    paired,
    passed_through,
    same_literal,
)
from .pattern_tree import Rule, Want, attribute_of, family, is_assert, spelled, wants_in
from .report import Cause


class PatternDifference(NamedTuple):
    cause: Cause
    node: Node
    want: Want
    # Most differences are never shown, so their sentences are not made.
    say: Callable[[], str]


class PatternComparison:
    """One place in the graph, set against the pattern."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.moves: dict[tuple[Want, Node], Move] = {}
        self.differences: list[PatternDifference] = []
        # What each Want stands for, and the op that first read it.
        self.bound: dict[Want, tuple[Any, Want | None, Node | None]] = {}
        # The nodes that call what the pattern calls, or another overload of it.
        self.agreeing: dict[Node, Want] = {}
        # The nodes that are in the pattern's way, or in an op's place.
        self.strangers: set[Node] = set()
        # How many of the pattern's ops were never reached.
        self.unreached = 0
        # Whether an input or a shared op stood for two things.
        self.torn = False

    def copy(self) -> PatternComparison:
        twin = PatternComparison(self.rule)
        vars(twin).update(vars(self))
        for name in ("moves", "differences", "bound", "agreeing", "strangers"):
            setattr(twin, name, getattr(self, name).copy())
        return twin

    @property
    def distance(self) -> int:
        return len(self.differences) + self.unreached

    def follow(self, want: Want, node: Node, plan: Plan) -> PatternComparison:
        self.moves.update(((w, n), move) for w, n, move in plan[1])
        self._op(want, node, None, None)
        return self

    def add(self, cause: Cause, node: Node, want: Want, say: Callable[[], str]) -> None:
        self.differences.append(PatternDifference(cause, node, want, say))

    def _op(self, want: Want, node: Node, above: Want | None, user: Node | None) -> None:
        move = self.moves.get((want, node))
        if move == "extra":
            assert above and user
            self._extra(node, above, user)
            self._op(want, node.args[0], above, user)  # type: ignore[arg-type]
            return
        if move == "missing":
            self.add(
                "op",
                node,
                want,
                lambda: (
                    f"`{user}` reads `{node}` directly, and the pattern has "
                    f"{want.spelled()} in between."
                ),
            )
            self.bound[want] = (node, above, user)
            self._op(want.below[0], node, above, user)
            return
        if move in ("other", "unlike"):
            self.add(
                "op",
                node,
                want,
                lambda: f"`{node}` is {described(node)}, and the pattern has {want.spelled()}.",
            )
            self.bound[want] = (node, above, user)
            if move == "unlike":
                self.unreached += want.size - 1
                return
            if want.targets and family(node.target) == family(want.targets[0]):
                self.agreeing[node] = want
            self.strangers.add(node)
            for inner, value in operands(want, node):
                self._value(inner, value, want, node)
            return
        self._bind(want, node, above, user)
        self.agreeing[node] = want
        self._arguments(want, node, move)

    def _extra(self, node: Node, above: Want, user: Node) -> None:
        if node not in self.strangers:
            self.strangers.add(node)
            self.add(
                "op",
                node,
                above,
                lambda: (
                    f"`{node}` ({described(node)}) stands between `{node.args[0]}` and `{user}`, "
                    "and the pattern has nothing there."
                ),
            )

    def _arguments(self, want: Want, node: Node, swap: Any) -> None:
        wanted, given, names = paired(self.rule, want, node)
        if swap:
            first, second = swap.pick(given)
            self.add(
                "operand_order",
                node,
                want,
                lambda: (
                    f"`{node}` takes {_shown(first)} and then {_shown(second)}, and the pattern "
                    "has them the other way round."
                ),
            )
            given = swap.apply(given)
        for place, (inner, value) in enumerate(zip(wanted, given, strict=True)):
            if not self._value(inner, value, want, node):
                self._literal(want, node, (names or names_of(node))[place], inner, value)
        if names and not any(each.node is node for each in self.differences):
            self._spelling(want, node)

    def _literal(self, want: Want, node: Node, name: str, wanted: Any, value: Any) -> None:
        def say() -> str:
            if value is ABSENT:
                return f"`{node}` does not pass {name}, and the pattern has {_shown(wanted)}."
            has = "does not pass it" if wanted is ABSENT else f"has {_shown(wanted)}"
            return f"`{node}` has {name}={_shown(value)}, and the pattern {has}."

        self.add("argument", node, want, say)

    def _spelling(self, want: Want, node: Node) -> None:
        """Equal arguments may still be passed in ways that a matcher takes for different."""
        keywords = [name for name in node.kwargs if self.rule.strict or name in want.kwargs]
        if self.rule.strict and schema_of(node.target):
            return
        if len(node.args) != len(want.args) or (
            len(keywords) == len(want.kwargs) and keywords != list(want.kwargs)
        ):
            self.add(
                "argument",
                node,
                want,
                lambda: (
                    f"`{node}` passes {_passed(node.args, keywords)}, and the pattern passes "
                    f"{_passed(want.args, list(want.kwargs))}."
                ),
            )

    def _value(self, wanted: Any, value: Any, above: Want, user: Node) -> bool:
        """Goes into one argument. False if it is another literal, or a list of another length."""
        if type(wanted) is not Want:
            if not (isinstance(wanted, list | tuple) and isinstance(value, list | tuple)):
                return same_literal(self.rule, wanted, value)
            if len(wanted) != len(value):
                self.unreached += sum(inner.size for inner in wants_in(wanted))
                return False
            pairs = zip(wanted, value, strict=True)
            return False not in [self._value(inner, item, above, user) for inner, item in pairs]
        if value is ABSENT:
            self.unreached += wanted.size
            return False
        if wanted.form == "each":
            if not isinstance(value, list | tuple):
                return False
            bound, fits = self.bound, True
            for item in value:  # Each item has inputs of its own.
                self.bound = dict(bound)
                fits &= self._value(wanted.args[0], item, above, user)
            return fits
        if wanted.form != "op":
            self._bind(wanted.args[0] if wanted.args else wanted, value, above, user)
        elif isinstance(value, Node):
            self._op(wanted, value, above, user)
        elif not self.rule.ignore_literals:
            self.unreached += wanted.size - 1
            return False
        return True

    def _bind(self, want: Want, value: Any, above: Want | None, user: Node | None) -> None:
        is_node = isinstance(value, Node)
        if not is_node and self.rule.ignore_literals:
            return
        if want not in self.bound:
            if is_node and self.rule.strict and above and user:
                self._check_distinct(want, value, above, user)
            self.bound[want] = (value, above, user)
            return
        earlier, first_above, first_user = self.bound[want]
        if earlier is value or not (above and user):
            return
        if not is_node and same_literal(self.rule, earlier, value):
            return
        self.torn = True
        if is_node and passed_through(value) is earlier:
            self._extra(value, above, user)
        elif (
            isinstance(earlier, Node)
            and first_above
            and first_user
            and passed_through(earlier) is value
        ):
            self._extra(earlier, first_above, first_user)
            self.bound[want] = (value, above, user)
        else:
            self.add(
                "argument",
                user,
                above,
                lambda: (
                    f"`{user}` reads {_shown(value)} and `{first_user}` reads {_shown(earlier)}, "
                    f"where the pattern has the same {want.name} for both."
                ),
            )

    def _check_distinct(self, want: Want, node: Node, above: Want, user: Node) -> None:
        for other, (value, _, _) in self.bound.items():
            if value is node and (other, node) not in self.moves:
                self.torn = True
                names = f"{other.name} and {want.name}"
                self.add(
                    "argument",
                    user,
                    above,
                    lambda names=names: (  # type: ignore[misc]
                        f"`{user}` reads `{node}`, which would be both {names} of the pattern. "
                        "The matcher wants a different node for each."
                    ),
                )
                return

    def check_users(self) -> None:
        """Adds a difference for each node that has other users than the pattern allows."""
        for node, want in () if self.unreached else self.agreeing.items():
            if want.users == "any" or want.users == len(node.users):
                continue
            outside = [u for u in node.users if u not in self.agreeing and u not in self.strangers]
            if outside and (want.users == "inside" or len(node.users) > want.users):
                self._leak(node, want, outside)
            elif want.users != "inside" and not self.differences:
                self._count(node, want, len(node.users) > want.users)

    def _leak(self, node: Node, want: Want, outside: list[Node]) -> None:
        def say() -> str:
            if outside[0].op == "output":
                return f"`{node}` is also a result of the graph, outside the pattern."
            if all(map(is_assert, outside)):
                return (
                    f"`{node}` also feeds the assert `{outside[0]}`, outside the pattern. "
                    "Erase such asserts before matching."
                )
            others = f" and {len(outside) - 1} more" if len(outside) > 1 else ""
            return f"`{node}` also feeds `{outside[0]}`{others}, outside the pattern."

        self.add("extra_user", node, want, say)

    def _count(self, node: Node, want: Want, too_many: bool) -> None:
        users = f"{len(node.users)} user{'s' * (len(node.users) != 1)}"
        text = f"`{node}` has {users}, and the pattern has _users={want.users}."
        self.add("extra_user" if too_many else "check", node, want, lambda: text)


def described(node: Node) -> str:
    if node.op == "placeholder":
        return "an input"
    if node.op == "get_attr":
        return f"an attribute of type {type(attribute_of(node)).__name__}"
    if node.op == "call_module":
        return f"the module {node.target} ({type(attribute_of(node)).__name__})"
    return spelled(node.op, node.target)


def _shown(value: Any) -> str:
    if isinstance(value, Node):
        return f"`{value}`"
    if isinstance(value, Want):
        return value.spelled() if value.form == "op" else value.name
    if isinstance(value, list | tuple):
        return shortened(f"[{', '.join(map(_shown, value))}]", 120)
    return repr(value) if isinstance(value, str | int | float) else bounded_text(value)


def _passed(args: Sequence[Any], keywords: list[str]) -> str:
    count = f"{len(args)} argument{'s' * (len(args) != 1)} by position"
    return f"{count} and {', '.join(keywords)} by keyword" if keywords else count
