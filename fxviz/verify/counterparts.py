"""Finds, for each node of a stage, the nodes of the reference whose value it should have.

Links say which nodes became which. They do not say which value of a rewrite is its result, nor
that a convolution has taken over the job of a batch norm that is gone. So a node gets a few
candidates here, and a run takes the one whose numbers are nearest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..matching.side import Side, is_call
from ..model.change import Link
from ..model.graph import Graph, Node, StageLinks

# Past this many results of one rewrite, each is compared only with what its users read before.
_MOST_CANDIDATES = 16
# How many removed nodes in a row may have been folded into the one before them.
_LONGEST_FOLD = 4


class Candidates(NamedTuple):
    ids: tuple[str, ...]
    # Whether it surely stands for the first, so that another shape is an error.
    sure: bool
    # Whether no pass has edited or replaced it since the reference.
    kept: bool = False


Counterparts = dict[str, Candidates]


def of_reference(graph: Graph) -> Counterparts:
    return {id: Candidates((id,), True, True) for id in graph.by_id}


def advance(earlier: Counterparts, change: StageLinks) -> Counterparts:
    """Derive the counterparts of `change.after` from those of `change.before`."""
    found: Counterparts = {}
    rest: list[Link] = []
    olds, news = change.before.by_id, change.after.by_id
    for link in change.links:
        if len(link.before) == 1 and (len(link.after) == 1 or link.kind == "kept"):
            if own := earlier.get(link.before[0]):
                # A new spelling runs another kernel, which may be the one at fault.
                old, new = olds[link.before[0]], news[link.after[0]]
                is_same = old.target == new.target and len(old.refs) == len(new.refs)
                if link.kind != "kept" or (not is_same and is_call(old) and is_call(new)):
                    own = own._replace(kept=False)
                for id in link.after:
                    found[id] = own
        else:
            rest.append(link)
    if rest:
        _Rewrites(earlier, change, found).add(rest)
    return found


def _by_module(graph: Graph, ids: Sequence[str]) -> dict[tuple[str, int], list[str]]:
    found: dict[tuple[str, int], list[str]] = {}
    for node in filter(is_call, map(graph.by_id.__getitem__, ids)):
        found.setdefault((node.module, node.scope.call if node.scope else 0), []).append(node.id)
    return found


class _Rewrites:
    def __init__(self, earlier: Counterparts, change: StageLinks, found: Counterparts) -> None:
        self.earlier, self.change, self.found = earlier, change, found
        self.old, self.new = Side(change.before), Side(change.after)
        self.slots: dict[int, dict[int, int]] = {}

    def add(self, links: list[Link]) -> None:
        for link in links:
            if link.before and link.after:
                self._replaced(link)
        for link in links:
            if not link.before:
                self._added(self.change.after.by_id[link.after[0]])
            elif not link.after:
                self._removed(self.change.before.by_id[link.before[0]])
            elif self._may_be_a_fold(link):
                for node in self.old.exits(link.before)[:_MOST_CANDIDATES]:
                    self._removed(node, link)
        for node in (self.change.after.by_id[id] for link in links for id in link.after):
            is_observer = node.look.form == "quantize" and node.op == "call_module"
            if is_observer or node.look.form == "dequantize":
                self._passed_on(node)

    def _may_be_a_fold(self, link: Link) -> bool:
        """Tell whether only quantise ops and weights replace an op, which was then folded."""
        forms = {self.change.after.by_id[id].look.form for id in link.after}
        return forms <= {"quantize", "dequantize", "weight"}

    def _in_reference(self, nodes: list[Node]) -> tuple[str, ...]:
        known = filter(None, (self.earlier.get(node.id) for node in nodes))
        return tuple(dict.fromkeys(id for candidates in known for id in candidates.ids))

    def _replaced(self, link: Link) -> None:
        # Rewrites of layers in a row are one link, but each module still has its own result.
        olds, news = (
            _by_module(self.change.before, link.before),
            _by_module(self.change.after, link.after),
        )
        if len(olds) > 1 and olds.keys() <= news.keys():
            for module, ids in olds.items():
                self._pair_results(ids, news[module], sure=False)
        self._pair_results(link.before, link.after, sure=True)

    def _pair_results(self, before: Sequence[str], after: Sequence[str], sure: bool) -> None:
        olds, news = self.old.exits(before), self.new.exits(after)
        # Any more than there were results are steps on the way, which other ops share.
        results = sum(len(node.outputs) or 1 for node in olds)
        for node in news[-results:] if results else ():
            candidates = olds if len(olds) <= _MOST_CANDIDATES else self._read_before(node)
            if ids := self._in_reference(candidates):
                self.found[node.id] = Candidates(ids, sure and len(candidates) == 1)

    def _added(self, node: Node) -> None:
        """Pair a node that was inserted on an edge with the value that the edge had."""
        if is_call(node) and not self.new.is_border(self.change.after.positions[node.id]):
            olds = [old for old in self._read_before(node) if old.look.form != "weight"]
            if ids := self._in_reference(olds):
                self.found[node.id] = Candidates(ids, False)

    def _passed_on(self, node: Node) -> None:
        """Pair an observer, or a quantise and dequantise pair, with the value that it is given."""
        index = self.change.after.positions[node.id]
        for _ in range(1 if node.op == "call_module" else 2):
            index = next((each.node for each in self.new.inputs_of(index)), index)
        maker = self.new.nodes[index]
        if maker.look.form not in ("weight", "dequantize") and (given := self.found.get(maker.id)):
            own = self.found.get(node.id, given)
            self.found[node.id] = Candidates(tuple(dict.fromkeys(own.ids + given.ids)), False)

    def _removed(self, node: Node, within: Link | None = None) -> None:
        """Offer a removed node to the nodes that fed it, since it may have been folded into one."""
        if (
            not is_call(node)
            or node.look.form == "check"
            or not (ids := self._in_reference([node]))
        ):
            return
        pending = [(self.change.before.positions[node.id], 0)]
        for index, distance in pending:
            for source in self.old.inputs_of(index)[:2]:
                old = self.old.nodes[source.node]
                link = self.change.by_before[old.id]
                if (not link.after or link is within) and distance < _LONGEST_FOLD:
                    pending.append((source.node, distance + 1))
                for id in (
                    link.after if is_call(old) and len(link.after) <= _MOST_CANDIDATES else ()
                ):
                    if (own := self.found.get(id)) and len(own.ids) < _MOST_CANDIDATES:
                        self.found[id] = own._replace(ids=tuple(dict.fromkeys(own.ids + ids)))

    def _read_before(self, node: Node) -> list[Node]:
        """List the nodes that this node's users read in its place before the change."""
        index, found = self.change.after.positions[node.id], []
        for user in self.new.users_of(index)[:_MOST_CANDIDATES]:
            link = self.change.by_after[self.new.nodes[user].id]
            if len(link.before) == len(link.after) == 1:
                if user not in self.slots:
                    old = self.old.inputs_of(self.change.before.positions[link.before[0]])
                    new = self.new.inputs_of(user)
                    pairs = zip(new, old, strict=True) if len(old) == len(new) else ()
                    self.slots[user] = {now.node: then.node for now, then in pairs}
                if index in self.slots[user]:
                    found.append(self.old.nodes[self.slots[user][index]])
        return found
