"""Counts what was delegated, and ranks the fallbacks by what fixing them would gain."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..matching.side import Side
from ..model.change import follow
from ..model.graph import Graph, Node
from ..model.parts import Value, bytes_per_element
from ..model.sizes import largest_size
from ..ops.backends import is_closed_delegate, is_conversion
from ..report import Cell, Quantity, Report, Rows, counted
from .borders import with_conversions
from .fixes import Merge, PartitionCounter, origin_of

# Only this many sets of ops that stand between partitions are tried together, commonest first.
_MOST_GAPS = 24


class Counts(NamedTuple):
    """How many ops have each status: `delegated`, `fallback`, `partial` and `unknown`."""

    delegated: int
    fallback: int
    partial: int
    unknown: int


class Fallback(NamedTuple):
    """All the fallbacks of one operator, counted as if it alone were fixed.

    Attributes:
        op: The operator.
        nodes: Its nodes that fell back, wholly or in part.
        borders: How many tensors pass between these nodes and a partition.
        bytes: The size of those tensors, or None where a symbolic size has no bound.
        time_ms: The time of these nodes, once it is measured.
        reasons: Why they fell back.
        partitions_saved: How many fewer partitions there would be if they were delegated. It is
            negative where they would make new ones, and None where it cannot be known.
        origin: The op that the user wrote, or several with commas between them.
        bytes_at_most: Whether `bytes` is an upper bound, because a size is dynamic.
    """

    op: str
    nodes: list[Node]
    borders: int
    bytes: int | None
    time_ms: float | None
    reasons: list[str]
    partitions_saved: int | None
    origin: str
    bytes_at_most: bool


class Fix(NamedTuple):
    """Ops that the user wrote, and what delegating all of their fallbacks would gain.

    Attributes:
        ops: One op, or several that pay only together.
        partitions_saved: How many fewer partitions there would be, or None if that is unknown.
        nodes: The fallbacks that these ops became.
        time_ms: The time of those nodes, once it is measured.
        reasons: Why they fell back.
    """

    ops: tuple[str, ...]
    partitions_saved: int | None
    nodes: list[Node]
    time_ms: float | None
    reasons: list[str]
    # Sets of today's partitions that would become one.
    merges: list[list[str]]

    @property
    def name(self) -> str:
        return " + ".join(self.ops)


class Delegation(NamedTuple):
    """What `Document.delegation` returns. It prints as a report, and displays as a table.

    Both lists have the best first: by time once it is measured, and then by the partitions saved.

    Attributes:
        partitions: How many partitions there are.
        total: The counts of all ops.
        by_op: The counts for each operator.
        by_module: The counts for each module's path.
        fallbacks: An entry for each operator that fell back.
        fixes: The fallbacks, grouped by the op that the user wrote. Quantise and dequantise ops
            are not among them.
    """

    graph: Graph
    partitions: int
    total: Counts
    by_op: dict[str, Counts]
    by_module: dict[str, Counts]
    fallbacks: list[Fallback]
    fixes: list[Fix]

    @property
    def closed(self) -> int:
        """How many delegates hold an unknown number of ops. Each counts as one `unknown`."""
        return sum(n.status == "unknown" and is_closed_delegate(n) for n in self.graph.walk())

    @property
    def _headline(self) -> str:
        where = f" in {counted(self.partitions, 'partition')}" if self.partitions else ""
        closed, total = self.closed, self.total
        delegated = str(total.delegated)
        if closed:
            delegated = f"more than {delegated}" if total.delegated else "an unknown number of"
        text = f"{delegated} ops delegated{where}, {total.fallback} fell back"
        others = (total.partial, "partly delegated"), (total.unknown - closed, "unknown")
        return ", ".join(
            [f"{self.graph.name}: {text}", *(f"{n} {what}" for n, what in others if n)]
        )

    def _report(self) -> Report:
        rows: list[list[Cell]] = []
        for fix in self.fixes:
            gain = "effect on partitions unknown" if self.partitions else "not delegated"
            if (saved := fix.partitions_saved) is not None:
                gain = f"{'adds' if saved < 0 else 'saves'} {counted(abs(saved), 'partition')}"
            time = () if fix.time_ms is None else (", ", Quantity(fix.time_ms, "ms"))
            rows.append([f"{fix.name} (x{len(fix.nodes)})", (gain, *time), " ".join(fix.reasons)])
        return Report(self._headline, [Rows(rows, line="{}: {}. {}")])

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


def delegation_of(graph: Graph) -> Delegation:
    ops = [node for node in graph.by_id.values() if node.status]

    def counts_by(key: Callable[[Node], str]) -> dict[str, Counts]:
        tallies: dict[str, Counter[str | None]] = defaultdict(Counter)
        for node in ops:
            tallies[key(node)][node.status] += 1
        return {
            name: Counts(*(tally[f] for f in Counts._fields)) for name, tally in tallies.items()
        }

    total = counts_by(lambda _: "").get("", Counts(0, 0, 0, 0))
    by_op, by_module = counts_by(lambda n: n.target), counts_by(lambda n: n.module)
    ranking = _Ranking(graph, [node for node in ops if node.status in ("fallback", "partial")])
    placed = (node.partition for node in ranking.lowered.by_id.values() if node.partition)
    partitions = {name for names in placed for name in names.split(", ")}
    return Delegation(graph, len(partitions), total, by_op, by_module, *ranking.ranked())


def _grouped(nodes: list[Node], key: Callable[[Node], str]) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        found[key(node)].append(node)
    return found


class _Ranking:
    """Ranks fallbacks. An op of an earlier stage is judged by what it became once lowered."""

    def __init__(self, graph: Graph, fallen: list[Node]) -> None:
        self.graph, self.fallen, self.lowered = graph, fallen, graph
        while self.lowered.inherits_status and (later := _next_with_status(self.lowered)):
            self.lowered = later
        self.origins = {node.id: origin_of(node) for node in fallen}
        self.fixable = [node for node in fallen if not is_conversion(node)]
        self.by_origin = _grouped(self.fixable, lambda node: self.origins[node.id])

    def lowered_ids(self, nodes: Iterable[Node]) -> list[str]:
        ids = [node.id for node in nodes]
        return ids if self.lowered is self.graph else follow(ids, self.graph, self.lowered)

    def _taken_with(self, nodes: list[Node]) -> list[str]:
        lowered = [self.lowered.by_id[id] for id in self.lowered_ids(nodes)]
        return [node.id for node in with_conversions(lowered)]

    def ranked(self) -> tuple[list[Fallback], list[Fix]]:
        if not self.fallen:
            return [], []
        counter, by_op = (
            PartitionCounter(self.lowered),
            _grouped(self.fallen, lambda node: node.target),
        )
        alone = {origin: self._taken_with(nodes) for origin, nodes in self.by_origin.items()}
        merges = counter.merges([*map(self._taken_with, by_op.values()), *alone.values()])
        crossing = _crossings(self.graph)
        fallbacks = [
            self._fallback(op, nodes, crossing[op], merge)
            for (op, nodes), merge in zip(by_op.items(), merges, strict=False)
        ]
        fallbacks.sort(
            key=lambda f: (
                -(f.time_ms or 0),
                -(f.partitions_saved or 0),
                -f.borders,
                -(f.bytes or 0),
                -len(f.nodes),
            )
        )
        singles = dict(zip(alone, merges[len(by_op) :], strict=True))
        joint = _joint_fixes(counter, alone, singles)
        joined = {origin for ops in joint for origin in ops}
        kept = {(o,): m for o, m in singles.items() if o not in joined or _gain(m) > 0}
        fixes = [self._fix(ops, merge) for ops, merge in (kept | joint).items()]
        fixes.sort(
            key=lambda f: (-(f.time_ms or 0), -(f.partitions_saved or 0), len(f.ops), -len(f.nodes))
        )
        return fallbacks, fixes

    def _time(self, nodes: list[Node]) -> float | None:
        for graph, ids in (
            (self.graph, [n.id for n in nodes]),
            (self.lowered, self.lowered_ids(nodes)),
        ):
            if times := graph.overlays.get("time_ms"):
                own = (id for id in ids if graph.by_id[id].status != "delegated")
                return sum(float(times.values.get(id, 0)) for id in own)
        return None

    def _fallback(
        self, op: str, nodes: list[Node], values: list[Value | None], merge: Merge
    ) -> Fallback:
        sizes = [_most_bytes(value, self.graph) for value in values]
        size = None if None in sizes else sum(filter(None, sizes))
        is_bound = any(isinstance(n, str) for value in values if value for n in value.shape or ())
        if self.graph.kind == "pte":  # It has a dynamic size's bound, in place of a symbol.
            near = (self.graph[id] for node in nodes for id in (node.id, *node.inputs))
            is_bound = bool(values) and any("shape" in node.meta for node in near)
        origin = ", ".join(dict.fromkeys(self.origins[node.id] for node in nodes))
        return Fallback(
            op,
            nodes,
            len(values),
            size,
            self._time(nodes),
            _reasons(nodes),
            merge.saved,
            origin,
            is_bound,
        )

    def _fix(self, ops: tuple[str, ...], merge: Merge) -> Fix:
        nodes = [node for node in self.fixable if self.origins[node.id] in ops]
        return Fix(ops, merge.saved, nodes, self._time(nodes), _reasons(nodes), merge.partitions)


def _next_with_status(graph: Graph) -> Graph | None:
    later = (change.after for change in graph.outgoing)
    return next((each for each in later if any(n.status for n in each.by_id.values())), None)


def _reasons(nodes: list[Node]) -> list[str]:
    return list(dict.fromkeys(node.reason for node in nodes if node.reason))


def _gain(merge: Merge) -> int:
    return merge.saved or 0


def _joint_fixes(
    counter: PartitionCounter, ids: dict[str, list[str]], singles: dict[str, Merge]
) -> dict[tuple[str, ...], Merge]:
    """Find the smallest sets of the user's ops that save more partitions together than apart."""
    origin = {id: name for name, own in ids.items() for id in own}
    gaps = Counter(
        tuple(name for name in ids if name in names)
        for names in ({origin.get(node.id) for node in gap} for gap in counter.gaps())
    )

    def tried(sets: list[tuple[str, ...]]) -> dict[tuple[str, ...], Merge]:
        taken = [[id for name in ops for id in ids[name]] for ops in sets]
        return dict(zip(sets, counter.merges(taken), strict=True))

    def apart(ops: tuple[str, ...]) -> int:
        return sum(max(_gain(singles[name]), 0) for name in ops)

    found: dict[tuple[str, ...], Merge] = {}
    pending = tried([ops for ops, _ in gaps.most_common(_MOST_GAPS) if len(ops) > 1])
    while pending := {ops: merge for ops, merge in pending.items() if _gain(merge) > apart(ops)}:
        smaller = {ops: [ops[:i] + ops[i + 1 :] for i in range(len(ops))] for ops in pending}
        fewer = tried(list(dict.fromkeys(each for sets in smaller.values() for each in sets)))
        # Each round is a sweep of the graph, so all the spare members are first dropped at once.
        needed = {
            ops: tuple(n for n, s in zip(ops, sets, strict=True) if _gain(fewer[s]) < _gain(merge))
            for (ops, merge), sets in zip(pending.items(), smaller.values(), strict=True)
        }
        fewer |= tried([core for ops, core in needed.items() if 1 < len(core) < len(ops) - 1])
        shrunk = {}
        for ops, merge in pending.items():
            sets = (s for s in (needed[ops], *smaller[ops]) if s != ops and s in fewer)
            if as_good := next((s for s in sets if _gain(fewer[s]) >= _gain(merge)), None):
                shrunk[as_good] = fewer[as_good]
            else:
                found[ops] = merge
        pending = shrunk
    return found


