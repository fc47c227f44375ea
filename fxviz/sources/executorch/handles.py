"""Tells from an ETRecord's debug handles what became of each op of its edge graph.

A handle belongs to a source op, so all the nodes of one decomposition share it. The record lists
a handle once for each node that a delegate took, and once for each kernel call.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from ...ops.delegation import backend_name, is_operator
from ...schema.graph import Graph, Node
from ...schema.parts import Table
from ..archive.values import Json
from .instructions import Instruction, mark_emitted

_MOST_INSTRUCTIONS = 5_000_000
_SPLIT = "The ops that share its debug handle went to different places."
_UNLISTED = "No instruction has its debug handle."


def mark_handles(graph: Graph, handle_map: Json, delegate_map: Json) -> None:
    """Keep the graph's instructions, and set each op's status if anything was delegated."""
    handles = {int(index): _listed(found) for index, found in handle_map.items()}
    delegates = {int(index): entry for index, entry in delegate_map.items()}
    count = max([-1, *handles, *delegates]) + 1
    if count > _MOST_INSTRUCTIONS:
        raise ValueError(f"it claims {count:,} instructions")
    ops: dict[str | None, list[Node]] = defaultdict(list)
    for node in graph.walk():
        if is_operator(node):
            ops[node.meta.get("debug_handle")].append(node)

    def nodes(found: list[str]) -> tuple[str, ...]:
        ids = {node.id for handle in found for node in ops.get(handle, ())}
        return tuple(sorted(ids, key=graph.positions.__getitem__))

    instructions = [Instruction("unknown", "", ())] * count
    mark_emitted(graph, instructions)
    for index in {*handles, *delegates} & set(range(count)):
        own = handles.get(index, [])
        if index not in delegates:
            instructions[index] = Instruction("unknown", "", nodes(own))
            continue
        # A backend may name a handle from outside its partition.
        inside = set(own)
        inner = {
            _debug_id(key): nodes([handle for handle in _listed(found) if handle in inside])
            for key, found in (delegates[index].get("delegate_map") or {}).items()
        }
        backend = str(delegates[index]["name"])
        instructions[index] = Instruction("delegate", backend, nodes(own), inner)
    if delegates:
        backends = {index: str(delegates[index]["name"]) for index in sorted(delegates)}
        _mark_statuses(ops, handles, backends)


def _mark_statuses(
    ops: dict[str | None, list[Node]], handles: dict[int, list[str]], backends: dict[int, str]
) -> None:
    partitions, seen = {}, Counter[str]()
    for index, backend in backends.items():
        label = backend_name(backend)
        seen[label] += 1
        partitions[index] = f"{label} {seen[label]}"
    places: dict[str | None, Counter[int]] = defaultdict(Counter)
    for index, listed in handles.items():
        for handle in listed:
            places[handle][index] += 1
    for key, nodes in ops.items():
        found = places[key]
        taken = [index for index in found if index in backends]
        if not taken:
            for node in nodes:
                if found or (key is not None and _may_vanish(node)):
                    node.status = "fallback"
                else:
                    _unknown(node, _UNLISTED)
        elif len(found) == 1 and not _left_behind(nodes, found[taken[0]]):
            for node in nodes:
                node.status = "delegated"
                for member in (node, *_picks(node)):
                    member.backend, member.partition = backends[taken[0]], partitions[taken[0]]
        else:
            for node in nodes:
                _unknown(node, _SPLIT)


def _may_vanish(node: Node) -> bool:
    """Whether `to_executorch()` can drop this op, as it does views and checks."""
    return node.look.form == "check" or node.look.family == "layout"


def _left_behind(nodes: list[Node], listed: int) -> bool:
    """Whether a delegate took fewer than all. What it left may have emitted no instruction."""
    picks = sum(len(_picks(node)) for node in nodes) if any(map(_may_vanish, nodes)) else 0
    return len(nodes) > 1 and listed < len(nodes) + picks


def _picks(node: Node) -> list[Node]:
    users = (node.graph.root[id] for id in node.users)
    return [user for user in users if user.look.form == "pick"]


def _unknown(node: Node, why: str) -> None:
    node.status = "unknown"
    node.blocks += (Table("Delegation", (("unknown", why),)),)


def _listed(found: Any) -> list[str]:
    return [str(handle) for handle in (found if isinstance(found, list) else [found])]


def _debug_id(key: str) -> int | str:
    return int(key) if key.isascii() and key.isdecimal() else key
