"""`fxviz search` prints the nodes that match a query, for a terminal or a script."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from ..model.finding import user_frame
from ..model.graph import Node, Step
from ..report import Report, Rows, as_json, counted
from ..views.options import opening_graph
from .shared import Buffer, Dump, File, Json, Stage, Ticks, find_stage, read_file, with_progress

_MEMBERS = (
    *("id", "name", "op", "target", "role", "args", "inputs", "users", "outputs", "module"),
    *("module_class", "source", "status", "backend", "partition", "reason", "meta", "values"),
    "notes",
)


def search(
    file: File,
    query: Annotated[str, typer.Argument(help="As in the search box, such as 'is:fallback'.")],
    stage: Stage = None,
    json: Json = False,
    etdump: Dump = None,
    debug_buffer: Buffer = None,
    ticks_per_ms: Ticks = 1e6,
) -> None:
    """Print the nodes that match a query, with their reasons, source and history."""
    doc = with_progress("Reading", lambda: read_file(file, etdump, debug_buffer, ticks_per_ms))
    graph = find_stage(doc, opening_graph(doc).name if stage is None else stage)
    nodes = graph.search(query)
    if json:
        print(as_json(list(map(_plain_node, nodes))))
    else:
        title = f"{counted(len(nodes), 'match')} in {graph.name!r}"
        print(Report(title, list(map(_report, nodes))).text())


def _plain_node(node: Node) -> dict[str, Any]:
    return {name: getattr(node, name) for name in _MEMBERS} | {
        "graph": node.graph.root.name,
        "subgraphs": [body.name for body in node.subgraphs],
        "history": list(map(_plain_step, node.history())),
        "line": user_frame([node]),
    }


def _plain_step(step: Step) -> dict[str, Any]:
    return step._asdict() | {
        "graph": step.graph.name,
        "nodes": [node.id for node in step.nodes],
        "source": step.source,
    }


def _report(node: Node) -> Report:
    steps = [step for step in node.history() if step.kind != "kept"]
    frame = user_frame([node])
    rows = [
        ("module", node.module),
        ("status", " ".join(filter(None, [node.status, node.backend]))),
        ("reason", " ".join((node.reason or "").split())),
        *((note.title, " ".join(note.text.split())) for note in node.notes),
        ("source", frame and f"{frame.file}:{frame.line}  {frame.code}"),
        ("history", steps[1:] and " -> ".join(map(_step, steps))),
    ]
    outputs = f" -> {', '.join(map(str, node.outputs))}" if node.outputs else ""
    known = [(name, str(text)) for name, text in rows if text]
    return Report(f"{node.id}: {node.target}{outputs}", [Rows(known, line="{}: {}")])


def _step(step: Step) -> str:
    return f"{', '.join(node.id for node in step.nodes) or 'nothing'} ({step.graph.name})"
