"""Ties each backward op to the forward op that it differentiates.

Autograd numbers the ops that it records. A node's `seq_nr` is the last number given out when it was
traced, and a backward node has the number of the op whose gradient it computes. So the first
forward node with a number is that op, or the first part of it if it was decomposed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ....schema.graph import Graph, Node
from ....schema.overlay import Overlay
from ....schema.parts import Table
from ....schema.privacy import public

# The viewer lights the nodes that share a value of it.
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
    """Gives both kinds of op the overlay `forward_op`, in a joint graph and all that came of it.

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
    """The nodes of each forward op. Later ops that need no gradient have its number too."""
    found = (
        (number, [node for node in nodes if _origin(node) == _origin(ops[number])])
        for number, nodes in _numbered(graph, backward=False).items()
        if number in ops
    )
    return {number: nodes for number, nodes in found if nodes}


def place_sums(graph: Graph) -> None:
    """Autograd adds a gradient to its sum as soon as it is made, so the sum goes with that op."""
    for node in graph.walk():
        if "is_gradient_acc" in node.meta and node.scope is None and node.inputs:
            node.scope = graph.by_id[max(node.inputs, key=graph.positions.__getitem__)].scope
