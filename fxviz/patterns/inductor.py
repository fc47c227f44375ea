"""Runs Inductor's patterns and passes with their own `match` and `extra_check`.

A pass's handlers rewrite the graph and may do anything, so none is called. Nodes are tried in the
pass's order, and each match is assumed to replace its nodes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..fx.isolation import same_random_state
from ..fx.targets import short_name
from ..model.errors import FxvizError, one_line, sentence, shortened
from ..model.privacy import public
from . import compat
from .pattern_tree import MatchRefusal, PatternNode, Rule, name_of


def is_inductors(pattern: Any) -> bool:
    module = compat.inductor_matcher()
    kinds = module and (module.PatternExpr, module.PatternEntry, module.PatternMatcherPass)
    return bool(kinds) and isinstance(pattern, kinds)


class Expression(Rule):
    """One pattern expression, with its entry's check if it has one."""

    def __init__(self, expression: Any, name: str = "pattern", check: Any = None) -> None:
        self.expression, self.check = expression, check
        self._made: dict[Any, PatternNode] = {}
        self._names: Counter[str] = Counter()
        self._outputs = [each for each in getattr(expression, "outputs", [expression]) if each]
        ends = [want for want in map(self._convert, self._outputs) if want.form == "op"]
        if not ends:
            raise FxvizError(f"The pattern {expression!r} has no op. Wrap it in a CallFunction.")
        super().__init__(name, ends, strict=False)

    def _name(self, stem: str) -> str:
        self._names[stem] += 1
        return f"{stem}_{self._names[stem] - 1}" if self._names[stem] > 1 else stem

    def _convert(self, part: Any) -> Any:
        module = compat.inductor_matcher()
        if isinstance(part, list | tuple):
            return [self._convert(each) for each in part]
        if not isinstance(part, module.PatternExpr):
            return part
        if known := self._made.get(part):
            return PatternNode("again", known.name, args=(known,)) if known.form == "op" else known
        if isinstance(part, module.RepeatedExpr):
            self._outputs.append(part.inner_pattern)
            return self._convert(part.inner_pattern)
        key = part
        if isinstance(part, module.ListOf) and not part.partial:
            want = PatternNode("each", "a list", args=(self._convert(part.pattern),))
        elif hasattr(part, "fns_set"):
            args = tuple(map(self._convert, getattr(part, "args", ())))
            kwargs = {k: self._convert(v) for k, v in getattr(part, "kwargs", {}).items()}
            name = self._name(short_name(part.fns[0]))
            want = PatternNode(
                "op", name, part.op, part.fns, args, kwargs, not hasattr(part, "args")
            )
            if isinstance(part.users, int) and part not in self._outputs:
                want.users = part.users
        else:  # Keyword arguments with the same name must be the same node.
            key = getattr(part, "name", part)
            stem = key if isinstance(key, str) else "any"
            want = self._made.get(key) or PatternNode("input", self._name(stem))
        self._made[key] = want
        return want

    def count_in(self, graph: fx.Graph) -> int:
        nodes = filter(self.anchors[0].accepts, graph.nodes)
        return sum(bool(self.expression.match(node)) for node in nodes)

    def why_not(self, anchor: fx.Node, nodes: Sequence[fx.Node]) -> MatchRefusal | None:
        if anchor in self.refusals:
            return self.refusals[anchor]
        if failure := self.expression.match(anchor):
            return None
        reason = shortened(str(failure), 160)
        text = public(f"The matcher refused `{anchor}`: ") + reason
        return MatchRefusal("check", anchor, sentence(text))


def rules_of(pattern: Any) -> dict[Any, list[Expression]]:
    """Map each (op, target) to the rules to try there, in order. The key None means every node."""
    module = compat.inductor_matcher()
    if isinstance(pattern, module.PatternExpr):
        return {None: [Expression(pattern)]}
    is_pass = isinstance(pattern, module.PatternMatcherPass)
    table = pattern.patterns if is_pass else {None: [pattern]}
    entries = {id(entry): entry for listed in table.values() for entry in listed}
    if not entries:
        raise FxvizError(
            "This PatternMatcherPass holds no pattern. Register one first. Inductor fills its own "
            "passes during the first compile."
        )
    made = {key: Expression(e.pattern, _entry_name(e), e.extra_check) for key, e in entries.items()}
    return {key: [made[id(entry)] for entry in listed] for key, listed in table.items()}


