"""Matches nodes by the history that torch records on them: `from_node` and debug handles."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from ..model.change import Evidence
from ..model.graph import Node
from ..model.released import id_of
from .pairs import Groups, Matching
from .side import Side, is_call, runs_in_place

Key = tuple[int, str]
# A node of the earlier graph, one of the later that stems from it, and how that is known.
Descent = tuple[int, int, Evidence]


class Family(NamedTuple):
    """Nodes of both graphs that stem from one op of some earlier graph."""

    before: list[int]
    after: list[int]
    evidence: Evidence


def _traceable(side: Side, index: int) -> bool:
    # Placeholders and weights inherit the chain of their first user, and the borders of a
    # partition that of the value which they carry.
    node = side.nodes[index]
    return side.calls[index] is not None and is_call(node) and node.id not in side.carried


def ancestors(sources: Any) -> Iterator[Any]:
    """Yield every ancestor in some `from_node` chains, nearest first."""
    queue = list(sources)
    for source in queue:
        yield source
        queue += source.from_node


def _key(source: Any) -> Key:
    return source.graph_id, source.name


def _head(sources: Any) -> Key | None:
    return _key(sources[0]) if sources else None


def descendants(matching: Matching) -> list[Descent]:
    """Find the pairs whose later node's `from_node` names the earlier node, or a copy of it."""
    before, after = matching.before, matching.after
    gone, fresh = matching.unmatched()
    fresh = [a for a in fresh if _traceable(after, a) and after.calls[a].from_node]
    if not fresh:
        return []
    gone = [b for b in gone if _traceable(before, b)]
    own = {(id_of(before.live_graph(b)), before.nodes[b].name): b for b in gone}
    # A key that the earlier graph's own chains hold is from a freed graph whose id() was reused.
    for b in gone:
        for source in ancestors(before.calls[b].from_node):
            own.pop(_key(source), None)
    copies = {(before.nodes[b].name, _head(before.calls[b].from_node)): b for b in gone}

    found: list[Descent] = []
    inferred: dict[int, list[tuple[int | None, int]]] = defaultdict(list)
    for a in fresh:
        count, queue = len(found), list(after.calls[a].from_node)
        for source in queue:
            if (named := own.get(_key(source))) is None:
                queue += source.from_node
            else:
                found.append((named, a, "from_node"))
        if len(found) > count:
            continue
        for source in queue:
            copied = copies.get((source.name, _head(source.from_node)))
            if copied is not None and before.calls[copied].target_repr() != source.target:
                copied = None
            if not source.from_node:
                same = copied is not None and before.nodes[copied].module == after.nodes[a].module
                inferred[source.graph_id].append((copied if same else None, a))
            elif copied is not None:
                found.append((copied, a, "from_node"))
                break
    # A graph with no history is taken for a copy only if nearly all of its nodes agree.
    for links in inferred.values():
        agreed = [(b, a) for b, a in links if b is not None]
        if len(agreed) >= 0.9 * len(links):
            found += [(b, a, "structure") for b, a in agreed]
    return _with_picks(matching, _into_bodies(matching, found))


def _with_picks(matching: Matching, found: list[Descent]) -> list[Descent]:
    """Add the earlier `getitem` nodes, which no `from_node` names since a retrace remakes them.

    Where the op became one op, they pair by index. Otherwise they are part of its rewrite.
    """
    before, after = matching.before, matching.after
    made: dict[int, list[Descent]] = defaultdict(list)
    for descent in found:
        made[descent[0]].append(descent)
    result = []
    for b, descents in made.items():
        picks = {
            before.inputs[user][0].output: user
            for user in before.users[b]
            if _picks_from(before, user, b) and matching.free_before(user) and user not in made
        }
        (_, first, how), *rest = descents
        whole = len(before.nodes[b].outputs) == len(after.nodes[first].outputs)
        # The picks of a call with a body are paired later, along with that body.
        if not picks or before.nodes[b].subgraphs or matching.in_place(b, first):
            result += descents
        elif rest and whole and all(_picks_from(after, a, first) for _, a, _ in rest):
            result.append(descents[0])
            result += [(picks.get(after.inputs[a][0].output, b), a, how) for _, a, _ in rest]
        else:
            result += descents + [(p, first, how) for p in picks.values() if before.users[p]]
    return result


def _picks_from(side: Side, index: int, op: int) -> bool:
    return side.nodes[index].look.form == "pick" and side.inputs[index][0].node == op


