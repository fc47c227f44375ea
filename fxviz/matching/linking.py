"""Links two graphs, trying each kind of evidence from the most to the least certain."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from ..model.change import Change, Link, LinkKind
from ..model.graph import Graph, Node, StageLinks
from . import ancestry
from .pairs import Groups, Matching, weakest
from .rewrites import Move, RewriteFinder
from .side import is_call, sides_of
from .structure import StructureMatcher, pair_signatures


def match(before: Graph, after: Graph, moves: Sequence[Move] = ()) -> Change:
    """Link two graphs' nodes. `moves` is what a replace hook recorded between them."""
    matching = Matching(*sides_of(before, after))
    _pair_identical(matching)
    edited = bool(matching.forward)
    pair_signatures(matching)

    descendants = ancestry.descendants(matching)
    ancestry.link_descendants(matching, [d for d in descendants if not matching.in_place(*d[:2])])
    families = ancestry.families(matching)
    for family in families:
        ancestry.pair_within(matching, family)
    StructureMatcher(matching).run()

    rewrites = RewriteFinder(matching, moves)
    if edited:  # Hooks know a rewrite's extent better than copied metadata does.
        rewrites.run([d for d in descendants if matching.in_place(*d[:2])])
    for family in families:
        ancestry.join_rest(matching, family)
    if not edited:
        rewrites.run([])
    return Change(before, after, matching.links("identity" if edited else "structure"))


def match_part(whole: Graph, part: Graph) -> Change:
    """Link a graph to a part that was copied from it with the same names, such as a partition."""

    def key(node: Node) -> tuple[str | None, ...]:
        if node.look.form == "weight":
            return (node.name,)
        return node.name, node.target, node.meta.get("from_node"), node.meta.get("debug_handle")

    names = {
        node.name for node in part.by_id.values() if is_call(node) or node.look.form == "weight"
    }
    if [(n.name, n.target) for n in whole.nodes] == [(n.name, n.target) for n in part.nodes]:
        return match(whole, part)  # A backend was given all of it.
    old = {key(node): id for id, node in whole.by_id.items() if node.name in names}
    links = [
        Link("kept", (found,), (id,), "structure")
        if (found := old.pop(key(node), None))
        else Link("added" if is_call(node) else "wiring", (), (id,), "structure")
        for id, node in part.by_id.items()
    ]
    taken = {id for link in links for id in link.before}
    if rest := tuple(id for id in whole.by_id if id not in taken):
        links.append(Link("elsewhere", rest, (), "structure"))
    return Change(whole, part, links)


def _pair_identical(matching: Matching) -> None:
    # A body that several nodes call is read once for each, so a live node may come again.
    places: dict[Any, deque[int]] = defaultdict(deque)
    for b, node in enumerate(matching.before.nodes):
        if node.live is not None:
            places[id(node.live)].append(b)
    for a, node in enumerate(matching.after.nodes):
        if waiting := places.get(id(node.live)):
            matching.pair(waiting.popleft(), a, "identity")


def compose(first: StageLinks, second: StageLinks) -> Change:
    """Join two changes into one, from the start of `first` to the end of `second`.

    Links that share a node of the middle graph merge, and take the weakest evidence among them. The
    viewer has the same rule, and both are tested against `tests/samples/changes.json`.
    """
    links = first.links + second.links
    made = {id: index for index, link in enumerate(first.links) for id in link.after}
    groups = Groups()
    for index, link in enumerate(links):
        groups.find(index)
        for id in link.before if index >= len(first.links) else ():
            groups.join(index, made[id])
    result = []
    for members in groups.sets():
        before = [id for m in members if m < len(first.links) for id in links[m].before]
        after = [id for m in members if m >= len(first.links) for id in links[m].after]
        before.sort(key=first.before.positions.__getitem__)
        after.sort(key=second.after.positions.__getitem__)
        kinds = {links[m].kind for m in members}
        evidence = weakest(links[m].evidence for m in members)
        if before and after:
            kind: LinkKind = "modified" if "modified" in kinds else "kept"
            kind = kind if kinds <= {"kept", "modified"} else "replaced"
            result.append(Link(kind, tuple(before), tuple(after), evidence))
        else:
            is_wiring = kinds <= {"kept", "wiring"}
            kind = "wiring" if is_wiring else "elsewhere" if "elsewhere" in kinds else "removed"
            result += [Link(kind, (id,), (), evidence) for id in before]
            kind = "wiring" if is_wiring else "added"
            result += [Link(kind, (), (id,), evidence) for id in after]
    return Change(first.before, second.after, result)
