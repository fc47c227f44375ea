"""Runs the real matcher, and then finds and ranks the places where the pattern nearly matches."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import fx

from ..fx.bodies import has_graph
from ..model.errors import FxvizError
from ..model.privacy import public
from . import inductor
from .alignment import Aligner, Plan, Swap, paired, swaps
from .differences import PatternComparison
from .pattern_tree import (
    PatternNode,
    Rule,
    attribute_of,
    check_levels,
    family,
    is_assert,
    missing_ops,
    pattern_nodes_in,
)
from .report import Hit, Near, Pattern, PatternResults
from .rewriter import Rewrite
from .subject import SearchedGraph

_NODE_NAME = re.compile("`[^`]*`")
# Breaks ties between near misses. An earlier cause ranks as nearer.
_CAUSES = ("check", "extra_user", "overlap", "argument", "operand_order", "op")


class Place(NamedTuple):
    rule: Rule
    anchor: fx.Node
    found: PatternComparison


def search(
    pattern: Any,
    subject: SearchedGraph,
    filters: Sequence[Callable[..., Any]],
    ignore_literals: bool,
) -> PatternResults:
    rules: Sequence[Rewrite | inductor.Expression]
    if inductor.is_inductors(pattern):
        if filters or ignore_literals:
            raise FxvizError(
                "match_filters and ignore_literals belong to replace_pattern, and this pattern is "
                "Inductor's. Register it with an extra_check, or use Ignored()."
            )
        table = inductor.rules_of(pattern)
        rules = list({id(rule): rule for listed in table.values() for rule in listed}.values())
        warnings = inductor.PassSimulation(subject.graph).run(table, subject.nodes[::-1])
    else:
        rules = [rewrite := Rewrite(pattern, filters, ignore_literals)]
        warnings = rewrite.run(subject.graph)

    index = _Index(subject.nodes)
    matched = any(rule.matches for rule in rules)
    if not matched and not any(rule.refusals for rule in rules):
        kinds = [nodes[0] for nodes in index.groups]
        warnings += check_levels(rules, kinds) or missing_ops(rules, kinds)
    places = [place for rule in rules for place in _near_misses(rule, index, far=False)]
    if not places and not matched:
        places = [place for rule in rules for place in _near_misses(rule, index, far=True)]
        most = max((len(place.found.agreeing) for place in places), default=0)
        places = [place for place in places if len(place.found.agreeing) == most]
    warnings += _inside_bodies(rules, index)
    return _results(subject, rules, places, warnings)


class _Index:
    """The graph's nodes, grouped by what they call."""

    def __init__(self, nodes: list[fx.Node]) -> None:
        groups: dict[Any, list[fx.Node]] = {}
        for node in nodes:
            op = node.op
            if op == "call_function":
                groups.setdefault(id(node.target), []).append(node)
            elif op != "placeholder":
                groups.setdefault((op, node.target), []).append(node)
        self.groups = list(groups.values())
        self.families = [family(group[0].target) for group in self.groups]

    def like(self, want: PatternNode) -> Iterator[fx.Node]:
        """Yield the nodes that call a pattern node's target, or another overload of it."""
        name = family(want.targets[0]) if want.targets else None
        for group, own in zip(self.groups, self.families, strict=True):
            if own == name or want.accepts(group[0]):
                yield from group


