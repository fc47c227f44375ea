"""`fxviz summary` prints a file's findings on one screen, or with every table."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from ..compile.report import plain_data
from ..cost.memory import memory_of
from ..cost.modules import modules_of
from ..cost.size import plain_size
from ..delegation.report import delegation_of
from ..document import Document
from ..executorch.needs import needs_of
from ..findings import plain_finding
from ..model.errors import FxvizError
from ..model.graph import Graph
from ..model.order import in_flow
from ..model.privacy import printable
from ..quantization.layers import measured_layers
from ..recording.outline import outline_of
from ..report import Report, Rows, as_json, counted, listed
from .shared import (
    Buffer,
    Dump,
    File,
    Json,
    Stage,
    Ticks,
    find_stage,
    read_file,
    with_progress,
)

_MOST_FINDINGS, _MOST_LINES, _MOST_OPS, _MOST_WARNINGS = 10, 54, 8, 4


def summary(
    file: File,
    stage: Stage = None,
    every: Annotated[bool, typer.Option("--all", help="Print every finding and table.")] = False,
    json: Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    etdump: Dump = None,
    debug_buffer: Buffer = None,
    ticks_per_ms: Ticks = 1e6,
) -> None:
    """Print what is wrong or costly in a file, worst first. --stage adds a stage's tables."""
    if json and markdown:
        raise FxvizError("Pass either --json or --markdown.")
    doc = with_progress("Reading", lambda: read_file(file, etdump, debug_buffer, ticks_per_ms))
    chosen = [find_stage(doc, stage)] if stage is not None else doc.graphs * (every or json)
    graphs = with_progress("Counting", lambda: [_facts(graph) for graph in chosen])
    findings = doc.findings
    if json:
        graphs = [facts | _plain_costs(graph) for facts, graph in zip(graphs, chosen, strict=True)]
        print(as_json(_plain_document(doc, graphs)))
        return
    figures = "; ".join(doc.headlines())
    tables = list(map(_graph_report, graphs, chosen))
    if every and doc.compiles:
        tables.append(doc.compiles.report())
    if markdown:
        print(Report("", [findings.table(), *filter(None, [figures]), *tables]).markdown())
        return
    lines = (findings.report(None if every else _MOST_FINDINGS).text() or "No findings.").split(
        "\n"
    )
    if tables:
        lines += ["", *filter(None, [printable(figures)]), Report("", tables).text()]
    else:
        lines += ["", *_overview(doc, figures, _MOST_LINES - len(lines) - 1)]
    print("\n".join(lines))
    shown = set(map(id, findings if every else findings.first(_MOST_FINDINGS)))
    rest = [each for each in findings if id(each) not in shown]
    for finding in [each for each in rest if each.kind == "unchecked"][:_MOST_WARNINGS]:
        print(f"warning: {printable(finding.text)}", file=sys.stderr)


def _overview(doc: Document, figures: str, room: int) -> list[str]:
    """Describe the compiles or the stages, in at most `room` lines."""
    if compiles := doc.compiles:
        lines = compiles.report(room).text().split("\n")
    else:
        lines = [*filter(None, [printable(figures)]), *(outline_of(doc) or _stages(doc))]
        lines += needs.report().text().split("\n") if (needs := needs_of(doc)) else []
    if len(lines) >= room:
        lines[room - 2 :] = [f"and {counted(len(lines) - room + 2, 'more line')}"]
    return [*lines, "--stage NAME prints a stage's tables, and --all prints everything."]


def _stages(doc: Document) -> list[str]:
    rows = []
    for graph in doc.graphs[:_MOST_LINES]:
        ops = [f"{count:,} {op}" for op, count in _ops(graph).most_common()]
        size = counted(len(graph.by_id), "node")
        rows.append((graph.name, f"{size}, with {listed(ops, _MOST_OPS)}" if ops else size))
    return Report("", [Rows(rows, line="{}: {}")]).text().split("\n")


def _ops(graph: Graph) -> Counter[str]:
    calls = (n for n in in_flow(graph) if n.op not in ("placeholder", "get_attr", "output"))
    return Counter(node.target for node in calls)


def _plain_document(doc: Document, graphs: list[dict[str, Any]]) -> dict[str, Any]:
    layers = [{**each._asdict(), "node": each.node.id} for each in measured_layers(doc)]
    needs = needs_of(doc)
    return {
        "findings": list(map(plain_finding, doc.findings)),
        "verdict": _verdict(doc),
        "quantization": layers,
        "size": plain_size(doc),
        "needs": needs and {**needs._asdict(), "cmake": needs.cmake},
        "graphs": graphs,
        "compiles": list(map(plain_data, doc.compiles)),
        "warnings": doc.warnings,
    }


def _verdict(doc: Document) -> dict[str, Any] | None:
    """Give what the last run stored: its first bad stage, or else the last that agrees."""
    rulings = [(graph.name, graph.ruling) for graph in doc.graphs if graph.ruling]
    if not rulings:
        return None
    bad = (each for each in rulings if each[1].state not in ("reference", "agrees"))
    name, ruling = next(bad, rulings[-1])
    return {"ok": ruling.state == "agrees", "stage": name, **asdict(ruling)}


def _graph_report(facts: dict[str, Any], graph: Graph) -> Report:
    tables: list[Rows | Report] = [Rows(list(facts["ops"].items()), ("op", "count"), "Ops")]
    tables.append(Report("Modules", [modules_of(graph).report()]))
    tables += [memory_of(graph).report()] if graph.kind != "nir" else []
    tables += [Rows(**table) for table in facts["tables"]]
    if why := [(" + ".join(f["ops"]), text) for f in facts["fixes"] for text in f["reasons"]]:
        tables.append(Rows(why, ("op", "reason"), "Reasons"))
    return Report(f"{facts['name']}: {counted(facts['nodes'], 'node')}", tables)


def _plain_costs(graph: Graph) -> dict[str, Any]:
    modules, memory = modules_of(graph), None if graph.kind == "nir" else memory_of(graph)
    return {
        "modules": [row._asdict() for row in modules],
        "module_notes": modules.notes,
        "memory": memory
        and {
            "peak_bytes": memory.peak_bytes,
            "node": memory.node and memory.node.id,
            "alive": memory.alive_bytes,
            "planned_bytes": memory.planned_bytes,
            "notes": memory.notes,
        },
    }


def _facts(graph: Graph) -> dict[str, Any]:
    """Collect what `fxviz summary` says about one graph, under the keys of its JSON."""
    nodes = list(in_flow(graph))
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
        "ops": dict(_ops(graph).most_common()),
        "status": dict(Counter(node.status for node in nodes if node.status)),
        "partitions": report.partitions if sum(report.total) else None,
        "fixes": fixes,
        "tables": [{"title": t.title, "header": t.header, "rows": t.rows} for t in tables],
        "verdict": graph.ruling,
    }
