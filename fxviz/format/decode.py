"""Decodes stored chunks back into graphs, changes and overlays."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any

from ..model.arguments import decode_argument
from ..model.bulk import in_bulk
from ..model.change import Change, Link
from ..model.contents import Contents
from ..model.errors import FxvizError, check_limit
from ..model.facts import SourceFacts
from ..model.finding import Finding
from ..model.graph import Graph, Node
from ..model.parts import Overlay, Ref, Scope
from . import wire
from .archive import Archive, Chunks
from .older import (
    StoredOutline,
    add_early_findings,
    add_planned_sizes,
    current_sections,
    mark_early_figures,
)

# msgspec's errors are ValueErrors since 0.21. The rest come from indexes that point nowhere.
_DAMAGE = (ValueError, LookupError, TypeError, StopIteration, RecursionError, zlib.error)


def decode(data: bytes, name: str) -> Contents:
    """Read the bytes of a `.fxviz` file. `name` is what errors call it."""
    try:
        archive = Archive.from_bytes(data, name)
        largest = max((graph.size for graph in archive.manifest.graphs), default=0)
        check_limit("NODES", largest, f"{name} has a graph of")
        try:
            return decode_archive(archive)
        except FxvizError as error:
            raise FxvizError(f"{name} is refused: {error}") from None
    except _DAMAGE as error:
        raise FxvizError(f"{name} is damaged: {error}. Copy or save it again.") from error


@in_bulk()
def decode_archive(archive: Archive) -> Contents:
    manifest, chunks = archive.manifest, archive.chunks
    if not manifest.graphs:
        raise ValueError("it holds no graph")
    structure = _Series(chunks, wire.Structure, wire.STRUCTURE_TABLES, wire.STRUCTURE_WIDTH)
    details = _Series(chunks, wire.Details, wire.DETAILS_TABLES, wire.DETAILS_WIDTH)
    graphs: list[Graph] = []
    for entry in manifest.graphs:
        graph = Graph(entry.name, entry.kind, entry.path)
        graph.seconds, graph.ruling, graph.made_by = entry.seconds, entry.ruling, entry.made_by
        graph.ranges = structure.advance(entry.structure).ranges
        lines = details.advance(entry.details).lines
        graph.lines = {**graphs[-1].lines, **lines} if details.extended else lines
        _GraphDecoder(structure, details).fill(graph, entry.size)
        graph.overlays = {o.name: _overlay(o, graph, chunks) for o in entry.overlays}
        graph.inherits_status = not entry.partitions and any(
            node.partition for node in graph.walk()
        )
        if entry.summary:
            graph.summary = {t.title: t for t in chunks.take(entry.summary, wire.Summary).tables}
        if entry.facts:
            graph.extras[SourceFacts] = chunks.take(entry.facts, SourceFacts)
        add_planned_sizes(graph)
        if not chunks.forms:
            mark_early_figures(graph)
        graphs.append(graph)
    if any(not 0 <= change.before < change.after for change in manifest.changes):
        raise ValueError("a change leads backwards")
    changes = [
        _change(graphs[c.before], graphs[c.after], chunks.take(c.chunk, wire.Links))
        for c in manifest.changes
    ]
    outline = []
    if manifest.outline:
        outline = current_sections(chunks.take(manifest.outline, StoredOutline), graphs)
    for graph in graphs if manifest.findings is None else ():
        add_early_findings(graph, bool(outline))
    for stored in manifest.findings or ():
        if stored.author:
            _keep_finding(stored, graphs)
    return Contents(graphs, changes, manifest.warnings, outline)


def _keep_finding(entry: wire.FindingEntry, graphs: list[Graph]) -> None:
    holder = graphs[entry.graph or 0]
    finding = Finding(
        entry.kind,
        entry.severity,
        entry.title,
        entry.detail,
        entry.advice,
        None if entry.graph is None else holder,
        [holder.by_id[id] for id in entry.nodes if id in holder.by_id],
        entry.source,
        warning=entry.warning,
        weight=entry.weight,
    )
    holder.findings.setdefault(entry.author, []).append(finding)


class _Series:
    """The tables and rows of the latest chunk in a series, each built on the one before."""

    def __init__(self, chunks: Chunks, kind: type[Any], names: tuple[str, ...], width: int) -> None:
        self.chunks, self.kind, self.names, self.width = chunks, kind, names, width
        self.key: str | None = None
        self.extended = False
        self.tables: dict[str, list[Any]] = {}
        self.rows: list[tuple[int, ...]] = []

    def advance(self, key: str) -> Any:
        chunk = self.chunks.take(key, self.kind)
        self.extended = chunk.base is not None
        if not self.extended:
            self.tables, self.rows = {name: [] for name in self.names}, []
        elif chunk.base != self.key:
            raise ValueError("a graph builds on one that does not come just before it")
        for name in self.names:
            self.tables[name] += getattr(chunk, name)
        fresh = zip(*[iter(chunk.cells)] * self.width, strict=True)
        if sum(count for start, count in chunk.runs if start >= 0) > len(self.rows):
            raise ValueError("a graph copies more rows than its base has")
        rows: list[tuple[int, ...]] = []
        for start, count in chunk.runs:
            rows += islice(fresh, count) if start < 0 else self.rows[start : start + count]
        self.key, self.rows = key, rows
        return chunk


class _GraphDecoder:
    def __init__(self, structure: _Series, details: _Series) -> None:
        self.tables = structure.tables | details.tables
        self.rows: Iterator[Any] = zip(structure.rows, details.rows, strict=True)
        self.count = self.depth = 0
        self.scopes: list[Scope] = []
        for entry in self.tables["scopes"]:
            parent = None if entry.parent is None else self.scopes[entry.parent]
            self.scopes.append(Scope(parent, entry.path, entry.type, entry.call))
        frames = self.tables["frames"]
        self.stacks = [[frames[i] for i in stack] for stack in self.tables["stacks"]]

    def fill(self, graph: Graph, size: int) -> None:
        check_limit("NESTING", self.depth, "it has")
        self.depth += 1
        end = self.count + size
        while self.count < end:
            graph.nodes.append(self._node(graph))
        graph.link_users()
        self.depth -= 1

    def _node(self, graph: Graph) -> Node:
        (own, op, scope, outputs, uses, mark, nesting), (args, stack, meta, blocks) = next(
            self.rows
        )
        self.count += 1
        tables = self.tables
        id, op, mark = tables["ids"][own], tables["ops"][op], tables["marks"][mark]
        nesting = tables["nestings"][nesting]

        def ref(use: wire.Use) -> Ref:
            return Ref(tables["ids"][own - use[0]], use[1])

        refs = [(use[2], ref(use)) for use in tables["uses"][uses]]
        unused = (ref for _, ref in refs)
        node = Node(
            id,
            id[len(graph.prefix) :],
            graph,
            op.op,
            op.target,
            op.look,
            op.role,
            args={name: decode_argument(arg, unused) for name, arg in tables["args"][args]},
            refs=refs,
            outputs=list(tables["outputs"][outputs]),
            scope=self.scopes[scope] if scope >= 0 else None,
            source=self.stacks[stack],
            meta=dict(tables["metas"][meta]),
            outer=ref(nesting.outer) if nesting.outer else None,
            status=mark.status,
            backend=mark.backend,
            partition=mark.partition,
            reason=mark.reason,
            notes=mark.notes,
            kernel=mark.kernel,
            blocks=tables["blocks"][blocks],
        )
        for body in nesting.bodies:
            subgraph = type(graph)(body.name, body.kind, graph.path, caller=node)
            subgraph.results = [ref(use) if use else None for use in body.results]
            self.fill(subgraph, body.size)
            node.subgraphs.append(subgraph)
        return node


def _change(before: Graph, after: Graph, record: wire.Links) -> Change:
    old, new = list(before.by_id), list(after.by_id)
    links = [
        Link("kept", (old[b + i],), (new[a + i],), evidence)
        for b, a, count, evidence in record.kept
        for i in range(count)
    ]
    links += [
        Link(kind, tuple(old[i] for i in b), tuple(new[i] for i in a), evidence)
        for kind, b, a, evidence in record.others
    ]
    return Change(before, after, links)


def _overlay(entry: wire.OverlayEntry, graph: Graph, chunks: Chunks) -> Overlay:
    record, ids = chunks.take(entry.chunk, wire.Values), list(graph.by_id)
    numeric = entry.combine != "count"
    values = {
        ids[position]: float(value) if numeric and isinstance(value, str) else value
        for position, value in zip(accumulate(record.steps), record.values, strict=True)
    }
    shared = {ids[group[0]]: tuple(ids[position] for position in group) for group in record.shared}
    return Overlay(entry.name, values, entry.unit, entry.combine, entry.alarm, shared)
