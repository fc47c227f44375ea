"""Gives an op that several modules share to the module that holds them all.

The partitioner merges equal calls, and the one that is left keeps the first caller's module. The
first layer of a model would then have ops that the others lack, and stay out of their stack.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....schema.arguments import map_refs
from ....schema.graph import Graph, Node
from ....schema.parts import Ref, Scope


def place_shared(joint: Graph, halves: Sequence[Graph], later: Sequence[Graph]) -> None:
    """`halves` is what the partitioner made of `joint`. `later` is those and all made of them."""
    for first, *others in _equal_calls(joint):
        scope = first.scope
        for node in others:
            if not any(node.id in half.by_id for half in halves):
                scope = common_scope(scope, node.scope)
        for graph in later if scope != first.scope else ():
            if (left := graph.by_id.get(first.id)) and left.scope == first.scope:
                left.scope = scope


def _equal_calls(graph: Graph) -> list[list[Node]]:
    firsts: dict[str, str] = {}
    found: dict[tuple[str, str], list[Node]] = {}
    for node in graph.nodes:
        if node.op == "call_function":
            args = map_refs(node.args, lambda r: Ref(firsts.get(r.node, r.node), r.output))
            equal = found.setdefault((node.target, repr(args)), [])
            equal.append(node)
            firsts[node.id] = equal[0].id
    return [nodes for nodes in found.values() if len(nodes) > 1]


def _chain(scope: Scope | None) -> list[Scope]:
    return [scope, *_chain(scope.parent)] if scope else []


def common_scope(first: Scope | None, second: Scope | None) -> Scope | None:
    theirs = _chain(second)
    return next((scope for scope in _chain(first) if scope in theirs), None)
