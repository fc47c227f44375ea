"""`fxviz summary` prints what a file holds."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..compile.report import plain_data
from ..delegation.report import delegation_of
from ..model.graph import Graph
from ..model.order import in_flow
from ..report import Report, Rows, as_json, counted
from .shared import (
    Buffer,
    Dump,
    File,
    Json,
    Ticks,
    print_warnings,
    read_file,
    with_progress,
)


def summary(
    file: File,
    json: Json = False,
    etdump: Dump = None,
    debug_buffer: Buffer = None,
    ticks_per_ms: Ticks = 1e6,
) -> None:
    """Print each graph's ops, delegation and times, and what happened to each compile."""
    doc = with_progress("Reading", lambda: read_file(file, etdump, debug_buffer, ticks_per_ms))
    graphs = with_progress("Counting", lambda: [_facts(graph) for graph in doc.graphs])
    if json:
        compiles = list(map(plain_data, doc.compiles))
        print(as_json({"graphs": graphs, "compiles": compiles, "warnings": doc.warnings}))
        return
    for facts in graphs:
        print(_graph_report(facts).text())
    # Last, since a trace has many graphs and this is what must stay on the screen.
    if found := doc.compiles:
        print(f"\n{found.report().text()}")
    print_warnings(doc)


def _graph_report(facts: dict[str, Any]) -> Report:
    tables = [Rows(list(facts["ops"].items()), ("op", "count"), "Ops")]
    tables += [Rows(**table) for table in facts["tables"]]
    if why := [(" + ".join(f["ops"]), text) for f in facts["fixes"] for text in f["reasons"]]:
        tables.append(Rows(why, ("op", "reason"), "Reasons"))
    return Report(f"{facts['name']}: {counted(facts['nodes'], 'node')}", tables)


def _facts(graph: Graph) -> dict[str, Any]:
    """Collect what `fxviz summary` says about one graph, under the keys of its JSON."""
    nodes = list(in_flow(graph))
    calls = (n.target for n in nodes if n.op not in ("placeholder", "get_attr", "output"))
    tables: list[Any] = [block for block in graph.summary.values() if hasattr(block, "header")]
    report = delegation_of(graph)
    fixes = [
        {
            "ops": f.ops,
            "nodes": len(f.nodes),
            "partitions_saved": f.partitions_saved,
            "reasons": f.reasons,
        }
        for f in report.fixes
    ]
    return {
        "name": graph.name,
        "kind": graph.kind,
        "path": graph.path,
        "nodes": len(nodes),
        "ops": dict(Counter(calls).most_common()),
        "status": dict(Counter(node.status for node in nodes if node.status)),
        "partitions": report.partitions if sum(report.total) else None,
        "fixes": fixes,
        "tables": [{"title": t.title, "header": t.header, "rows": t.rows} for t in tables],
    }
