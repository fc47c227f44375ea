"""Names the op that a user would fix, and counts the partitions that would then be left.

torch's and ExecuTorch's partitioners start at a graph's end, and merge supported nodes unless that
would make a cycle. Two nodes are thus apart just where a path between them leaves the backend, and
there are as many partitions as the most times that any one path enters it. One backward sweep
counts that: a node's *level* is odd inside the backend and even outside, and goes up by one at
each border. The sweep carries a level for each set of ops that is asked about, all at once.

A partitioner in `per_op_mode` merges nothing, so its partitions count as outside the backend. Where
the sweep does not give today's number of partitions, it says nothing about another lowering. That
is so with a tied embedding: XNNPACK's partitioner sees a cycle through the weight, and merges the
layer that shares it with nothing.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from ..matching.side import Side, is_call, runs_in_place
from ..model.graph import Graph, Node
from ..ops.backends import PER_OP_MODE, is_closed_delegate, is_conversion

Levels = tuple[int, ...]


class Merge(NamedTuple):
    """What would follow if a backend took some nodes."""

    # How many fewer partitions there would be, or None if that is unknown.
    saved: int | None
    # Sets of today's partitions that would become one.
    partitions: list[list[str]]


class PartitionCounter:
    """Predicts the partitions of the backend with the most ops. Any other counts as outside it."""

    def __init__(self, graph: Graph) -> None:
        side = Side(graph)
        self.nodes = side.nodes
        unmerged = _unmerged(graph)
        merged = [n for n in self.nodes if _is_taken(n) and n.partition not in unmerged]
        backends = Counter(n.backend for n in merged)
        backend = backends.most_common(1)[0][0] if backends else None
        own = {n.id for n in merged if n.backend == backend}
        # True inside the backend, False outside it, and None for what only passes values on.
        self.inside = [n.id in own if n.status else None for n in self.nodes]
        self.users = [list(dict.fromkeys(users)) for users in side.users]
        for index, node in enumerate(self.nodes):
            if node.look.form == "scratch":  # A getitem reads the memory that an op wrote into.
                picks = [u for u in self.users[index] if self.nodes[u].look.form == "pick"]
                for user in set(self.users[index]).difference(picks):
                    self.users[user] += picks
        # The body of control flow is partitioned by itself.
        self.regions = [_region(node.graph) for node in self.nodes]

    def _sweep(self, taken: Sequence[Collection[str]]) -> list[Levels]:
        """Compute each node's level as it is today, and then with each set of ids delegated."""
        asked: dict[str, set[int]] = defaultdict(set)
        for column, ids in enumerate(taken, 1):
            for name in ids:
                asked[name].add(column)
        zeros = (0,) * (len(taken) + 1)
        levels: list[Levels] = [zeros] * len(self.nodes)
        odd: set[int] = set()  # The id() of each tuple whose levels are all odd already.
        for index in reversed(range(len(self.nodes))):
            level = zeros
            for user in self.users[index]:
                if (later := levels[user]) is not level:
                    level = later if level is zeros else tuple(map(max, level, later))
            inside = self.inside[index]
            if inside and id(level) not in odd:
                level = tuple([each | 1 for each in level])
                odd.add(id(level))
            elif inside is False:
                columns = asked.get(self.nodes[index].id, ())
                level = tuple([x | 1 if c in columns else x + (x & 1) for c, x in enumerate(level)])
            levels[index] = level
        return levels

    def merges(self, taken: Sequence[Collection[str]]) -> list[Merge]:
        """Predict what would follow if the backend took each set of node ids."""
        if not taken:
            return []
        by_region: dict[Graph, dict[int, Levels]] = defaultdict(dict)
        by_partition: dict[tuple[Graph, str], dict[int, Levels]] = defaultdict(dict)
        for index, level in enumerate(self._sweep(taken)):
            region, partition = self.regions[index], self.nodes[index].partition
            by_region[region][id(level)] = level
            if self.inside[index] and partition:
                by_partition[region, partition][id(level)] = level
        deepest = (_deepest(levels) for levels in by_region.values())
        counts = [sum((x + 1) // 2 for x in column) for column in zip(*deepest, strict=True)]
        places = {key: _deepest(levels) for key, levels in by_partition.items()}
        if not places or counts[0] != len(places):
            return [Merge(None, []) for _ in taken]
        found = []
        for column in range(1, len(taken) + 1):
            together: dict[tuple[Graph, int], list[str]] = defaultdict(list)
            for (region, partition), level in places.items() if counts[column] < counts[0] else ():
                together[region, level[column]].append(partition)
            merged = [names for names in together.values() if len(names) > 1]
            found.append(Merge(counts[0] - counts[column], merged))
        return found

    def gaps(self) -> list[list[Node]]:
        """List the fallbacks that stand in each gap between two partitions."""
        found: dict[tuple[Graph, int], list[Node]] = defaultdict(list)
        for index, (level,) in enumerate(self._sweep([])):
            if self.nodes[index].status == "fallback" and level:
                found[self.regions[index], level].append(self.nodes[index])
        return list(found.values())


def _deepest(levels: dict[int, Levels]) -> Levels:
    return tuple(map(max, zip(*levels.values(), strict=True)))


def _is_taken(node: Node) -> bool:
    return node.status == "delegated" or is_closed_delegate(node)


def _unmerged(graph: Graph) -> set[str | None]:
    """Find the partitions that were made in `per_op_mode`, or may have been."""
    if marked := graph.overlays.get(PER_OP_MODE):
        return {graph.by_id[id].partition for id in marked.values}
    nodes = graph.by_id.values()
    taken = [n for n in nodes if _is_taken(n) and n.backend == "XnnpackBackend"]
    tags = {node.partition: node.meta.get("delegation_tag") for node in taken}
    if any(tags.values()) or any(node.reason and not is_conversion(node) for node in nodes):
        # With no recording, only the tags tell. Merging numbers them from the graph's end.
        ascends = len(tags) > 1 and all(tag == f"tag{n}" for n, tag in enumerate(tags.values()))
        return set(tags) if ascends else set()
    # ExecuTorch saves no tags. Only two matches in one partition prove that they merge.
    matches = Counter(node.partition for node in taken if not _COMPANION.search(node.target))
    return set() if max(matches.values(), default=0) > 1 else set(tags)


# The ops that XNNPACK may take in one match with another op, and those that it adds in a blob.
_COMPANION = re.compile(
    r"quantize|qparams|convert|permute|transpose|view|reshape|expand|copy|concatenate"
    r"|relu|clamp|hardtanh|batch_norm|\badd\b",
    re.IGNORECASE,
)


def _region(graph: Graph) -> Graph:
    return _region(graph.caller.graph) if graph.caller and runs_in_place(graph) else graph


_NUMBER = re.compile(r"_\d+$")
_OPERATOR = re.compile(r"(?:<\w+: )?\w+\.(\w+)\.\w+(?:>.*)?", re.DOTALL)


def origin_of(node: Node) -> str:
    """Name the user's op behind a node: `softplus` for its `log1p`. A fused op names itself."""
    if is_conversion(node):  # torch gives it the history of the op whose result it converts.
        return node.look.label
    earliest, is_fused = _earliest(node)
    return earliest.look.label if is_fused else _origin_from_metadata(earliest)


def call_of(node: Node) -> Hashable:
    """Give a key that is equal for the nodes that one call of the user's op became."""
    earliest, _ = _earliest(node)
    if origin_of(node) == earliest.look.label:
        return earliest
    # torch numbers each call in `torch_fn`.
    return earliest.meta.get("torch_fn"), earliest.scope


def _earliest(node: Node) -> tuple[Node, bool]:
    """Follow a node back while it came from one op. Also say whether it then came from several."""
    while (change := node.graph.root.incoming) and change.linked:
        olds = (change.before.by_id[id] for id in change.by_after[node.id].before)
        calls = [old for old in olds if is_call(old) and old.look.form in ("op", node.look.form)]
        # When two lowerings are compared, the first is not an earlier stage of the second.
        is_other_lowering = not change.before.inherits_status and not change.after.keeps_decisions
        if is_other_lowering and any(old.status for old in calls):
            break
        # An observer is a module, and no op.
        if len(calls) != 1 or calls[0].op == "call_module":
            return node, len(calls) > 1
        node = calls[0]
    return node, False


def _origin_from_metadata(node: Node) -> str:
    """Name a node's origin with no earlier stage, from the ancestors in torch's `from_node`."""
    snapshot = node.graph.root.snapshot
    if snapshot and node.id in snapshot.calls:
        return _first_op(snapshot.calls[node.id].from_node) or node.look.label
    return _origin_from_file(node) or node.look.label


def _first_op(sources: Sequence[Any]) -> str:
    """Name the earliest ancestor that is an operator. Its node may be named for a variable."""
    op = ""
    while sources:
        source, sources = sources[0], sources[0].from_node
        # A weight or a submodule has a dotted target too, and is named for it.
        is_path = source.name.startswith(source.target.replace(".", "_"))
        if not is_path and (found := _OPERATOR.fullmatch(source.target)):
            op = found[1]
    return op


def _origin_from_file(node: Node) -> str:
    """Name a saved node's origin. A file has only its ancestors' names, so check `torch_fn` too."""
    chain = node.meta.get("from_node", "").partition(",")[0].split(" ← ")
    called = re.search(r"\.(\w+)\W*$", node.meta.get("torch_fn", ""))
    if called and called[1] in (_NUMBER.sub("", name) for name in chain):
        return called[1]
    root = node.graph.root
    found = None if "origin" in root.user_overlays else root.overlays.get("origin")
    return str(found.values.get(node.id, "")) if found else ""
