"""Encodes graphs, changes and overlays as chunks. `wire` describes the result."""

from __future__ import annotations

import math
from collections.abc import Container, Hashable, Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from ..model.arguments import encode_argument, format_argument
from ..model.bulk import in_bulk
from ..model.change import Change
from ..model.contents import Contents
from ..model.errors import FxvizError, guarded
from ..model.facts import SourceFacts, facts_of
from ..model.graph import Graph, Node
from ..model.parts import Overlay, Ref, Scope
from ..model.title import title_of
from . import wire
from .archive import Archive, Chunks, raw_json
from .origins import Origins

Row = tuple[int, ...]
_Settings = tuple[tuple[str, str], ...]
_SETTING_LENGTH = 60
# Past this many nodes in all, only the first and last stage of a pipeline store their costs.
_MOST_COUNTED = 200_000


@in_bulk()
def encode(
    contents: Contents, paths: Container[tuple[str, ...]] | None = None, *, source: bool = True
) -> Archive:
    """Encode a Document for a file or a page.

    Given `paths`, graphs with any other path are listed but not stored. With `source=False`, the
    user's text is left out.
    """
    if not contents.graphs:
        raise FxvizError(f"This document holds no graph. {' '.join(contents.warnings[:1])}")
    origins = Origins()
    chunks, entries, encoder = Chunks(source=source), [], _GraphEncoder(origins)
    for graph in contents.graphs:
        if paths is not None and graph.path not in paths:
            listed = wire.GraphEntry(graph.name, graph.kind, graph.path, 0, 0, "", "", [])
            listed.seconds, listed.ruling = graph.seconds, graph.ruling
            listed.made_by = graph.made_by
            entries.append(listed)
            continue
        if not encoder.shares_much_with(graph):
            encoder = _GraphEncoder(origins)
        entries.append(_entry(graph, encoder, chunks))
    index = {id(graph): i for i, graph in enumerate(contents.graphs)}
    changes, warnings = [], contents.warnings[:]
    for change in contents.changes:
        before, after = index[id(change.before)], index[id(change.after)]
        held = entries[before].structure and entries[after].structure
        # A log's stages are linked only now.
        with guarded(warnings, "links between stages", FxvizError):
            counts, key = (_counts(change), chunks.put(_links(change))) if held else ({}, "")
            changes.append(wire.ChangeEntry(before, after, counts, key))
    outline = chunks.put(wire.Outline(contents.outline)) if contents.outline else None
    manifest = wire.Manifest(wire.FORMAT, entries, changes, warnings, outline)
    parameters = _add_costs(contents, entries, chunks, warnings)
    manifest.title = title_of(contents.graphs, parameters)
    with guarded(warnings, "differences between recompiles"):
        manifest.differences += _differences(contents, entries, chunks)
    with guarded(warnings, "findings"):
        manifest.findings = list(_findings(contents, entries))
        manifest.headlines = contents.headlines()
    return Archive(chunks.shared(manifest), chunks)


def _add_costs(
    contents: Contents, entries: list[wire.GraphEntry], chunks: Chunks, warnings: list[str]
) -> int:
    """Store each graph's modules and memory. Return the first graph's parameters, or 0."""
    is_large, parameters = sum(entry.size for entry in entries) > _MOST_COUNTED, 0
    for graph, entry in zip(contents.graphs, entries, strict=True):
        if not entry.structure:
            continue
        with guarded(warnings, "tables of modules and memory"):
            if (facts := facts_of(graph)) != SourceFacts():
                entry.facts = chunks.put(facts)
            if is_large and graph.incoming and graph.outgoing:
                continue
            modules, memory = contents.costs(graph)
            if modules:
                entry.modules, root = chunks.put(modules), modules.rows[0]
                if entry is entries[0] and "parameters" not in root.at_least:
                    parameters = root.parameters or 0
            if memory:
                entry.memory, entry.peak_bytes = chunks.put(memory), memory.peak_bytes
    return parameters


def _findings(contents: Contents, entries: list[wire.GraphEntry]) -> Iterator[wire.FindingEntry]:
    places = {graph: place for place, graph in enumerate(contents.graphs)}
    authors = {
        id(finding): author
        for graph in contents.graphs
        for author, kept in graph.findings.items()
        for finding in kept
    }
    for found in contents.findings:
        place = places.get(found.graph.root) if found.graph else None
        held = place is not None and entries[place].structure
        yield wire.FindingEntry(
            found.kind,
            found.severity,
            found.title,
            found.detail,
            found.advice,
            place,
            tuple(node.id for node in found.nodes) if held else (),
            found.source,
            authors.get(id(found)) or authors.get(id(found.replaces), ""),
            found.warning,
            found.weight if math.isfinite(found.weight) else 0.0,
        )


