"""Links the stages of a logged compile, by structure and by Inductor's provenance maps."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import groupby
from typing import cast

from ..matching import ancestry
from ..matching.pairs import Matching
from ..matching.rewrites import RewriteFinder
from ..matching.side import Side, is_call
from ..matching.structure import StructureMatcher, pair_signatures
from ..model.bulk import in_bulk
from ..model.change import Change, Link
from ..model.graph import Graph
from .compiles import unpack
from .records import items, printable


@in_bulk()
def link_stages(change: Change) -> list[Link]:
    return with_other_half(change, _links)


def link_piece(change: Change) -> list[Link]:
    """Link a graph to one of the consecutive submodules that DDP's optimiser split it into.

    A submodule's inputs have the names of the nodes that feed them. Its ops have new names, and
    are known by their target and inputs.
    """
    before, after = change.before, change.after
    calls = [node for node in before.nodes if node.op.startswith("call_")]
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for place, node in enumerate(calls):
        alike[node.target, tuple(node.inputs)].append(place)
    earlier = before.outgoing[: before.outgoing.index(change)]
    start = sum(node.op.startswith("call_") for other in earlier for node in other.after.nodes)
    olds: dict[str, str] = {}
    kept: dict[str, str] = {}
    for node in after.nodes:
        if not node.op.startswith("call_"):
            if node.op != "output" and (old := before.by_id.get(node.id)):
                olds[node.id] = old.id
                kept |= {node.id: old.id} if old.op == node.op else {}
        elif places := alike[node.target, tuple(olds.get(id) for id in node.inputs)]:
            place = next((each for each in places if each >= start), places[-1])
            places.remove(place)
            olds[node.id] = kept[node.id] = calls[place].id
    taken = set(kept.values())
    return [
        *(Link("kept", (old,), (new,), "structure") for new, old in kept.items()),
        *(Link("added", (), (id,), "structure") for id in after.by_id if id not in kept),
        *(Link("elsewhere", (id,), (), "structure") for id in before.by_id if id not in taken),
    ]


def with_other_half(change: Change, links_of: Callable[[Change], list[Link]]) -> list[Link]:
    """Link a change, and mark as "elsewhere" the joint graph's nodes that its other half has."""
    links = links_of(change)
    if "joint" not in change.before.kind:
        return links
    halves = [cast(Change, other) for other in change.before.outgoing if other is not change]
    taken = {id for half in halves for link in links_of(half) if link.after for id in link.before}
    return [
        Link("elsewhere", k.before, (), k.evidence) if not k.after and k.before[0] in taken else k
        for k in links
    ]


def _links(change: Change) -> list[Link]:
    matching = Matching(Side(change.before), Side(change.after))
    old, new = change.before.positions, change.after.positions
    recorded: list[ancestry.Descent] = [
        (old[b], new[a], "provenance") for b, a in change.provenance()
    ]
    ancestry.link_descendants(matching, recorded)
    _pair_inputs(matching)
    return infer_rest(matching, change)


def infer_rest(matching: Matching, change: Change, by_line: bool = True) -> list[Link]:
    """Link the nodes that are still unmatched, by structure and by source line."""
    pair_signatures(matching)
    StructureMatcher(matching).run()
    for family in _by_source_line(matching) if by_line else ():
        ancestry.pair_within(matching, family)
        ancestry.join_rest(matching, family)
    RewriteFinder(matching, ()).run([])
    return [_retyped(link, change) for link in matching.links("structure")]


def _retyped(link: Link, change: Change) -> Link:
    """Mark a link as "replaced" if its op changed, as from `torch.softmax` to `aten._softmax`."""
    if (
        link.kind == "modified"
        and change.before[link.before[0]].target != change.after[link.after[0]].target
    ):
        return Link("replaced", link.before, link.after, link.evidence)
    return link


def _pair_inputs(matching: Matching) -> None:
    """Pair the two graphs' inputs by position, since AOTAutograd renames them and keeps the order.

    It puts the graph's weights before those inputs, and the tangents after them.
    """
    sides = (matching.before, matching.after)
    olds, news = (
        [i for i, n in enumerate(side.nodes) if n.op == "placeholder" and not n.graph.caller]
        for side in sides
    )
    names = {matching.before.nodes[b].name for b in olds}
    if len(news) < len(olds) or any(matching.after.nodes[a].name in names for a in news):
        return
    if any(node.look.form == "weight" and node.op == "get_attr" for node in matching.before.nodes):
        primals = [a for a in news if not matching.after.nodes[a].name.startswith("tangents")]
        news = primals[max(len(primals) - len(olds), 0) :]
    pairs = list(zip(olds, news, strict=False))
    shapes = (
        [[v.shape for v in side.nodes[i].outputs] for side, i in zip(sides, p, strict=True)]
        for p in pairs
    )
    if all(first == second for first, second in shapes):
        for b, a in pairs:
            if matching.free_before(b) and matching.free_after(a):
                matching.pair(b, a, "structure")


def _by_source_line(matching: Matching) -> list[ancestry.Family]:
    """Group the nth run of ops from a source line in one graph with the nth run in the other."""

    def stretches(side: Side) -> dict[Hashable, list[list[int]]]:
        found: dict[Hashable, list[list[int]]] = defaultdict(list)
        calls = [i for i, node in enumerate(side.nodes) if is_call(node) and node.source]
        for line, run in groupby(calls, lambda i: side.nodes[i].source[-1]):
            found[line].append(list(run))
        return found

    olds, news = stretches(matching.before), stretches(matching.after)
    # A joint graph goes through its lines again, backwards.
    joint = "joint" in matching.after.graph.kind
    families = []
    for line, runs in olds.items():
        if len(news[line]) == len(runs) or (joint and len(news[line]) > len(runs)):
            for bs, as_ in zip(runs, news[line], strict=False):
                free = (
                    list(filter(matching.free_before, bs)),
                    list(filter(matching.free_after, as_)),
                )
                families.append(ancestry.Family(*free, "structure"))
    return families


def node_pairs(maps: bytes, before: Graph, after: Graph) -> list[tuple[str, str]]:
    pairs = _pairs(maps, "preToPost", "postToPre")
    return [(old, new) for old, new in pairs if old in before.by_id and new in after.by_id]


def kernel_pairs(maps: bytes) -> list[tuple[str, str]]:
    """Pair each post-grad node's name with the kernels that the provenance maps list it under."""
    return _pairs(maps, "postToCppCode", "cppCodeToPost")


def _pairs(maps: bytes, forward: str, backward: str) -> list[tuple[str, str]]:
    """List the pairs in a provenance map and in its inverse, or none if the maps are damaged."""
    try:
        decoded = json.loads(unpack(maps))
    except (ValueError, RecursionError):
        return []
    pairs = []
    for key in (forward, backward):
        table = decoded.get(key) if isinstance(decoded, dict) else None
        for name in table if isinstance(table, dict) else ():
            for other in items(table, name):
                if isinstance(other, str):
                    one, two = printable(name), printable(other)
                    pairs.append((one, two) if key == forward else (two, one))
    return list(dict.fromkeys(pairs))
