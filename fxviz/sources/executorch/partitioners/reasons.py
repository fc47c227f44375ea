"""Finds the nodes that a partitioner was offered in a later stage, and words their refusals.

A partitioner sees a copy of the program, and later passes retrace it. A node is therefore known by
its *mark*, its name and its `from_node` chain, which a copy keeps and a retrace adds to.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ....matching.ancestry import ancestors
from ....ops.delegation import PER_OP_MODE, backend_name, is_operator
from ....schema.graph import Graph, Node
from ....schema.overlay import Overlay
from ....schema.released import id_of
from . import compat

NO_RULE = "no rule"
_LEFT_OUT = "this partitioner's configs leave this operator out"
_SILENT = "no reason was given"
_XNNPACK = "XnnpackBackend"


class Refusal(NamedTuple):
    backend: str
    # Held, so that no other graph can take its graph's id().
    node: Any
    reason: str


class Offer:
    """One run of a partitioner on one method."""

    def __init__(self, partitioner: Any, result: Any) -> None:
        specs = [*result.partition_tags.values(), getattr(partitioner, "delegation_spec", None)]
        self.backend = str(getattr(specs[0], "backend_id", type(partitioner).__name__))
        self.took_any = bool(result.partition_tags)
        # The lowered program is made of this graph.
        self.graph = result.tagged_exported_program.graph
        rules = getattr(partitioner, "target_partitioner_configs", None)
        # By each node's mark, what is to be said of it if the partitioner says nothing.
        self.nodes: dict[Hashable, str] = {}
        # The marks of the nodes that it took, if it never merges two matches.
        self.unmerged: set[Hashable] = set()
        is_per_op = getattr(partitioner, "per_op_mode", False)
        for module in result.tagged_exported_program.graph_module.modules():
            for node in module.graph.nodes if hasattr(module, "graph") else ():
                if node.op == "call_function":
                    op = getattr(node.target, "__name__", "").split(".")[-2:]
                    self.nodes[_live_mark(node)] = _unsaid(self.backend, ".".join(op), rules)
                    if is_per_op and node.meta.get("delegation_tag") in result.partition_tags:
                        self.unmerged.add(_live_mark(node))


def _unsaid(backend: str, op: str, rules: Any) -> str:
    if rules is None or op in rules:
        return _SILENT
    return _LEFT_OUT if backend == _XNNPACK and op in _xnnpack_rules() else NO_RULE


def _xnnpack_rules() -> list[str]:
    configs = getattr(sys.modules.get(compat.XNNPACK_RULES), "ALL_PARTITIONER_CONFIGS", ())
    return [str(config.target_name) for config in configs]


def _mark(name: str, from_node: Any) -> tuple[str, tuple[tuple[int, str], ...]]:
    return name, tuple((source.graph_id, source.name) for source in ancestors(from_node or ()))


def _live_mark(node: Any) -> Hashable:
    return _mark(node.name, node.meta.get("from_node"))


def _from_node(node: Node) -> Any:
    snapshot = node.graph.root.snapshot
    assert snapshot is not None
    return snapshot.calls[node.id].from_node


def _marks(node: Node) -> list[tuple[str, tuple[tuple[int, str], ...]]]:
    """The node's own, and then those that it had before each retrace."""
    earlier = (_mark(source.name, source.from_node) for source in ancestors(_from_node(node)))
    return [_mark(node.name, _from_node(node)), *earlier]


def offers_of(graph: Graph, offers: Sequence[Offer]) -> list[Offer]:
    """The runs that this stage is a result of."""
    if not offers:
        return []
    nodes = [node for node in graph.nodes if is_operator(node)]
    marks = {mark for node in nodes for mark in _marks(node) if mark[1]}
    graphs = {id(node.live.graph) for node in graph.nodes}
    graphs |= {graph_id for _, chain in marks for graph_id, _ in chain}
    made = [offer for offer in offers if id_of(offer.graph) in graphs]
    # The program that was offered has the same marks as the result, and is not lowered.
    if not made and not any(node.status for node in graph.by_id.values()):
        return []
    backends = {node.backend for node in graph.by_id.values()}
    seen = (each for each in offers if each in made or not marks.isdisjoint(each.nodes))
    return [offer for offer in seen if not offer.took_any or offer.backend in backends]