def _into_bodies(matching: Matching, found: list[Descent]) -> list[Descent]:
    """Match the ops that were traced from a subgraph to that subgraph's nodes.

    The `from_node` of an op from a `no_grad` region or from control flow names only the caller. Its
    `torch_fn` and source line identify the op in the body.
    """
    old, new = matching.before.nodes, matching.after.nodes
    result: list[Descent] = []
    inner: dict[tuple[int, int], list[int]] = defaultdict(list)
    for b, a, how in found:
        caller = new[a].graph.caller
        again = new[a].subgraphs and new[a].target == old[b].target
        if not old[b].subgraphs or runs_in_place(old[b].subgraphs[0]) or again:
            result.append((b, a, how))
        elif caller and caller.target == old[b].target:
            inner[b, caller.subgraphs.index(new[a].graph)].append(a)
        elif new[a].look.form != "pick" or not new[matching.after.inputs[a][0].node].subgraphs:
            inner[b, 0].append(a)
    for (b, which), made in inner.items():
        bodies = old[b].subgraphs[which : which + 1]
        waiting = [node for body in bodies for node in body.walk() if is_call(node)]
        start, origin = 0, None
        for label, run in groupby(made, lambda a: _trace_label(new[a])):
            named = (i for i in range(start, len(waiting)) if _made_by(waiting[i], label))
            if (index := next(named, None)) is not None:
                start, origin = index + 1, matching.before.graph.positions[waiting[index].id]
            result += [(origin, a, "structure") for a in run if origin is not None]
    return result


def _trace_label(node: Node) -> tuple[str, str]:
    """Return a node's `torch_fn` and generated line. Under `no_grad` only the line is its own."""
    generated = node.source and node.source[-1].file.startswith("<eval_with_key>")
    return node.meta.get("torch_fn", ""), node.source[-1].code if generated else ""


def _made_by(node: Node, label: tuple[str, str]) -> bool:
    torch_fn, line = label
    if line.startswith(f"{node.name} = "):
        return True
    return f".{node.target.partition('.')[2]}'" in torch_fn or node.meta.get("torch_fn") == torch_fn


def link_descendants(matching: Matching, found: list[Descent]) -> None:
    groups, evidence = Groups(), {}
    for b, a, how in found:
        groups.join(b, ~a)
        evidence[b] = how
    for members in groups.sets():
        bs, as_ = [m for m in members if m >= 0], [~m for m in members if m < 0]
        old, new = matching.before.nodes[bs[0]], matching.after.nodes[as_[0]]
        if len(members) == 2 and old.target == new.target:
            matching.pair(bs[0], as_[0], evidence[bs[0]])
            continue
        for b in bs:
            matching.join(b, as_[0], evidence[b])
        for a in as_:
            matching.join(bs[0], a, evidence[bs[0]])


def families(matching: Matching) -> list[Family]:
    """Group unmatched nodes by their nearest common ancestor, or else by debug handle."""
    sides = (matching.before, matching.after)
    lines: list[dict[int, list[Hashable]]] = []
    for side, free in zip(sides, matching.unmatched(), strict=True):
        lines.append({i: _lineage(side, i) for i in free if _traceable(side, i)})
    known = [{key for line in side.values() for key in line} for side in lines]
    members: dict[Any, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for which in (0, 1):
        for index, line in lines[which].items():
            shared = next((key for key in line if key in known[1 - which]), None)
            if shared is not None:
                members[shared][which].append(index)
    return [
        Family(bs, as_, "debug_handle" if key[0] == "handle" else "from_node")
        for key, (bs, as_) in members.items()
        if bs and as_
    ]


def _lineage(side: Side, index: int) -> list[Hashable]:
    call, node = side.calls[index], side.nodes[index]
    line: list[Hashable] = [(*_key(s), s.target) for s in ancestors(call.from_node)]
    if isinstance(call.debug_handle, int):
        # Later stages reuse handle numbers, so the module and source must agree too.
        line.append(("handle", call.debug_handle, node.module, tuple(node.source)))
    return line


def pair_within(matching: Matching, family: Family) -> None:
    """Pair the members of a family that are plainly the same op."""
    old, new = matching.before.nodes, matching.after.nodes
    by_op = matching.by_key(family.before, family.after, lambda side, i: side.nodes[i].look.label)
    for bs, as_ in by_op:
        if len(bs) != len(as_) or matching.in_place(bs[0], as_[0]):
            continue
        # A partitioner keeps names and changes the order. A retrace does the opposite.
        if Counter(old[b].name for b in bs) == Counter(new[a].name for a in as_):
            bs.sort(key=lambda b: old[b].name)
            as_.sort(key=lambda a: new[a].name)
        for b, a in zip(bs, as_, strict=True):
            matching.pair(b, a, family.evidence)


def join_rest(matching: Matching, family: Family) -> None:
    """Join a family's unmatched nodes into one rewrite, if both graphs have some."""
    bs = list(filter(matching.free_before, family.before))
    as_ = list(filter(matching.free_after, family.after))
    if bs and as_:
        for b in bs:
            matching.join(b, as_[0], family.evidence)
        for a in as_:
            matching.join(bs[0], a, family.evidence)
