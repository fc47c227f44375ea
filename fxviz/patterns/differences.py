"""Turns a plan from `alignment` into sentences, in the order that a matcher checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from ..fx.targets import schema_of
from ..fx.text import bounded_text
from ..model.arguments import public_literal
from ..model.errors import shortened
from ..model.privacy import edited, joined, private, public
from ..report import counted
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
from .pattern_tree import (
    PatternNode,
    Rule,
    attribute_of,
    family,
    is_assert,
    op_text,
    pattern_nodes_in,
)
from .report import Cause


class PatternDifference(NamedTuple):
    cause: Cause
    node: Node
    want: PatternNode
    # Builds the sentence on demand, since most differences are never shown.
    describe: Callable[[], str]


class PatternComparison:
    """Collects the differences between the pattern and one place in the graph."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.moves: dict[tuple[PatternNode, Node], Move] = {}
        self.differences: list[PatternDifference] = []
        # Maps a pattern node to its value in the graph, and to the pattern node and graph node that
        # first read it.
        self.bound: dict[PatternNode, tuple[Any, PatternNode | None, Node | None]] = {}
        # The nodes that call what the pattern calls, or another overload of it.
        self.agreeing: dict[Node, PatternNode] = {}
        # The nodes that the pattern lacks, or that call a different op from it.
        self.extra_nodes: set[Node] = set()
        # How many of the pattern's ops were never reached.
        self.unreached = 0
        # Whether one input or shared op of the pattern corresponds to two different values.
        self.inconsistent = False

    def copy(self) -> PatternComparison:
        twin = PatternComparison(self.rule)
        vars(twin).update(vars(self))
        for name in ("moves", "differences", "bound", "agreeing", "extra_nodes"):
            setattr(twin, name, getattr(self, name).copy())
        return twin

    @property
    def distance(self) -> int:
        return len(self.differences) + self.unreached

    def follow(self, want: PatternNode, node: Node, plan: Plan) -> PatternComparison:
        self.moves.update(((w, n), move) for w, n, move in plan[1])
        self._op(want, node, None, None)
        return self

    def add(self, cause: Cause, node: Node, want: PatternNode, describe: Callable[[], str]) -> None:
        self.differences.append(PatternDifference(cause, node, want, describe))

    def _op(
        self, want: PatternNode, node: Node, above: PatternNode | None, user: Node | None
    ) -> None:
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
                lambda: public(
                    f"`{user}` reads `{node}` directly, and the pattern has "
                    f"{want.op_text()} in between."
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
                lambda: public(
                    f"`{node}` is {describe_node(node)}, and the pattern has {want.op_text()}."
                ),
            )
            self.bound[want] = (node, above, user)
            if move == "unlike":
                self.unreached += want.size - 1
                return
            if want.targets and family(node.target) == family(want.targets[0]):
                self.agreeing[node] = want
            self.extra_nodes.add(node)
            for inner, value in operands(want, node):
                self._value(inner, value, want, node)
            return
        self._bind(want, node, above, user)
        self.agreeing[node] = want
        self._arguments(want, node, move)

    def _extra(self, node: Node, above: PatternNode, user: Node) -> None:
        if node not in self.extra_nodes:
            self.extra_nodes.add(node)
            self.add(
                "op",
                node,
                above,
                lambda: public(
                    f"`{node}` ({describe_node(node)}) stands between `{node.args[0]}` "
                    f"and `{user}`, and the pattern has nothing there."
                ),
            )

    def _arguments(self, want: PatternNode, node: Node, swap: Any) -> None:
        wanted, given, names = paired(self.rule, want, node)
        if swap:
            first, second = swap.pick(given)
            self.add(
                "operand_order",
                node,
                want,
                lambda: (
                    public(f"`{node}` takes ")
                    + _format(first)
                    + public(" and then ")
                    + _format(second)
                    + public(", and the pattern has them the other way round.")
                ),
            )
            given = swap.apply(given)
        for place, (inner, value) in enumerate(zip(wanted, given, strict=True)):
            if not self._value(inner, value, want, node):
                self._literal(want, node, (names or names_of(node))[place], inner, value)
        if names and not any(each.node is node for each in self.differences):
            self._check_passing(want, node)

    def _literal(self, want: PatternNode, node: Node, name: str, wanted: Any, value: Any) -> None:
        def describe() -> str:
            if value is ABSENT:
                given = public(f"`{node}` does not pass {name}")
            else:
                given = public(f"`{node}` has {name}=") + _format(value)
            if wanted is ABSENT and value is not ABSENT:
                return given + public(", and the pattern does not pass it.")
            return given + public(", and the pattern has ") + _format(wanted) + public(".")

        self.add("argument", node, want, describe)

    def _check_passing(self, want: PatternNode, node: Node) -> None:
        """Report equal arguments that the matcher rejects because of how they are passed."""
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
                lambda: public(
                    f"`{node}` passes {_passed(node.args, keywords)}, and the pattern passes "
                    f"{_passed(want.args, list(want.kwargs))}."
                ),
            )

    def _value(self, wanted: Any, value: Any, above: PatternNode, user: Node) -> bool:
        """Compare one argument.

        Return False for a different literal or a list of another length.
        """
        if type(wanted) is not PatternNode:
            if not (isinstance(wanted, list | tuple) and isinstance(value, list | tuple)):
                return same_literal(self.rule, wanted, value)
            if len(wanted) != len(value):
                self.unreached += sum(inner.size for inner in pattern_nodes_in(wanted))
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

    def _bind(
        self, want: PatternNode, value: Any, above: PatternNode | None, user: Node | None
    ) -> None:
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
        self.inconsistent = True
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
                    public(f"`{user}` reads ")
                    + _format(value)
                    + public(f" and `{first_user}` reads ")
                    + _format(earlier)
                    + public(f", where the pattern has the same {want.name} for both.")
                ),
            )

    def _check_distinct(
        self, want: PatternNode, node: Node, above: PatternNode, user: Node
    ) -> None:
        for other, (value, _, _) in self.bound.items():
            if value is node and (other, node) not in self.moves:
                self.inconsistent = True
                names = f"{other.name} and {want.name}"
                self.add(
                    "argument",
                    user,
                    above,
                    lambda names=names: public(  # type: ignore[misc]
                        f"`{user}` reads `{node}`, which would be both {names} of the pattern. "
                        "The matcher wants a different node for each."
                    ),
                )
                return

    def check_users(self) -> None:
        """Add a difference for each node that has users that the pattern does not allow."""
        for node, want in () if self.unreached else self.agreeing.items():
            if want.users == "any" or want.users == len(node.users):
                continue
            outside = [
                u for u in node.users if u not in self.agreeing and u not in self.extra_nodes
            ]
            if outside and (want.users == "inside" or len(node.users) > want.users):
                self._add_outside_user(node, want, outside)
            elif want.users != "inside" and not self.differences:
                self._add_user_count(node, want, len(node.users) > want.users)

    def _add_outside_user(self, node: Node, want: PatternNode, outside: list[Node]) -> None:
        def describe() -> str:
            if outside[0].op == "output":
                return f"`{node}` is also a result of the graph, outside the pattern."
            if all(map(is_assert, outside)):
                return (
                    f"`{node}` also feeds the assert `{outside[0]}`, outside the pattern. "
                    "Erase such asserts before matching."
                )
            others = f" and {len(outside) - 1} more" if len(outside) > 1 else ""
            return f"`{node}` also feeds `{outside[0]}`{others}, outside the pattern."

        self.add("extra_user", node, want, lambda: public(describe()))

    def _add_user_count(self, node: Node, want: PatternNode, too_many: bool) -> None:
        users = counted(len(node.users), "user")
        text = f"`{node}` has {users}, and the pattern has _users={want.users}."
        self.add("extra_user" if too_many else "check", node, want, lambda: public(text))


def describe_node(node: Node) -> str:
    if node.op == "placeholder":
        return "an input"
    if node.op == "get_attr":
        return f"an attribute of type {type(attribute_of(node)).__name__}"
    if node.op == "call_module":
        return f"the module {node.target} ({type(attribute_of(node)).__name__})"
    return op_text(node.op, node.target)


def _format(value: Any) -> str:
    """Format an argument for a sentence, keeping the user's strings private."""
    if isinstance(value, Node):
        return public(f"`{value}`")
    if isinstance(value, PatternNode):
        return public(value.op_text() if value.form == "op" else value.name)
    if isinstance(value, list | tuple):
        items = public("[") + joined(", ", map(_format, value)) + public("]")
        return edited(items, lambda text: shortened(text, 120))
    text = repr(value) if isinstance(value, str | int | float) else bounded_text(value)
    return public(text) if public_literal(text) == text else private(text)


def _passed(args: Sequence[Any], keywords: list[str]) -> str:
    count = f"{counted(len(args), 'argument')} by position"
    return f"{count} and {', '.join(keywords)} by keyword" if keywords else count
