"""Gives a module to the ops that torch leaves without one: backward ops, and shared ones.

Autograd numbers the ops that it records. A node's `seq_nr` is the last number given out when it was
traced, and a backward node has the number of the op whose gradient it computes. So the first
forward node with a number is that op, or the first part of it if it was decomposed.

The partitioner merges equal calls, and the one that is left keeps the first caller's module. The
first layer of a model would then have ops that the others lack, and stay out of their stack.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

from ...fx.snapshot import snapshot_of
from ...matching.linking import match
from ...matching.rewrites import Move
from ...model.arguments import map_refs
from ...model.graph import Graph, Node
from ...model.parts import Overlay, Ref, Scope, Table
from ...model.privacy import public

# The viewer highlights the nodes that share a value in this overlay.
OVERLAY = "forward_op"


def _is_backward(node: Node) -> bool:
    return "backward" in node.meta.get("partitioner_tag", "")


def _numbered(graph: Graph, backward: bool) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = defaultdict(list)
    for node in graph.walk():
        # A sum of gradients differentiates nothing, and has the number of the last forward op.
        is_op = node.op.startswith("call") and "is_gradient_acc" not in node.meta
        if is_op and "seq_nr" in node.meta and _is_backward(node) == backward:
            found[node.meta["seq_nr"]].append(node)
    return found


def _origin(node: Node) -> str:
    return node.meta.get("from_node", "").rpartition(" ← ")[2]


def tie_gradients(joint: Graph, later: Sequence[Graph], forward: Graph | None) -> None:
    """Add the overlay `forward_op` to a joint graph and its later stages, to pair ops and
    gradients.

    Its value is the forward op's id. `forward` is the partitioner's forward graph.
    """
    graphs = [joint, *later]
    backward = _numbered(joint, backward=True)
    ops = {n: nodes[0] for n, nodes in _numbered(joint, backward=False).items() if n in backward}
    # The first part of an op may be a view or a cast that a pass took out.
    kept = _parts(forward, ops) if forward else {}
    named = {number: kept.get(number, [op])[0] for number, op in ops.items()}
    for graph in graphs:
        values: dict[str, int | float | str] = {}
        for number, nodes in _parts(graph, ops).items():
            values |= {node.id: named[number].id for node in nodes}
        for number, nodes in _numbered(graph, backward=True).items():
            if op := named.get(number):
                table = public(Table("Differentiates", ((op.id, op.target),)))
                for node in nodes:
                    values[node.id] = op.id
                    node.scope, node.blocks = node.scope or op.scope, (*node.blocks, table)
        if values:
            graph.overlays[OVERLAY] = public(Overlay(OVERLAY, values, combine="count"))


def _parts(graph: Graph, ops: Mapping[str, Node]) -> dict[str, list[Node]]:
    """Map each `seq_nr` to its forward op's nodes, without the later ops that share the number."""
    found = (
        (number, [node for node in nodes if _origin(node) == _origin(ops[number])])
        for number, nodes in _numbered(graph, backward=False).items()
        if number in ops
    )
    return {number: nodes for number, nodes in found if nodes}


def place_sums(graph: Graph) -> None:
    """Put each sum of gradients in the module of its last input, which autograd adds at once."""
    for node in graph.walk():
        if "is_gradient_acc" in node.meta and node.scope is None and node.inputs:
            node.scope = graph.by_id[max(node.inputs, key=graph.positions.__getitem__)].scope


def place_shared(joint: Graph, halves: Sequence[Graph], later: Sequence[Graph]) -> None:
    """Move each call that the partitioner merged into the common parent of its callers' modules.

    `halves` are the forward and backward graphs, and `later` is those and all stages after them.
    """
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


def place_in_root(graph: Graph, root_class: str) -> None:
    """Put the ops that have no module in the root module, which Dynamo does not name."""
    root = Scope(None, "", root_class)
    for node in graph.nodes:
        if node.scope is None and node.source and node.op.startswith("call"):
            node.scope = root


def inherit_modules(graph: Graph, parent: Graph, moves: Sequence[Move]) -> None:
    """Give each op that a pass made without metadata the module of the ops that it replaced."""
    fresh = set()
    for node in graph.walk():
        if node.op.startswith("call") and not node.source and not node.scope:
            old = parent.by_id.get(node.id)
            if old and old.op == node.op:
                _inherit(node, [old])
            else:
                fresh.add(node.id)
    if fresh and snapshot_of(parent).shares_source(snapshot_of(graph)):
        for link in match(parent, graph, moves).links:
            olds = [old for id in link.before if (old := parent.by_id[id]).op.startswith("call")]
            for id in fresh.intersection(link.after) if olds else ():
                _inherit(graph.by_id[id], olds)


def _inherit(node: Node, olds: Sequence[Node]) -> None:
    node.scope = reduce(common_scope, (old.scope for old in olds))
    mine, theirs = (each.graph.root.overlays.get(OVERLAY) for each in (node, olds[0]))
    ops = {theirs.values.get(old.id) for old in olds} if theirs else set()
    if mine and len(ops) == 1 and (op := ops.pop()) is not None:
        mine.values[node.id] = op
