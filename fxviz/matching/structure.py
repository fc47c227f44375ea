"""Pairs nodes by what they compute and by their neighbours, for graphs with no shared history.

Names only break ties. After a decomposition, most shared names belong to another module.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from ..model.graph import Node
from ..ops.builder import FROZEN
from .pairs import Matching
from .side import Side, is_call, runs_in_place


def pair_signatures(matching: Matching) -> None:
    """Pair weights by their names in the model, and inputs and the output by name or position."""
    old, new = matching.before.nodes, matching.after.nodes
    if _are_copies(matching.before, matching.after):
        for index in range(len(old)):
            matching.pair(index, index, "structure")
        return
    gone, fresh = matching.unmatched()
    _pair_weights(matching, gone, fresh)
    if matching.before.as_printed:
        _pair_placeholders(matching)
        gone, fresh = matching.unmatched()
    for form in ("input", "output"):
        bs = [b for b in gone if old[b].look.form == form and not old[b].graph.caller]
        as_ = [a for a in fresh if new[a].look.form == form and not new[a].graph.caller]
        named = {new[a].name: a for a in as_}
        for b in bs:
            if old[b].name in named:
                matching.pair(b, named[old[b].name], "structure")
        bs, as_ = list(filter(matching.free_before, bs)), list(filter(matching.free_after, as_))
        if len(bs) == len(as_):
            for b, a in zip(bs, as_, strict=True):
                if form == "output" or not matching.in_place(b, a):
                    matching.pair(b, a, "structure")


def _are_copies(before: Side, after: Side) -> bool:
    """Return whether two files list the same nodes in the same order."""
    if before.graph.snapshot or after.graph.snapshot or len(before.nodes) != len(after.nodes):
        return False

    def entry(side: Side, index: int) -> tuple[Any, ...]:
        node = side.nodes[index]
        what = node.id, node.op, node.target, node.module, node.outputs
        return *what, list(node.refs), side.literals(index)

    return all(entry(before, index) == entry(after, index) for index in range(len(before.nodes)))


def _pair_weights(matching: Matching, gone: list[int], fresh: list[int]) -> None:
    """Pair weights of the same name and shape in order. Copies and unnamed weights can repeat."""

    def key(side: Side, index: int) -> Hashable:
        node = side.nodes[index]
        shape = node.outputs[0].shape if node.outputs else None
        if node.look.form != "weight":
            return None
        # A quantised weight has the name of the float one, though it is another tensor.
        frozen = FROZEN.search(node.target)
        return (frozen[0], shape) if frozen else (node.module, node.look.label, shape)

    new = matching.after.nodes
    for bs, as_ in matching.by_key(gone, fresh, key):
        for b, a in zip(bs, as_, strict=False):
            matching.pair(b, a, "structure")
        for a in as_[len(bs) :] if bs else ():
            is_named = new[a].look.label != new[a].role
            if is_named and new[a].graph is not new[as_[0]].graph:
                matching.join(bs[0], a, "structure")
                matching.join(bs[0], as_[0], "structure")


def _pair_placeholders(matching: Matching) -> None:
    """Pair placeholders by name, since text with no signature shows a weight as an input."""
    old, new = matching.before.nodes, matching.after.nodes
    gone, fresh = matching.unmatched()
    named = {new[a].id: a for a in fresh if new[a].op == "placeholder" and not new[a].graph.caller}
    for b in gone:
        if old[b].op == "placeholder" and old[b].id in named:
            matching.pair(b, named[old[b].id], "structure")


def first_duplicates(side: Side) -> list[int]:
    """Map each node to the first node that makes the same call on the same inputs."""
    first: dict[Hashable, int] = {}
    result = list(range(len(side.nodes)))
    for index, node in enumerate(side.nodes):
        if is_call(node) or node.op == "get_attr":
            inputs = tuple((result[input.node], input.output) for input in side.inputs[index])
            key = (id(node.graph), node.op, node.target, side.literals(index), inputs)
            result[index] = first.setdefault(key, index)
    return result


class StructureMatcher:
    def __init__(self, matching: Matching) -> None:
        self.matching = matching
        self.before, self.after = matching.before, matching.after

    def run(self) -> None:
        matching = self.matching
        gone, fresh = matching.unmatched()
        edited = {id(self.before.live_graph(b)) for b in gone} - {id(None)}
        if not gone or all(id(self.after.live_graph(a)) in edited for a in fresh):
            return
        self._pair_equal_computations()
        self._spread(list(matching.forward.items()))
        for key in (self._by_origin, self._by_call):
            self._spread(self._pair_classes(key))
        self._spread(self._pair_partitions())

    def _pair(self, b: int, a: int) -> bool:
        matching = self.matching
        free = matching.free_before(b) and matching.free_after(a)
        if free and not matching.in_place(b, a):
            matching.pair(b, a, "structure")
            return True
        return False

    def _pair_equal_computations(self) -> None:
        """Pair equal calls on paired inputs. One sweep in program order is enough."""
        before, after, matching = self.before, self.after, self.matching
        first_of = first_duplicates(before)
        gone, fresh = matching.unmatched()
        candidates: dict[Hashable, dict[str, int]] = defaultdict(dict)
        for b in gone:
            node = before.nodes[b]
            if is_call(node) and not _inside_control_flow(node):
                inputs = tuple((first_of[input.node], input.output) for input in before.inputs[b])
                candidates[_call(before, b), inputs][node.name] = b
        for a in fresh:
            node, reads = after.nodes[a], after.inputs[a]
            if _inside_control_flow(node) or any(i.node not in matching.backward for i in reads):
                continue
            inputs = tuple((first_of[matching.backward[i.node]], i.output) for i in reads)
            if named := candidates.get((_call(after, a), inputs)):
                self._pair(named.pop(node.name if node.name in named else next(iter(named))), a)

    def _spread(self, queue: list[tuple[int, int]]) -> None:
        """Extend each pair to its matching neighbours. Inputs go first, as they are unambiguous."""
        old, new = self.before.nodes, self.after.nodes
        upward, downward = queue, queue[:]
        while upward or downward:
            if upward:
                b, a = upward.pop()
                slots = self.matching.slots(b, a)
                found = [(x, y) for x, y in slots if _alike(old[x], new[y], self.before)]
                found += self._bodies(old[b], new[a])
            else:
                found = self._sole_users(*downward.pop())
            for pair in found:
                if self._pair(*pair):
                    upward.append(pair)
                    downward.append(pair)

    def _sole_users(self, b: int, a: int) -> list[tuple[int, int]]:
        bs = list(dict.fromkeys(filter(self.matching.free_before, self.before.users[b])))
        as_ = list(dict.fromkeys(filter(self.matching.free_after, self.after.users[a])))
        classes = self.matching.by_key(bs, as_, _call)
        return [(xs[0], ys[0]) for xs, ys in classes if len(xs) == len(ys) == 1]

    def _bodies(self, old: Node, new: Node) -> list[tuple[int, int]]:
        """Pair the inputs and outputs of two paired calls' subgraphs, and their `getitem` users."""
        found = []
        if old.subgraphs and len(old.subgraphs) == len(new.subgraphs):
            lists = [
                [[n for n in graph.nodes if n.op == op] for graph in graphs]
                for graphs in zip(old.subgraphs, new.subgraphs, strict=True)
                for op in ("placeholder", "output")
            ]
            lists.append([[call.graph.by_id[user] for user in call.users] for call in (old, new)])
            for xs, ys in lists:
                if len(xs) == len(ys):
                    found += [
                        (self.before.graph.positions[x.id], self.after.graph.positions[y.id])
                        for x, y in zip(xs, ys, strict=True)
                        if not is_call(x) or x.look == y.look
                    ]
        return found

    def _pair_classes(self, key: Callable[[Side, int], Hashable]) -> list[tuple[int, int]]:
        """Pair the nodes that share a key in program order, if both graphs have equally many."""
        return [
            pair
            for bs, as_ in self.matching.by_key(*self.matching.unmatched(), key)
            if len(bs) == len(as_)
            for pair in zip(bs, as_, strict=True)
            if self._pair(*pair)
        ]

    @staticmethod
    def _by_origin(side: Side, index: int) -> Hashable:
        node = side.nodes[index]
        place = side.module(node), side.source(node)
        placed = is_call(node) and any(place) and not side.is_border(index)
        return (node.target, place) if placed else None

    @staticmethod
    def _by_call(side: Side, index: int) -> Hashable:
        node = side.nodes[index]
        if not is_call(node) or side.is_border(index):
            return None
        return node.name, _call(side, index), tuple(node.outputs)

    def _pair_partitions(self) -> list[tuple[int, int]]:
        """Pair two partitions if each holds most of the other's ops."""
        shared: Counter[tuple[Any, Any]] = Counter()
        for b, a in self.matching.forward.items():
            old, new = self.before.nodes[b], self.after.nodes[a]
            if is_call(old) and runs_in_place(old.graph) and runs_in_place(new.graph):
                shared[old.graph, new.graph] += 1
        pairs = [
            (self.before.graph.positions[x.caller.id], self.after.graph.positions[y.caller.id])
            for (x, y), count in shared.items()
            if all(2 * count > sum(map(is_call, graph.nodes)) for graph in (x, y))
        ]
        return [pair for pair in pairs if self._pair(*pair)]


def _inside_control_flow(node: Node) -> bool:
    return node.graph.caller is not None and not runs_in_place(node.graph)


def _call(side: Side, index: int) -> Hashable:
    node = side.nodes[index]
    return node.target, side.module(node), side.literals(index)


def _alike(old: Node, new: Node, side: Side) -> bool:
    if old.look.form == "body":
        return new.look.form == "body"
    if old.look.form == "weight":
        return new.look.form == "weight" and old.outputs == new.outputs and old.name == new.name
    return is_call(old) and old.target == new.target and side.module(old) == side.module(new)
