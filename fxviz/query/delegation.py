"""Counts what was delegated, and ranks the fallbacks by what fixing them would gain."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ..matching.side import Side
from ..ops.costs import size_in_bytes
from ..schema.graph import Graph, Node
from ..schema.parts import Table
from ..schema.privacy import printable

_MOST_ROWS = 300


class Counts(NamedTuple):
    delegated: int
    fallback: int
    partial: int
    unknown: int


class Fallback(NamedTuple):
    """All the fallbacks of one operator."""

    op: str
    nodes: list[Node]
    # How many tensors pass between these nodes and a partition, and their static sizes.
    borders: int
    bytes: int
    time_ms: float | None
    reasons: list[str]


class Delegation(NamedTuple):
    graph: Graph
    partitions: int
    total: Counts
    by_op: dict[str, Counts]
    by_module: dict[str, Counts]
    # The one to fix first comes first: by time once measured, else by borders, then by bytes.
    fallbacks: list[Fallback]

    def __repr__(self) -> str:
        where = f" in {self.partitions} partitions" if self.partitions else ""
        counts = f"{self.total.delegated} ops delegated{where}, {self.total.fallback} fell back"
        lines = [f"{self.graph.name}: {counts}"]
        for each in self.fallbacks:
            time = "" if each.time_ms is None else f", {each.time_ms:.3g} ms"
            cost = f"{each.borders} borders, {each.bytes:,} B{time}"
            lines.append(
                f"  {each.op} (x{len(each.nodes)}): {cost}. {' '.join(each.reasons)}".rstrip()
            )
        return "\n".join(map(printable, lines))


def delegation_of(graph: Graph) -> Delegation:
    ops = [node for node in graph.by_id.values() if node.status]

    def counted(key: Callable[[Node], str]) -> dict[str, Counts]:
        tallies: dict[str, Counter[str | None]] = defaultdict(Counter)
        for node in ops:
            tallies[key(node)][node.status] += 1
        return {
            name: Counts(*(tally[f] for f in Counts._fields)) for name, tally in tallies.items()
        }

    partitions = {name for n in ops if n.partition for name in n.partition.split(", ")}
    total = counted(lambda _: "").get("", Counts(0, 0, 0, 0))
    by_op, by_module = counted(lambda n: n.target), counted(lambda n: n.module)
    return Delegation(graph, len(partitions), total, by_op, by_module, _ranked(graph, ops))


def _ranked(graph: Graph, ops: list[Node]) -> list[Fallback]:
    side = Side(graph)
    crossing: dict[str, dict[tuple[object, ...], int]] = defaultdict(dict)
    for index, user in enumerate(side.nodes):
        for _, source, output in side.inputs_of(index) if user.status else ():
            maker = side.nodes[source]
            value = (
                maker.outputs[output]
                if output is not None and output < len(maker.outputs)
                else None
            )
            if maker.look.form == "pick":
                maker = _maker(graph, maker)
            if {maker.status, user.status} == {"delegated", "fallback"}:
                fallback, taken = (user, maker) if user.status == "fallback" else (maker, user)
                size = size_in_bytes(value) if value else None
                crossing[fallback.target][source, output, taken.partition] = size or 0

    by_op: dict[str, list[Node]] = defaultdict(list)
    for node in ops:
        if node.status == "fallback":
            by_op[node.target].append(node)
    times = graph.overlays.get("time_ms")
    result = [
        Fallback(
            op,
            nodes,
            len(crossing[op]),
            sum(crossing[op].values()),
            sum(float(times.values.get(node.id, 0)) for node in nodes) if times else None,
            list(dict.fromkeys(node.reason for node in nodes if node.reason)),
        )
        for op, nodes in by_op.items()
    ]
    return sorted(result, key=lambda f: (-(f.time_ms or 0), -f.borders, -f.bytes, -len(f.nodes)))


def _maker(graph: Graph, pick: Node) -> Node:
    """Once memory is planned, a `getitem` reads the memory that its op wrote into."""
    source = graph.by_id[pick.refs[0][1].node]
    return graph.by_id[source.users[0]] if source.look.form == "scratch" else source


def summarise_delegation(graph: Graph) -> None:
    """The same figures as tables for the Summary tab."""
    if not any(node.status for node in graph.by_id.values()):
        return
    report = delegation_of(graph)
    timed = "time_ms" in graph.overlays
    ranked = report.fallbacks[:_MOST_ROWS]
    rows = [
        (
            f"{f.nodes[0].look.label} ×{len(f.nodes)}",
            f"{f.borders:,}",
            f"{f.bytes:,}",
            f"{f.time_ms or 0:.3g}",
        )[: 3 + timed]
        for f in ranked
    ]
    header = ("op", "borders", "bytes", "ms")[: 3 + timed]
    queries = tuple(f"is:fallback op:{json.dumps(f.op, ensure_ascii=False)}" for f in ranked)
    tables = [Table("Fallbacks to fix first", tuple(rows), header, queries)] if rows else []
    for what, filter, counts in (("op", "op", report.by_op), ("module", "in", report.by_module)):
        if not any(counts):  # No op has a module path.
            continue
        worst = sorted(counts.items(), key=lambda item: -item[1].fallback - item[1].partial)[
            :_MOST_ROWS
        ]
        shown = [i for i in range(4) if i < 2 or report.total[i]]
        tables.append(
            Table(
                f"Delegation by {what}",
                tuple((name or "(root)", *(f"{row[i]:,}" for i in shown)) for name, row in worst),
                ("", *(Counts._fields[i] for i in shown)),
                tuple(
                    f"has:status {filter}:{json.dumps(name, ensure_ascii=False)}"
                    for name, _ in worst
                ),
            )
        )
    graph.summary = {table.title: table for table in tables} | {
        title: table
        for title, table in graph.summary.items()
        if all(title != t.title for t in tables)
    }
