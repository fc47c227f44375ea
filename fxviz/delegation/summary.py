"""Turns the delegation of a graph into tables for the Summary tab."""

from __future__ import annotations

import json

from ..model.graph import Graph
from ..model.parts import Overlay, Table
from ..model.privacy import public
from ..report import Cell, Quantity, Rows, counted
from .borders import explain_conversions
from .fixes import origin_of
from .report import Counts, Delegation, delegation_of

_MOST_ROWS = 300


def summarise_delegation(graph: Graph) -> None:
    """Put the tables first in the tab, and add the overlay `origin`, which their rows search."""
    if not any(node.status for node in graph.by_id.values()):
        return
    explain_conversions(graph)
    report = delegation_of(graph)
    fallen = (node for each in report.fixes for node in each.nodes)
    if report.fixes and "origin" not in graph.user_overlays:
        graph.overlays["origin"] = public(
            Overlay("origin", {n.id: origin_of(n) for n in fallen}, combine="count")
        )
    tables = [_shares(report), _fixes(report), *_counts(report)]
    ours = {table.title: table for table in tables if table.rows}
    graph.summary = ours | {title: t for title, t in graph.summary.items() if title not in ours}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _shares(report: Delegation) -> Table:
    rows = [*shares_of(report), ("partitions", report.partitions)]
    return Rows(rows, title="Share delegated").stored()


def shares_of(report: Delegation) -> list[tuple[str, Cell]]:
    """List the share that is delegated by each measure, with what that measure leaves out."""
    graph = report.graph
    least = "at least " * bool(report.total.unknown)
    by_ops = least, Quantity(report.total.delegated / sum(report.total), "share")
    # A delegate that cannot be opened has a time, but its ops and FLOPs are unknown.
    rows: list[tuple[str, Cell]] = [("by ops", None if report.closed else by_ops)]
    for name, label in [("flops", "by FLOPs")] * (not report.closed) + [("time_ms", "by time")]:
        values = graph.overlays[name].values if name in graph.overlays else {}
        nodes = [
            (graph.by_id[id], float(value))
            for id, value in values.items()
            if not isinstance(value, str)
        ]
        # A partition's time is on its call, which has no status.
        taken = sum(value for n, value in nodes if n.status == "delegated" or n.partition == n.id)
        if total := sum(value for _, value in nodes):
            unknown = graph.overlays.get(f"{name}_unknown")
            missing = len(unknown.values) if unknown else 0
            missing += _untimed(graph) if name == "time_ms" else 0
            left_out = f", leaving out {counted(missing, 'op')}" if missing else ""
            if name == "flops" and report.total.fallback and not missing:
                left_out = ", counting only products and attention"
            rows.append((label, (Quantity(taken / total, "share"), left_out)))
    return rows


def _untimed(graph: Graph) -> int:
    """Count the ops that have no time, neither their own nor that of their partition."""
    overlay = graph.overlays["time_ms"]
    timed = set(overlay.values).union(*overlay.shared.values())
    ops = (node for node in graph.by_id.values() if node.status and not node.look.view)
    return sum(node.id not in timed and node.partition not in timed for node in ops)


def _fixes(report: Delegation) -> Table:
    fixes = report.fixes[:_MOST_ROWS]
    width = 2 + any(fix.time_ms is not None for fix in fixes)
    rows = [(f"{f.name} ×{len(f.nodes)}", f.partitions_saved, f.time_ms)[:width] for f in fixes]
    # There is no "or" in a search, so a fix of several ops leaves out all the others.
    origins = dict.fromkeys(op for fix in report.fixes for op in fix.ops)
    queries = (
        f"origin={_quoted(fix.ops[0])}"
        if len(fix.ops) == 1
        else " ".join(
            ["has:origin", *(f"origin!={_quoted(op)}" for op in origins if op not in fix.ops)]
        )
        for fix in fixes
    )
    header = ("op", "partitions saved", "ms")[:width]
    return Rows(rows, header, "Fallbacks to fix first").stored(queries)


def _counts(report: Delegation) -> list[Table]:
    tables = []
    for what, term, counts in (("op", "op", report.by_op), ("module", "in", report.by_module)):
        if not any(counts):  # No op has a module path.
            continue
        worst = sorted(counts.items(), key=lambda item: -item[1].fallback - item[1].partial)
        worst, shown = worst[:_MOST_ROWS], [i for i in range(4) if i < 2 or report.total[i]]
        rows: list[list[Cell]] = [[name or "(root)", *(n[i] for i in shown)] for name, n in worst]
        header = ("", *(Counts._fields[i] for i in shown))
        queries = (f"has:status {term}:{_quoted(name)}" for name, _ in worst)
        tables.append(Rows(rows, header, f"Delegation by {what}").stored(queries))
    return tables
