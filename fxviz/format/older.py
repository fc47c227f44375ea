"""Brings a file of format version 1 up to date, as it is decoded.

The page reads stored outlines too, so `js/schema/document.ts` has its own `currentSection`.
"""

from __future__ import annotations

import re

from msgspec import Struct
from msgspec.structs import replace

from ..model.finding import READER, RUN, Finding, FindingKind, Severity, first_sentence, user_frame
from ..model.graph import Graph
from ..model.outline import CompileSummary, Event, Section, compile_id
from ..model.parts import Block, Table
from ..model.privacy import Public, public

# An early release's file does not say which text is public. These hold only names and figures.
_EARLY_TABLES = re.compile(
    "Memory( plan)?|Scratch memory|Alive at the peak|Saved (for backward|by module|in all)|Kernels"
    "|Time( by kernel| of .*|d inside the delegate)?|Logged at run time|Crosses its border|Patterns"
    "|Quantisation|Left in float|Network|Shapes|Parameters|Decay per step|Equation|Activity"
)
_EARLY_OVERLAYS = {"origin", "kernel", "quantization", "compute_dtype", "delegation_change"}
_EARLY_OVERLAYS |= {"recomputed", "forward_op"}
_EARLY_NOTES: dict[str, tuple[FindingKind, Severity]] = {
    "Failed": ("failure", "error"),
    "Lost in conversion": ("conversion", "warning"),
    "Near miss": ("conversion", "info"),
}


class StoredSection(Struct):
    """A Section as any release stored it. Earlier ones listed each attempt's `events`."""

    path: Public[tuple[str, ...]]
    title: Public[str]
    where: str = ""
    accounts: Public[list[CompileSummary] | None] = None
    abandoned: Public[bool] = False
    events: Public[list[Event]] = []


class StoredOutline(Struct):
    sections: Public[list[StoredSection]]


def current_sections(outline: StoredOutline, graphs: list[Graph]) -> list[Section]:
    """Convert stored sections. Where a file has no summaries, make them from its events."""
    names: dict[tuple[str, ...], list[str]] = {}
    for graph in graphs:
        names.setdefault(graph.path, []).append(graph.name)
    # The events of abandoned attempts, which belong to the attempt that finishes their compile.
    carried: dict[tuple[str, ...], list[Event]] = {}
    sections = []
    for old in outline.sections:
        abandoned = old.abandoned or any(event.kind == "abandoned" for event in old.events)
        section = Section(old.path, old.title, old.where, old.accounts or [], abandoned)
        if old.accounts is None:
            id = compile_id(old.path)
            events = carried.pop(key := (*old.path[:-1], id), []) + old.events
            if abandoned:
                carried[key] = [event for event in events if event.kind != "abandoned"]
            else:
                own = names.get(old.path, [])
                section.accounts = [CompileSummary(id, old.title, old.where, events, own)]
        sections.append(section)
    return sections


def add_planned_sizes(graph: Graph) -> None:
    """Read the sizes of a memory plan that was stored only as text, such as "1,024 B"."""
    plan = graph.summary.get("Memory plan")
    if isinstance(plan, Table) and not plan.figures:
        cells = [row[-1].removesuffix(" B").replace(",", "") for row in plan.rows if row]
        if all(map(str.isdecimal, cells)):
            graph.summary[plan.title] = replace(plan, figures=tuple(map(float, cells)))


def add_early_findings(graph: Graph, is_trace: bool) -> None:
    """Make findings of a stage's verdict and notes, in a file that stored no findings."""
    found = graph.findings.setdefault(READER, [])
    # The failures of a trace come from its events.
    for node in () if is_trace else graph.walk():
        for note in node.notes:
            if known := _EARLY_NOTES.get(note.title):
                title, detail = first_sentence(note.text)
                source = user_frame([node])
                found.append(Finding(*known, title, detail, "", graph, [node], source))
    ruling = graph.ruling
    if ruling and ruling.state in ("differs", "failed"):
        nodes = [graph.by_id[ruling.node]] if ruling.node else []
        at = f" at {ruling.node!r}" if ruling.node else ""
        kind: FindingKind = "failure" if ruling.state == "failed" else "numbers"
        # Such a run held a quantised stage to a float tolerance. Its layers' noise says more.
        is_lossy = kind == "numbers" and "quantization" in graph.overlays
        opening = public(f"The stage {graph.name!r} {ruling.state}{at}: ")
        title, detail = first_sentence(ruling.text)
        severity: Severity = "info" if is_lossy else "error"
        verdict = Finding(
            kind, severity, opening + title, detail, "", graph, nodes, user_frame(nodes)
        )
        graph.findings[RUN] = [verdict]


def mark_early_figures(graph: Graph) -> None:
    """Mark fxviz's own tables and overlays as public, in a file that does not say what is."""

    def marked(block: Block) -> Block:
        return public(block) if _EARLY_TABLES.fullmatch(block.title) else block

    graph.summary = {title: marked(block) for title, block in graph.summary.items()}
    for node in graph.walk():
        node.blocks = node.blocks and tuple(map(marked, node.blocks))
    for name in _EARLY_OVERLAYS.intersection(graph.overlays):
        graph.overlays[name].values = public(graph.overlays[name].values)
