"""Tells from an ETRecord's debug handles what became of each op of its edge graph.

A handle belongs to a source op, so all the nodes of one decomposition share it. The record lists
a handle once for each node that a delegate took, and once for each kernel call.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from ..model.graph import Graph, Node
from ..model.parts import Table
from ..model.privacy import public
from ..ops.backends import backend_name, is_operator
from ..readers.pt2.values import Json
from .instructions import UNLISTED, Instruction, emitted, mark_emitted

_MOST_INSTRUCTIONS = 5_000_000
_SPLIT = "The ops that share its debug handle went to different places."
_NO_INSTRUCTION = "No instruction has its debug handle."
_IN_BODY = "An ETRecord does not list the instructions of a branch or a loop."


def mark_handles(graph: Graph, handle_map: Json, delegate_map: Json) -> None:
    """Keep the graph's instructions, and set each op's status."""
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

    instructions = [UNLISTED] * count
    mark_emitted(graph, instructions)
    emitted(graph).is_complete = False
    backends = {index: str(delegates[index]["name"]) for index in sorted(delegates)}
    _mark_statuses(graph, ops, handles, backends)

    def taken(found: list[str]) -> tuple[str, ...]:
        """List a delegate's nodes, with a surely delegated one first to hold the time."""
        ids = sorted(nodes(found), key=lambda id: graph.by_id[id].status != "delegated")
        return tuple(ids) if ids and graph.by_id[ids[0]].status == "delegated" else ()

    for index in {*handles, *delegates} & set(range(count)):
        own = handles.get(index, [])
        found = nodes(own)
        if index not in delegates:
            instructions[index] = Instruction("kernel", "", found, is_exact=len(found) == 1)
            continue
        # A backend may name a handle from outside its partition.
        inside = set(own)
        inner = {
            _debug_id(key): taken([handle for handle in _listed(named) if handle in inside])
            for key, named in (delegates[index].get("delegate_map") or {}).items()
        }
        is_exact = all(graph.by_id[id].status == "delegated" for id in found)
        instructions[index] = Instruction("delegate", backends[index], taken(own), inner, is_exact)


def _mark_statuses(
    graph: Graph,
    ops: dict[str | None, list[Node]],
    handles: dict[int, list[str]],
    backends: dict[int, str],
) -> None:
    partitions = {
        index: f"{backend_name(backend)} {number}"
        for number, (index, backend) in enumerate(backends.items(), 1)
    }
    # A delegate that lists no op of this graph may hold any op that no instruction lists.
    without_ops = [i for i in backends if not any(handle in ops for handle in handles.get(i, ()))]

    def unknown(node: Node, why: str, possible: list[int]) -> None:
        node.status = "unknown"
        node.partition = ", ".join(partitions[index] for index in sorted(possible)) or None
        node.blocks += (public(Table("Delegation", (("unknown", why),))),)

    places: dict[str | None, Counter[int]] = defaultdict(Counter)
    for index, listed in handles.items():
        for handle in listed:
            places[handle][index] += 1
    for key, nodes in ops.items():
        found = places[key]
        taken = [index for index in found if index in backends]
        if not taken:
            for node in nodes:
                if found or (key is not None and _may_be_dropped(node) and not node.graph.caller):
                    node.status = "fallback"
                else:
                    unknown(node, _IN_BODY if node.graph.caller else _NO_INSTRUCTION, without_ops)
        elif len(found) == 1 and not _took_only_some(nodes, found[taken[0]]):
            for node in nodes:
                node.status = "delegated"
                for member in (node, *getitem_users(node)):
                    member.backend, member.partition = backends[taken[0]], partitions[taken[0]]
        else:
            for node in nodes:
                unknown(node, _SPLIT, taken)
    named = {name for node in graph.walk() for name in (node.partition or "").split(", ")}
    if missing := [name for name in partitions.values() if name not in named]:
        graph.warnings.append(
            public(
                f"The record does not say which ops are in {', '.join(missing)}, so {graph.name!r} "
                "counts too few partitions. Open the .pte to see them all."
            )
        )


def _may_be_dropped(node: Node) -> bool:
    """Whether `to_executorch()` can drop this op, as it does views and checks."""
    return node.look.form == "check" or node.look.family == "layout"


def _took_only_some(nodes: list[Node], listed: int) -> bool:
    """Whether a delegate took only some of the nodes that share a handle.

    The nodes that it left may have emitted no instruction.
    """
    picks = (
        sum(len(getitem_users(node)) for node in nodes) if any(map(_may_be_dropped, nodes)) else 0
    )
    return len(nodes) > 1 and listed < len(nodes) + picks


def getitem_users(node: Node) -> list[Node]:
    users = (node.graph.root[id] for id in node.users)
    return [user for user in users if user.look.form == "pick"]


def _listed(found: Any) -> list[str]:
    return [str(handle) for handle in (found if isinstance(found, list) else [found])]


def _debug_id(key: str) -> int | str:
    return int(key) if key.isascii() and key.isdecimal() else key