def _differences(
    contents: Contents, entries: list[wire.GraphEntry], chunks: Chunks
) -> Iterator[wire.ChangeEntry]:
    """Store what each recompile changed, since the compile whose guard failed first."""
    held = {entry.name: index for index, entry in enumerate(entries) if entry.structure}
    accounts = (each for section in contents.outline for each in section.accounts)
    for event in (event for each in accounts for event in each.events if event.guards):
        before, after = held.get(event.guards[0].graph), held.get(event.graph)
        if before is None or after is None:
            continue
        if change := contents.difference(contents.graphs[before], contents.graphs[after]):
            yield wire.ChangeEntry(before, after, change.node_counts(), chunks.put(_links(change)))


def _entry(graph: Graph, encoder: _GraphEncoder, chunks: Chunks) -> wire.GraphEntry:
    nodes = graph.by_id.values()
    partitions = 0 if graph.inherits_status else len({node.partition for node in nodes} - {None})
    return wire.GraphEntry(
        graph.name,
        graph.kind,
        graph.path,
        len(nodes),
        partitions,
        *encoder.encode(graph, chunks),
        [_encode_overlay(overlay, graph, chunks) for overlay in graph.overlays.values()],
        graph.seconds,
        chunks.put(wire.Summary(list(graph.summary.values()))) if graph.summary else None,
        graph.ruling,
        graph.made_by,
    )


class _Table(dict[Any, int]):
    """Distinct values, numbered in order of first use."""

    sent = 0

    def __missing__(self, key: Hashable) -> int:
        self[key] = index = len(self)
        return index

    def fresh(self) -> list[Any]:
        """The values that were added since the last call."""
        start, self.sent = self.sent, len(self)
        return list(islice(self, start, None))


class _RowWriter:
    """Writes each graph's rows as a difference from the rows of the graph before it."""

    def __init__(self) -> None:
        self.base: str | None = None
        self.ids: list[str] = []
        self.rows: list[Row] = []

    def delta(self, ids: list[str], rows: list[Row]) -> dict[str, Any]:
        previous, self.ids, self.rows = (self.ids, self.rows), ids, rows
        if self.base is None:
            runs = [(-1, len(rows))] if rows else []
            return {"base": None, "runs": runs, "cells": list(chain.from_iterable(rows))}
        known = dict(zip(previous[0], enumerate(previous[1]), strict=True))
        runs = []
        cells: list[int] = []
        for id, row in zip(ids, rows, strict=True):
            position, old = known.get(id, (-1, None))
            if old != row:
                position = -1
                cells += row
            start, count = runs[-1] if runs else (-2, 0)
            if position == (start if start < 0 else start + count):
                runs[-1] = (start, count + 1)
            else:
                runs.append((position, 1))
        return {"base": self.base, "runs": runs, "cells": cells}