def _entry_name(entry: Any) -> str:
    function = getattr(entry, "handler", None)
    function = function or compat.registered_with(entry.extra_check).get("search_fn")
    return getattr(entry, "pattern_name", None) or (name_of(function) if function else "pattern")


class PassSimulation:
    """Goes through a graph from its last node to its first, as `PatternMatcherPass.apply` does."""

    def __init__(self, graph: fx.Graph) -> None:
        self.graph, self.module = graph, compat.inductor_matcher()
        self.warnings: list[str] = []
        # Maps each node that an earlier match would have erased to that match's anchor and rule.
        self.replaced: dict[fx.Node, tuple[fx.Node, Expression]] = {}

    def run(self, table: dict[Any, list[Expression]], nodes: Sequence[fx.Node]) -> list[str]:
        everywhere = table.get(None)
        with compat.as_in_a_compile(self.graph), same_random_state():
            for node in nodes:
                if everywhere:
                    rules = everywhere if everywhere[0].anchors[0].accepts(node) else []
                else:
                    rules = table.get((node.op, self.module.extract_target(node)), [])
                for rule in rules:
                    if match := rule.expression.match(node):
                        self._try_match(rule, node, match)
        return list(dict.fromkeys(self.warnings))

    def _try_match(self, rule: Expression, node: fx.Node, match: Any) -> None:
        nodes = list(dict.fromkeys([node, *match.nodes]))
        if rule.check is None:  # A bare expression has no check, and rewrites nothing.
            rule.matches.append(nodes)
            return
        outputs = set(match.output_nodes())
        refusal = (
            self._overlap(rule, nodes) or self._barrier(nodes) or self._run_check(rule, node, match)
        )
        if refusal:
            rule.refusals[node] = refusal
            return
        rule.matches.append(nodes)
        erased: set[fx.Node] = set()
        for each in sorted(nodes, reverse=True):
            if each in outputs or erased.issuperset(each.users):
                erased.add(each)
                self.replaced[each] = (node, rule)

    def _overlap(self, rule: Expression, nodes: list[fx.Node]) -> MatchRefusal | None:
        for node in nodes:
            if node in self.replaced:
                anchor, other = self.replaced[node]
                whose = "" if other is rule else f" of {other.name}"
                text = f"`{node}` is already part of the match{whose} that ends at `{anchor}`."
                return MatchRefusal("overlap", node, public(text))
        return None

    @cached_property
    def _writes(self) -> list[fx.Node]:
        return [node for node in self.graph.nodes if self.module.is_mutation_op(node)]

    def _barrier(self, nodes: list[fx.Node]) -> MatchRefusal | None:
        anchor, first, last = nodes[0], min(nodes), max(nodes)
        if compat.inductor_skips(anchor):
            text = f"Inductor tries no pattern at `{anchor}`, whose tensors it cannot compile."
            return MatchRefusal("check", anchor, public(text))
        for write in self._writes:
            if first < write <= last:
                text = (
                    f"`{write}` writes in place between `{first}` and `{last}`, and Inductor "
                    "matches nothing across a write."
                )
                return MatchRefusal("check", write, public(text))
        if len({node.meta.get("custom", {}).get("stream", 0) for node in nodes}) > 1:
            text = f"The match at `{anchor}` spans several streams."
            return MatchRefusal("check", anchor, public(text))
        return None

    def _run_check(self, rule: Expression, node: fx.Node, match: Any) -> MatchRefusal | None:
        registered = compat.registered_with(rule.check)
        retraced = compat.watch_retracing(match) if registered else []
        who = f"the extra check {name_of(registered.get('extra_check', rule.check))}"
        try:
            if guard_or_false(rule.check(match)):
                return None
            verdict = public(f"{who} rejected it")
        except Exception as error:
            verdict = public("its check raised ") + one_line(error)
            self.warnings.append(
                sentence(public(f"The check of {rule.name} raised ") + one_line(error))
                + public(" Whether it would pass in a compile is unknown.")
            )
        else:
            if registered and not retraced:
                verdict = public("the pattern cannot be traced with the shapes and dtypes there")
            elif retraced and not retraced[0].match(node):
                rule.exact[node] = Expression(retraced[0], rule.name)
        return MatchRefusal(
            "check", node, sentence(public(f"The pattern fits at `{node}`, but ") + verdict)
        )
