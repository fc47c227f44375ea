"""Finds which new nodes took the place of which old ones.

An anchor is an old node whose uses went to another node: a hook saw them move, or a surviving
user now reads something else in its place. From the anchors, each rewrite grows upstream over
the vanished and the new nodes that nothing outside it uses. It stops at other anchors, which
keeps adjacent firings of one pattern apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..model.change import Evidence
from .pairs import Matching
from .side import Side, is_call
from .structure import first_duplicates


class Move(NamedTuple):
    """Records that the uses of one live node moved to another."""

    source: Any
    heir: Any
    # Whether `heir` was an input of the source, which was thus skipped and not replaced.
    bypass: bool


class RewriteFinder:
    def __init__(self, matching: Matching, moves: Sequence[Move]) -> None:
        self.matching = matching
        self.before, self.after = matching.before, matching.after
        self.moves = moves
        # Nodes that belong to no rewrite: a bypassed no-op, and an insertion as `~index`.
        self.apart: set[int] = set()
        # Members of the rewrites that were found here, and so may grow.
        self.anchored: set[int] = set()
        self.skips: set[tuple[int, int]] = set()
        self.skipped_to: dict[int, int | None] = {}

    def run(self, known: Sequence[tuple[int, int, Evidence]]) -> None:
        matching = self.matching
        anchors = self._hooked()
        hooked = {b for b, _, _ in anchors}
        anchors += [anchor for anchor in known if anchor[0] not in hooked]
        for b, a in list(matching.forward.items()):
            if self.before.nodes[b].args is self.after.nodes[a].args:
                continue
            evidence: Evidence = "identity" if matching.evidence[b] == "identity" else "structure"
            for x, y in matching.slots(b, a):
                if matching.forward.get(x) != y and x not in hooked:
                    anchors.append((x, y, evidence))
        gone, fresh = map(set, matching.unmatched())
        for b, a, evidence in anchors:  # Merging duplicates appends more.
            if (b, a) in self.skips and a in fresh and not self._has_weights(b):
                self.apart.add(b)
            elif b in gone and a in fresh:
                matching.join(b, a, evidence)
                self.anchored |= {b, ~a}
            elif a in fresh:
                self.apart.add(~a)
            elif b in gone and matching.free_before(b):
                anchors += self._bypassed(b, a, evidence)
        self._grow(self.after, lambda index: ~index, matching.free_after)
        self._grow(self.before, lambda index: index, matching.free_before)

    def _hooked(self) -> list[tuple[int, int, Evidence]]:
        if not self.moves:
            return []
        old = {node.live: b for b, node in enumerate(self.before.nodes)}
        new = {node.live: a for a, node in enumerate(self.after.nodes)}
        # Walk backwards, so that a node that was added and then replaced leads to its successor.
        successors: dict[Any, dict[int, bool]] = defaultdict(dict)
        for source, heir, bypass in reversed(self.moves):
            if bypass and source in old:
                self.apart.add(old[source])
                self.skipped_to[old[source]] = old.get(heir)
            later = {new[heir]: False} if heir in new else successors.get(heir, {})
            successors[source].update({a: bypass or skipped for a, skipped in later.items()})
        anchors: list[tuple[int, int, Evidence]] = []
        for source, found in successors.items():
            if source in old:
                anchors += [(old[source], a, "hook") for a in found]
                self.skips.update((old[source], a) for a, bypass in found.items() if bypass)
            elif source in new:
                self.apart.update(~a for a in found)
        # A node that still has other users was not replaced. One of its users was rewired.
        survivors = (live for live in successors if live in old and live in new)
        in_use = {old[live] for live in survivors if self.after.nodes[new[live]].users}
        self.matching.moved.update((b, a) for b, a, _ in anchors if b not in in_use)
        return anchors

    @cached_property
    def _duplicates(self) -> list[int]:
        return first_duplicates(self.before)

    def _bypassed(self, b: int, a: int, evidence: Evidence) -> list[tuple[int, int, Evidence]]:
        """Handle a node `b` whose uses moved to an existing node, and return any new anchors."""
        matching = self.matching
        survivor = matching.backward.get(a)
        if survivor is not None and self._duplicates[survivor] == self._duplicates[b]:
            matching.join(b, a, evidence)
            return [(x, y, evidence) for x, y in matching.slots(b, a) if x not in matching.forward]
        # As when a batch norm is folded into the weights of the convolution before it.
        if survivor is not None and self._absorbs(survivor, a, b):
            matching.join(b, a, evidence)
            self.anchored |= {b, survivor, ~a}
        else:
            self.apart.add(b)
        return []

    def _has_weights(self, b: int) -> bool:
        nodes = self.before.nodes
        used = (nodes[input.node].look.form for input in self.before.inputs[b])
        return bool(nodes[b].look.weights) or "weight" in used

    def _absorbs(self, survivor: int, a: int, b: int) -> bool:
        if not self._has_weights(b) or set(self.before.users[survivor]) != {b}:
            return False
        mine, theirs = self.before.graph.snapshot, self.after.graph.snapshot
        return self.matching.is_modified(survivor, a) or bool(
            mine
            and theirs
            and mine.weights_differ(self.before.nodes[survivor], self.after.nodes[a])
        )

    def _users(self, side: Side, index: int) -> list[int]:
        """List a node's users, looking through bypassed and inserted nodes."""
        found, pending = [], [(index, user) for user in side.users[index]]
        for source, user in pending:
            inserted = side is self.after and ~user in self.apart and self.matching.free_after(user)
            if inserted or (side is self.before and self.skipped_to.get(user) in (source, index)):
                pending += [(user, further) for further in side.users[user] if further > user]
            else:
                found.append(user)
        return found

    def _grow(self, side: Side, member: Any, is_free: Any) -> None:
        groups = self.matching.groups
        for index in reversed(range(len(side.nodes))) if self.anchored else ():
            node, item = side.nodes[index], member(index)
            if not is_free(index) or item in self.apart or node.role == "input":
                continue
            # Users that are dead, or are only checks, went or came with the rest.
            users = [
                u for u in self._users(side, index) if not is_free(u) or member(u) in self.apart
            ]
            if not users or any(member(user) not in self.anchored for user in users):
                continue
            # A new op that serves several anchors, as a merged projection does, makes them one
            # rewrite. So does an old op whose outputs were replaced one by one.
            unites = is_call(node) and (
                bool(node.refs)
                if side is self.after
                else all(side.nodes[user].look.form == "pick" for user in users)
            )
            if unites or len({groups.find(member(user)) for user in users}) == 1:
                self.anchored.add(item)
                for user in users:
                    groups.join(item, member(user))