def _near_misses(rule: Rule, index: _Index, far: bool) -> Iterator[Place]:
    """Yield the near misses: places within a few edits that have half of the pattern's ops.

    With `far`, allow any number of edits and ask for only one or two ops in common.
    """
    first, size = rule.anchors[0], rule.size
    aligner = Aligner(rule, allows_op_edits=not far)
    budget = 2 * size if far else 2 if size < 12 else 3
    starts = dict.fromkeys(index.like(first))
    for inner in first.below:  # The last op itself may be what differs.
        users = (user for node in index.like(inner) for user in node.users)
        starts.update((user, None) for user in users if user.users or not is_assert(user))
    if not far and (possible := _possible_anchors(rule, index, budget)) is not None:
        starts = {node: None for node in starts if node in possible}
    for nodes in rule.matches:
        starts.pop(nodes[0], None)
    # In a large pattern, one shared op such as a `mul` means nothing.
    least = (1 if size < 4 else 2) if far else size / 2
    for node in starts | dict.fromkeys(rule.refusals):
        own = rule.exact.get(node, rule)
        refusal = rule.refusals.get(node) if own is rule else None
        # If the matcher got as far as an exact pattern, the place is near however many edits it
        # needs.
        tried = Aligner(own, allows_op_edits=False) if own is not rule else aligner
        plan = tried.anchor(own.anchors[0], node, budget if own is rule else 2 * own.size)
        if plan is None and refusal is None:
            continue
        found = _compare(tried, node, plan, index, budget) if plan else PatternComparison(rule)
        if refusal is None:
            found.check_users()
            refusal = None if found.differences else own.why_not(node, list(found.agreeing))
        if refusal:
            found.differences, found.unreached = [], 0
            want = found.agreeing.get(refusal.node, own.anchors[0])
            found.add(refusal.cause, refusal.node, want, lambda text=refusal.text: text)  # type: ignore[misc]
        if found.differences and (refusal or len(found.agreeing) >= least):
            yield Place(own, node, found)


def _possible_anchors(rule: Rule, index: _Index, budget: int) -> set[fx.Node] | None:
    """Find the nodes where the pattern could end within `budget` edits, or None for all nodes.

    Of any `budget + 1` pattern ops, one must be unedited. So it is enough to search from the
    rarest.
    """
    depths, waiting = {}, [(rule.anchors[0], 0)]
    for want, depth in waiting:
        depths[want] = depth
        # A list of another length is one edit, however many ops are in it.
        direct = (*want.args, *want.kwargs.values())
        waiting += [(w, depth + 1) for w in direct if type(w) is PatternNode and w.form == "op"]
    if len(depths) <= budget or rule.ignore_literals:
        return None
    nodes = {want: list(index.like(want)) for want in depths}
    reached: set[fx.Node] = set()
    for want in sorted(depths, key=lambda want: len(nodes[want]))[: budget + 1]:
        level = set(nodes[want])
        for _ in range(depths[want] + budget):
            reached |= level
            level = {user for node in level for user in node.users}
        reached |= level
    return reached


def _compare(
    aligner: Aligner, node: fx.Node, plan: Plan, index: _Index, budget: int
) -> PatternComparison:
    rule = aligner.rule

    def follow(plan: Plan) -> PatternComparison:
        found = PatternComparison(rule).follow(rule.anchors[0], node, plan)
        for anchor in rule.anchors[1:]:
            found = _with_anchor(aligner, found, anchor, index, budget)
        return found

    best = follow(plan)
    if not best.inconsistent or plan[0] > 1:
        return best
    # Two swapped inputs seem to fit until one of them is used again, so try swapping them.
    for other, want in list(best.agreeing.items()):
        if want.accepts(other) and (want, other) not in best.moves:
            wanted, given, _ = paired(rule, want, other)
            for swap in swaps(wanted, given):
                if _interchangeable(aligner, wanted, given, swap):
                    found = follow((plan[0] + 1, (*plan[1], (want, other, swap))))
                    if not found.inconsistent and found.distance <= best.distance:
                        return found
    return best


def _interchangeable(
    aligner: Aligner, wanted: Sequence[Any], given: Sequence[Any], swap: Swap
) -> bool:
    pairs = zip(swap.pick(wanted), swap.pick(given)[::-1], strict=True)
    return all(
        isinstance(want, PatternNode)
        and (not want.size or (isinstance(value, fx.Node) and aligner.plan(want, value, 0)))
        for want, value in pairs
    )


def _with_anchor(
    aligner: Aligner, found: PatternComparison, anchor: PatternNode, index: _Index, budget: int
) -> PatternComparison:
    """Extend a comparison with another of the pattern's results, at the node that fits it best."""
    tries = []
    for node in _anchor_candidates(anchor, found, index):
        if node not in found.agreeing and (plan := aligner.anchor(anchor, node, budget)):
            tries.append(found.copy().follow(anchor, node, plan))
            if tries[-1].distance == found.distance:
                break
    if tries:
        return min(tries, key=lambda each: (each.distance, -len(each.agreeing)))
    last = next(iter(found.bound.values()))[0]
    text = f"No node near `{last}` calls {anchor.op_text()}, which the pattern also returns."
    found.add("op", last, anchor, lambda: public(text))
    found.unreached += anchor.size - 1
    return found


