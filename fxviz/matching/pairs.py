"""Holds the matches found so far between two graphs: one-to-one pairs, and rewritten groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from ..model.change import Evidence, Link, LinkKind
from .respelling import settle
from .side import Side

# A link is only as sure as its weakest part.
STRENGTH: tuple[Evidence, ...] = (
    "identity",
    "hook",
    "from_node",
    "provenance",
    "debug_handle",
    "structure",
)


def weakest(evidence: Iterable[Evidence]) -> Evidence:
    return max(evidence, key=STRENGTH.index)


class Groups:
    """Disjoint sets of integers."""

    def __init__(self) -> None:
        self.parent: dict[int, int] = {}

    def find(self, item: int) -> int:
        parent = self.parent
        parent.setdefault(item, item)
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    def join(self, first: int, second: int) -> None:
        self.parent[self.find(first)] = self.find(second)

    def sets(self) -> Iterable[list[int]]:
        members = defaultdict(list)
        for item in sorted(self.parent):
            members[self.find(item)].append(item)
        return members.values()


class Matching:
    """The matches between two graphs. In `groups`, a node of the later graph is `~index`."""

    def __init__(self, before: Side, after: Side) -> None:
        self.before, self.after = before, after
        self.forward: dict[int, int] = {}
        self.backward: dict[int, int] = {}
        self.groups = Groups()
        self.evidence: dict[int, Evidence] = {}
        # Uses that a hook saw move from one surviving node to another, as (before, after).
        self.moved: set[tuple[int, int]] = set()

    def pair(self, b: int, a: int, evidence: Evidence) -> None:
        self.forward[b], self.backward[a] = a, b
        self.evidence[b] = evidence

    def join(self, b: int, a: int, evidence: Evidence) -> None:
        """Put two nodes in one rewrite. A node that is paired brings its partner along."""
        if a in self.backward:
            self.groups.join(self.backward[a], ~a)
        self.groups.join(b, ~a)
        self.evidence.setdefault(b, evidence)

    def by_key(
        self, bs: Iterable[int], as_: Iterable[int], key: Callable[[Side, int], Hashable]
    ) -> list[tuple[list[int], list[int]]]:
        """Group some nodes of both graphs by a key, without those whose key is None."""
        classes: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for which, (side, indexes) in enumerate(((self.before, bs), (self.after, as_))):
            for index in indexes:
                classes[key(side, index)][which].append(index)
        return [members for found, members in classes.items() if found is not None]

    def free_before(self, b: int) -> bool:
        return b not in self.forward and b not in self.groups.parent

    def free_after(self, a: int) -> bool:
        return a not in self.backward and ~a not in self.groups.parent

    def unmatched(self) -> tuple[list[int], list[int]]:
        return (
            list(filter(self.free_before, range(len(self.before.nodes)))),
            list(filter(self.free_after, range(len(self.after.nodes)))),
        )

    def in_place(self, b: int, a: int) -> bool:
        """Return whether both nodes are in one live graph, where a new object means a new node."""
        graph = self.before.live_graph(b)
        return graph is not None and graph is self.after.live_graph(a)

    def slots(self, b: int, a: int) -> Iterator[tuple[int, int]]:
        """Pair the inputs that two nodes have at the same position of the same argument."""
        old, new = self.before.inputs_of(b), self.after.inputs_of(a)
        if len(old) == len(new):
            yield from ((x.node, y.node) for x, y in zip(old, new, strict=True))
            return
        by_arg: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, inputs in enumerate((old, new)):
            for input in inputs:
                by_arg[input.arg][side].append(input.node)
        for xs, ys in by_arg.values():
            if len(xs) == len(ys):
                yield from zip(xs, ys, strict=True)

    def is_modified(self, b: int, a: int) -> bool:
        if self.before.nodes[b].args is self.after.nodes[a].args and self.before.nodes[b].refs:
            # The reader shares `args` only with a node that it found unchanged.
            return False
        old, new = self.before.checksums(b), self.after.checksums(a)
        return bool(old and new and old != new) or self._calls_differ(b, a)

    def _calls_differ(self, b: int, a: int) -> bool:
        old, new = self.before.nodes[b], self.after.nodes[a]
        if old.op in ("placeholder", "get_attr"):
            dtypes = {value.dtype for node in (old, new) for value in node.outputs[:1]}
            numbers = {repr(self.before.scalar(old)), repr(self.after.scalar(new))}
            if len(dtypes - {None}) > 1 or len(numbers - {"None"}) > 1:
                return True
            return old.live is new.live and old.live is not None and old.target != new.target
        if (old.op, old.target) != (new.op, new.target):
            return True
        # Text names a submodule, but gives neither its class nor its weights.
        if not self.before.as_printed and (
            old.look.weights != new.look.weights
            or (old.op == "call_module" and old.look.label != new.look.label)
        ):
            return True
        if old.args != new.args and self.before.literals(b) != self.after.literals(a):
            return True
        # An input that was itself replaced, removed or inserted is that node's change.
        return any(
            self.forward.get(x, y) != y and y in self.backward and (x, y) not in self.moved
            for x, y in self.slots(b, a)
        )

    def links(self, otherwise: Evidence) -> list[Link]:
        old, new = self.before.nodes, self.after.nodes
        links = []
        kind: LinkKind
        for members in self.groups.sets():
            bs, as_ = [m for m in members if m >= 0], [~m for m in reversed(members) if m < 0]
            evidence = weakest(self.evidence[b] for b in bs if b in self.evidence)
            # A weight that several partitions use is copied into each.
            copied = len(bs) == 1 and bs[0] in self.forward and old[bs[0]].look.form == "weight"
            kind = "kept" if copied else "replaced"
            links.append(
                Link(kind, tuple(old[b].id for b in bs), tuple(new[a].id for a in as_), evidence)
            )
        for b, a in self.forward.items():
            if b not in self.groups.parent:
                kind = "modified" if self.is_modified(b, a) else "kept"
                links.append(Link(kind, (old[b].id,), (new[a].id,), self.evidence[b]))
        gone, fresh = self.unmatched()
        links += [Link("removed", (old[b].id,), (), otherwise) for b in gone]
        links += [Link("added", (), (new[a].id,), otherwise) for a in fresh]
        return settle(self.before, self.after, links)