def _crossings(graph: Graph) -> dict[str, list[Value | None]]:
    """Map each operator that fell back to the tensors that pass between it and a partition."""
    side = Side(graph)
    found: dict[str, dict[tuple[object, ...], Value | None]] = defaultdict(dict)
    for index, user in enumerate(side.nodes):
        for _, source, output in side.inputs_of(index) if user.status else ():
            maker = side.nodes[source]
            known = output is not None and output < len(maker.outputs)
            value = maker.outputs[output or 0] if known else None
            if maker.look.form == "pick":
                maker = _maker(graph, maker)
            if (maker.status == "delegated") != (user.status == "delegated") and maker.status:
                fallback, taken = (maker, user) if user.status == "delegated" else (user, maker)
                found[fallback.target][source, output, taken.partition] = value
    return defaultdict(list, {op: list(values.values()) for op, values in found.items()})


def _maker(graph: Graph, pick: Node) -> Node:
    """Find the op behind a `getitem`, which in a planned graph reads that op's `alloc`."""
    source = graph.by_id[pick.refs[0][1].node]
    return graph.by_id[source.users[0]] if source.look.form == "scratch" else source


def _most_bytes(value: Value | None, graph: Graph) -> int | None:
    if value is None or value.shape is None or not value.dtype:
        return 0 if value and value.kind != "tensor" else None
    sizes = [largest_size(size, graph.ranges) for size in value.shape]
    known = [size for size in sizes if size is not None]
    return math.prod(known) * bytes_per_element(value.dtype) if known == sizes else None