class _GraphEncoder:
    """Encodes a series of graphs, each on top of the one before."""

    def __init__(self, origins: Origins) -> None:
        self.origins = origins
        self.tables = {name: _Table() for name in wire.STRUCTURE_TABLES + wire.DETAILS_TABLES}
        self.structure, self.details = _RowWriter(), _RowWriter()
        self.scopes: dict[Scope | None, int] = {None: -1}
        self.lines: dict[str, dict[int, str]] = {}
        # By index in the table of arguments.
        self.settings: dict[int, _Settings] = {}

    def shares_much_with(self, graph: Graph) -> bool:
        return 2 * len(graph.by_id.keys() & self.structure.ids) > len(graph.by_id)

    def encode(self, graph: Graph, chunks: Chunks) -> tuple[str, str]:
        ids, nodes = list(graph.by_id), list(graph.by_id.values())
        details = self._details(graph, ids, nodes)
        self.structure.base = chunks.put(self._structure(graph, ids, nodes))
        self.details.base = chunks.put(details)
        return self.structure.base, self.details.base

    def _structure(self, graph: Graph, names: list[str], nodes: list[Node]) -> wire.Structure:
        ids, ops, scopes, outputs, uses, marks, nestings = (
            self.tables[name] for name in wire.STRUCTURE_TABLES
        )
        own_ids = [ids[name] for name in names]
        plain = nestings[wire.Nesting()]
        parts = {
            id: nestings[wire.Nesting(origin=labels, part=ids[id] - ids[together[0]])]
            for labels, together in self.origins.of(graph)
            for id in together
        }
        args, settings = [row[0] for row in self.details.rows], self.settings
        for index, node in dict(zip(args, nodes, strict=True)).items():
            if index not in settings:
                settings[index] = _settings(node)
        rows: list[Row] = [
            (
                own,
                ops[node.op, node.target, node.look, node.role, settings[index]],
                self._scope(node.scope),
                outputs[tuple(node.outputs)],
                uses[tuple([(own - ids[r.node], r.output, arg) for arg, r in node.refs])],
                marks[
                    node.status, node.backend, node.partition, node.reason, node.notes, node.kernel
                ],
                nestings[self._nesting(node, own)]
                if node.subgraphs or node.outer
                else parts.get(node.id, plain),
            )
            for own, index, node in zip(own_ids, args, nodes, strict=True)
        ]
        return wire.Structure(
            **self.structure.delta(names, rows),
            ids=ids.fresh(),
            ops=[wire.Op(*op) for op in ops.fresh()],
            scopes=scopes.fresh(),
            outputs=outputs.fresh(),
            uses=uses.fresh(),
            marks=[wire.Mark(*mark) for mark in marks.fresh()],
            nestings=nestings.fresh(),
            ranges=graph.ranges,
        )

    def _scope(self, scope: Scope | None) -> int:
        index = self.scopes.get(scope)
        if index is None:
            assert scope is not None
            parent = self._scope(scope.parent) if scope.parent else None
            entry = wire.ScopeEntry(parent, scope.path, scope.type, scope.call)
            index = self.scopes[scope] = self.tables["scopes"][entry]
        return index

    def _nesting(self, node: Node, own: int) -> wire.Nesting:
        def use(ref: Ref | None) -> wire.Use | None:
            return (own - self.tables["ids"][ref.node], ref.output, "") if ref else None

        bodies = tuple(
            wire.Body(body.name, body.kind, len(body.by_id), tuple(map(use, body.results)))
            for body in node.subgraphs
        )
        return wire.Nesting(bodies, use(node.outer))

    def _details(self, graph: Graph, names: list[str], nodes: list[Node]) -> wire.Details:
        args, frames, stacks, metas, blocks = (self.tables[name] for name in wire.DETAILS_TABLES)
        # Readers give nodes from one line the same list, so most stacks are looked at once.
        distinct = {id(node.source): node.source for node in nodes}
        stack_of = {
            key: stacks[tuple([frames[frame] for frame in source])]
            for key, source in distinct.items()
        }
        rows: list[Row] = [
            (
                args[raw_json([(name, encode_argument(arg)) for name, arg in node.args.items()])],
                stack_of[id(node.source)],
                metas[tuple(node.meta.items())],
                blocks[node.blocks],
            )
            for node in nodes
        ]
        lines = {file: text for file, text in graph.lines.items() if self.lines.get(file) != text}
        self.lines.update(lines)
        raw_args: list[Any] = [msgspec.Raw(text) for text in args.fresh()]
        return wire.Details(
            **self.details.delta(names, rows),
            args=raw_args,
            frames=frames.fresh(),
            stacks=stacks.fresh(),
            metas=list(map(dict, metas.fresh())),
            blocks=blocks.fresh(),
            lines=lines,
        )


def _settings(node: Node) -> _Settings:
    linked = {name for name, _ in node.refs}
    return tuple(
        (name, format_argument(value)[:_SETTING_LENGTH])
        for name, value in node.args.items()
        if name not in linked
    )


def _counts(change: Change) -> dict[str, int]:
    problems = len(change.problems())
    return change.node_counts() | ({"problems": problems} if problems else {})


def _links(change: Change) -> wire.Links:
    old, new = change.before.positions, change.after.positions
    result = wire.Links([], [])
    for link in change.links:
        before, after = [old[id] for id in link.before], [new[id] for id in link.after]
        if link.kind != "kept" or len(before) != 1 or len(after) != 1:
            result.others.append((link.kind, before, after, link.evidence))
            continue
        if result.kept:
            b, a, count, evidence = result.kept[-1]
            if (b + count, a + count, evidence) == (before[0], after[0], link.evidence):
                result.kept[-1] = (b, a, count + 1, evidence)
                continue
        result.kept.append((before[0], after[0], 1, link.evidence))
    return result


def _encode_overlay(overlay: Overlay, graph: Graph, chunks: Chunks) -> wire.OverlayEntry:
    positions = graph.positions
    record, last = wire.Values([], []), 0
    for position, value in sorted((positions[id], v) for id, v in overlay.values.items()):
        record.steps.append(position - last)
        finite = not isinstance(value, float) or math.isfinite(value)
        record.values.append(value if finite else repr(value))
        last = position
    record.shared = [[positions[id] for id in ids] for ids in overlay.shared.values()]
    key = chunks.put(record)
    return wire.OverlayEntry(overlay.name, overlay.unit, overlay.combine, key, overlay.alarm)