def _anchor_candidates(
    anchor: PatternNode, found: PatternComparison, index: _Index
) -> list[fx.Node]:
    """List candidates for another result, among the users of nodes already matched."""
    level, depth = [anchor], 0
    while level:
        depth += 1
        level = [
            w for want in level for w in pattern_nodes_in((want.args, tuple(want.kwargs.values())))
        ]
        shared = (want.args[0] if want.form == "again" else want for want in level)
        values = [found.bound[want][0] for want in shared if want in found.bound]
        if nodes := [value for value in values if isinstance(value, fx.Node)]:
            for _ in range(depth):
                nodes = list(dict.fromkeys(user for node in nodes for user in node.users))
            return [*nodes, *(user for node in nodes for user in node.users)]
        level = [want for want in level if want.size]
    return list(index.like(anchor))


def _inside_bodies(rules: Sequence[Rewrite | inductor.Expression], index: _Index) -> Iterator[str]:
    for node, *_ in index.groups:
        if node.op in ("get_attr", "call_module") and has_graph(body := attribute_of(node)):
            with contextlib.suppress(KeyError, RuntimeError, AssertionError):  # As in `Rewrite`.
                if any(rule.count_in(body.graph) for rule in rules):
                    yield public(
                        f"The pattern's ops are also in the subgraph {node.target}, which the "
                        "matcher does not enter. Run the pass on that module too."
                    )


def _results(
    subject: SearchedGraph, rules: Sequence[Rule], places: list[Place], warnings: list[str]
) -> PatternResults:
    position = dict(zip(subject.nodes, itertools.count()))

    def nearness(place: Place) -> tuple[float, ...]:
        found = place.found
        share = len(found.agreeing) / place.rule.size
        cause = _CAUSES.index(found.differences[0].cause)
        return found.distance, -share, -len(found.agreeing), cause, position[place.anchor]

    patterns = [Pattern(rule.name, rule.size, rule.read) for rule in rules]
    numbers: dict[Any, int] = {id(rule): number for number, rule in enumerate(rules)}
    hits = [
        Hit(number, tuple(sorted(position[node] for node in nodes)))
        for number, rule in enumerate(rules)
        for nodes in rule.matches
    ]
    reported = {node for rule in rules for nodes in rule.matches for node in nodes}
    whole = {frozenset(nodes) for rule in rules for nodes in rule.matches}
    misses = []
    for rule, _, found in sorted(places, key=nearness):
        cause, node, want, describe = found.differences[0]
        if cause in ("check", "overlap"):
            # A pattern with two similar results also fits each of its matches with those swapped.
            if len(rule.anchors) > 1 and frozenset(found.agreeing) in whole:
                continue
        elif 2 * len(reported.intersection(found.agreeing)) > len(found.agreeing) and cause == "op":
            continue  # It mostly overlaps a match or a nearer miss.
        elif reported.issuperset(found.agreeing):
            continue
        reported.update(found.agreeing)
        text = describe()
        kind = (rule.name, want.name, _NODE_NAME.sub("", text), found.distance)
        if cause == "extra_user":
            outside = (user for user in node.users if user not in found.agreeing)
            kind += (next((family(user.target) for user in outside), ""),)  # type: ignore[assignment]
        key = id(rule) if id(rule) in numbers else kind  # Exact patterns are traced at each place.
        if key not in numbers:
            numbers[key] = len(patterns)
            patterns.append(Pattern(rule.name, rule.size, rule.read))
        differing = {each.node for each in found.differences}
        fine = {n: w for n, w in found.agreeing.items() if n not in differing}
        misses.append(
            Near(
                numbers[key],
                tuple(sorted(position[each] for each in fine)),
                position[node],
                cause,
                text,
                tuple(each.name for each in fine.values()),
                want.name,
                len(found.differences) - 1,
                (numbers[key], kind),
            )
        )
    return PatternResults(
        subject.read, patterns, sorted(hits, key=lambda hit: hit.nodes), misses, warnings
    )
