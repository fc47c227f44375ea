"""What one analysis found about one graph, kept apart until it is applied.

An analysis, such as a run, fills an `Annotations` for each graph and hands them all to `annotate`
once it cannot fail any more. Each graph remembers what each author applied, so running an analysis
again replaces its own findings and nobody else's.
"""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from msgspec.structs import replace

from .contents import Contents
from .errors import FxvizError
from .finding import Finding, user_frame
from .graph import Graph, Node
from .parts import Block, Combine, Note, Overlay, StageVerdict
from .privacy import public

_USER = "user"


@dataclass
class Annotations:
    """What one analysis adds to one graph. Each note and block is paired with its node's id."""

    author: str
    overlays: list[Overlay] = field(default_factory=list)
    notes: list[tuple[str, Note]] = field(default_factory=list)
    blocks: list[tuple[str, Block]] = field(default_factory=list)
    # For the Summary tab.
    tables: list[Block] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # For a run: whether this stage kept the numbers.
    ruling: StageVerdict | None = None
    # Whether its blocks stand before a node's others.
    leads: bool = False
    # Tells this author's notes and blocks from others in a saved file, which stores no authors.
    recognises: Callable[[Note | Block], bool] | None = None

    def add(self, finding: Finding) -> None:
        """Add a finding, with its note on each of its nodes and its line of the warnings."""
        self.findings.append(finding)
        self.notes += [(node.id, finding.note) for node in finding.nodes]
        if finding.in_warnings:
            self.warnings.append(finding.warning or finding.text)


def annotate(contents: Contents, annotations: Iterable[tuple[Graph, Annotations]]) -> None:
    """Apply all the annotations or, if one names a node that its graph lacks, none of them."""
    pairs = list(annotations)
    for graph, found in pairs:
        ids = {id for id, _ in (*found.notes, *found.blocks)}
        for id in ids.union(*(overlay.values for overlay in found.overlays)).difference(
            graph.by_id
        ):
            _ = graph[id]
    for graph, found in pairs:
        _withdraw(contents, graph, found)
        _apply(contents, graph, found)


def add_finding(contents: Contents, finding: Finding) -> None:
    """Check a finding of the user's or of a plug-in's, and keep it on its graph."""
    if not isinstance(finding, Finding):
        raise FxvizError(f"add_finding() was given a {type(finding).__name__}. Pass a Finding.")
    if not contents.graphs:
        raise FxvizError("This document holds no graph, so it cannot keep a finding.")
    first = next((node.graph for node in finding.nodes if isinstance(node, Node)), None)
    given = finding.graph or first
    if given is None and not finding.nodes:
        contents.graphs[0].findings.setdefault(_USER, []).append(finding)
        return
    graph = contents.find_graph(given.root if isinstance(given, Graph) else given)
    nodes = [graph.find(node) for node in finding.nodes]
    source = finding.source or user_frame(nodes)
    finding = dataclasses.replace(finding, graph=graph, nodes=nodes, source=source)
    graph.findings.setdefault(_USER, []).append(finding)
    for node in nodes:
        node.notes += (finding.note,)


def _withdraw(contents: Contents, graph: Graph, found: Annotations) -> None:
    """Remove what the same author added to this graph before."""
    earlier = graph.annotations.pop(found.author, None)
    if earlier is None:
        if stale := found.recognises:
            others = graph.annotations.values()
            owned = {id(part) for each in others for _, part in (*each.notes, *each.blocks)}
            for node in graph.walk():
                node.notes = tuple(n for n in node.notes if id(n) in owned or not stale(n))
                node.blocks = tuple(b for b in node.blocks if id(b) in owned or not stale(b))
        return
    for overlay in earlier.overlays:
        if overlay.name not in graph.user_overlays:
            graph.overlays.pop(overlay.name, None)
    for key, note in earlier.notes:
        graph[key].notes = _without(graph[key].notes, note)
    for key, block in earlier.blocks:
        graph[key].blocks = _without(graph[key].blocks, block)
    if earlier.ruling:
        graph.ruling = None
    for table in earlier.tables:
        graph.summary.pop(table.title, None)
    for warning in earlier.warnings:
        contents.warnings[:] = _without(tuple(contents.warnings), warning)


def _apply(contents: Contents, graph: Graph, found: Annotations) -> None:
    found.overlays = [overlay for overlay in found.overlays if overlay.values]
    for index, overlay in enumerate(found.overlays):
        if (name := overlay.name) in graph.user_overlays:
            overlay = found.overlays[index] = replace(overlay, name=f"{name} ({found.author})")
            found.warnings.append(
                public(
                    f"{graph.name!r} has your own overlay {name!r}, "
                    f"so this one is {overlay.name!r}."
                )
            )
        graph.overlays[overlay.name] = overlay
    for id, note in found.notes:
        graph[id].notes += (note,)
    for id, block in reversed(found.blocks) if found.leads else found.blocks:
        node = graph[id]
        node.blocks = (block, *node.blocks) if found.leads else (*node.blocks, block)
    graph.summary.update((table.title, table) for table in found.tables)
    graph.ruling = found.ruling or graph.ruling
    contents.warnings += found.warnings
    graph.annotations[found.author] = found
    graph.findings[found.author] = found.findings[:]


def _without(items: tuple[Any, ...], item: Any) -> tuple[Any, ...]:
    index = items.index(item) if item in items else len(items)
    return items[:index] + items[index + 1 :]


# The viewer's own colourings, whose names an overlay would shadow.
COLOURINGS = ("none", "delegation", "changes", "kind", "dtype")


def custom_overlay(
    name: str, values: Mapping[Any, Any], graph: Graph, unit: str, combine: Combine | None
) -> Overlay:
    """Check the values that a user passed to `add_overlay`, and make an Overlay of them."""
    if not isinstance(name, str) or not name or name in COLOURINGS:
        raise FxvizError(f"{name!r} cannot name an overlay. Use text other than {COLOURINGS}.")
    if not hasattr(values, "items"):
        kind = type(values).__name__
        raise FxvizError(f"The values of {name!r} are a {kind}. Pass a dict by node id.")
    checked = {
        graph.find(key).id: _scalar(name, key, value)
        for key, value in values.items()
        if value is not None
    }
    kinds = {isinstance(value, str) for value in checked.values()}
    if len(kinds) > 1:
        raise FxvizError(f"The overlay {name!r} mixes numbers and text. Use one or the other.")
    allowed = ("count",) if True in kinds else get_args(Combine)[:-1]
    if combine is not None and combine not in allowed:
        raise FxvizError(f"combine={combine!r} does not suit {name!r}. Use one of {allowed}.")
    return Overlay(name, checked, str(unit), combine or allowed[0])  # type: ignore[arg-type]


def _scalar(name: str, key: Any, value: Any) -> int | float | str:
    if hasattr(value, "item") and all(size == 1 for size in getattr(value, "shape", ())):
        value = value.item()
    if isinstance(value, bool | str):
        return str(value)
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, numbers.Real) and not (isinstance(value, int) and abs(value) > 1e308):
        return float(value)
    kind = type(value).__name__
    raise FxvizError(f"The overlay {name!r} has a {kind} for {key!r}. Use a number or a string.")