def explain(graph: Graph, offers: Sequence[Offer], refusals: Sequence[Refusal]) -> None:
    """Gives each fallback a reason from each backend that was offered it."""
    from ...fx.partitions import mark_fallbacks

    mark_fallbacks(graph.by_id.values())  # The partitioners may have taken nothing.
    _mark_unmerged(graph, {mark for offer in offers for mark in offer.unmerged})
    index = _indexed(refusals)
    for node in graph.by_id.values():
        if node.status == "fallback" and node.reason is None:
            marks, unsaid = _marks(node), defaultdict(set)
            for offer in offers:
                if mark := next((mark for mark in marks if mark in offer.nodes), None):
                    unsaid[offer.backend].add(offer.nodes[mark])
            reasons = (
                _reason(backend, node, index, min(texts, key=[_SILENT, _LEFT_OUT, NO_RULE].index))
                for backend, texts in sorted(unsaid.items())
            )
            node.reason = " ".join(reasons) or None


def _mark_unmerged(graph: Graph, marks: set[Hashable]) -> None:
    """Keep which ops were taken in `per_op_mode`, which a lowered program does not say."""
    taken = (node for node in graph.by_id.values() if marks and node.status == "delegated")
    if ids := [node.id for node in taken if not marks.isdisjoint(_marks(node))]:
        graph.overlays[PER_OP_MODE] = Overlay(PER_OP_MODE, dict.fromkeys(ids, 1))


def explain_unheard(graph: Graph, refusals: Sequence[Refusal]) -> None:
    """For a stage whose partitioner ran before the recorder opened, or was not called as usual."""
    nodes = graph.by_id.values()
    backends = {
        n.backend
        for n in nodes
        if n.backend and "fxviz_backend" not in n.meta and n.partition == n.id
    }
    if any("delegation_tag" in node.meta for node in graph.nodes):
        backends |= {node.backend for node in graph.nodes if node.backend}
    index, rules = _indexed(refusals), _xnnpack_rules()
    for node in nodes if backends else ():
        if node.status == "fallback" and node.reason is None:
            op = node.target.partition(".")[2]
            # After to_executorch() only the out variant is left, and the overload is not known.
            is_out = any("out" in name for name in node.args)
            known = any(rule == op or (is_out and _stem(rule) == _stem(op)) for rule in rules)
            ruleless = rules and not known and not node.target.startswith("executorch.exir.memory")
            node.reason = " ".join(
                _reason(each, node, index, NO_RULE if ruleless and each == _XNNPACK else _SILENT)
                for each in sorted(backends)
            )


def _stem(op: str) -> str:
    return op.partition(".")[0]


def _indexed(refusals: Iterable[Refusal]) -> dict[Hashable, list[Refusal]]:
    index: dict[Hashable, list[Refusal]] = defaultdict(list)
    for refusal in refusals:
        index[refusal.backend, _live_mark(refusal.node)].append(refusal)
        index[refusal.backend, id_of(refusal.node.graph), refusal.node.name].append(refusal)
    return index


def _reason(backend: str, node: Node, index: dict[Hashable, list[Refusal]], unsaid: str) -> str:
    name = backend_name(backend)
    keys: list[Hashable] = [(backend, mark) for mark in _marks(node)]
    keys += [(backend, source.graph_id, source.name) for source in ancestors(_from_node(node))]
    found = [refusal for key in keys for refusal in index.get(key, ())]
    own = [r for r in found if _op_name(r.node.target) == _stem(node.target.partition(".")[2])]
    texts = list(dict.fromkeys(refusal.reason.rstrip(". ") for refusal in own)) or [unsaid]
    text = f"{name}: {'; '.join(texts)}."
    if texts == [NO_RULE]:
        text = f"{name} has no rule for this operator."
    if own or not found:
        return text
    # An op that is refused before decomposition reaches the partitioner in pieces.
    first = found[0]
    target = getattr(first.node.target, "__name__", "")
    target = target if target.count(".") > 1 else first.node.target
    why = "it has no rule for it" if first.reason == NO_RULE else first.reason.rstrip(". ")
    refused = f"{name} refused {target}, which this op came from: {why}."
    return refused if unsaid == _SILENT else f"{text} {refused}"


def _op_name(target: Any) -> str:
    """Such as `add`. An Edge operator's name has a namespace, and an ATen operator's has none."""
    return str(getattr(target, "__name__", target)).split(".")[-2:][0]
