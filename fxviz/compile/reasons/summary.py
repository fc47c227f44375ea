"""Joins the attempts at a compile into the CompileSummary that a Document stores."""

from __future__ import annotations

import ntpath
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ...model.frames import innermost_frame, place_of
from ...model.graph import Graph
from ...model.outline import CompileSummary, Event, Section
from ...model.privacy import edited, public
from ..compiles import CompileAttempt, LoggedGraph, NodeEvent
from ..locations import is_resumed
from .failures import RUNS_EAGERLY
from .guards import as_written
from .notes import mark

_FIRST_GRAPHS = ("dynamo_output_graph", "exported_program")
_MOST_WARNINGS = 5


def summarize(
    compile: CompileAttempt, graphs: Mapping[LoggedGraph, Graph], names: Sequence[str], order: int
) -> CompileSummary:
    """Summarise a compile, and add notes to its nodes.

    `compile` is its last attempt, and `names` are the names of its stages.
    """
    events = []
    marks: dict[Graph, list[tuple[NodeEvent, Event]]] = {}
    for node_event in _findings(compile):
        graph = graphs.get(_subject(compile, node_event))  # type: ignore[arg-type]
        guards = (
            replace(
                each.guard,
                subject=as_written(each.guard.subject),
                graph=_first_name(each.earlier, graphs),
            )
            for each in node_event.guards
        )
        event = replace(
            node_event.to_record(), graph=graph.name if graph else "", guards=tuple(guards)
        )
        if is_resumed(compile.title):  # Dynamo's own code makes that call.
            event = replace(event, caller="")
        if event not in events:
            events.append(event)
            if graph is not None:
                marks.setdefault(graph, []).append((node_event, event))
    for graph, found in marks.items():
        if graph.loaded:
            mark(graph, found)
        else:
            graph.on_load.append(lambda graph, found=found: mark(graph, found))  # type: ignore[misc]
    for earlier in list(_attempts(compile))[:-1]:
        if earlier.graphs:
            message = "Dynamo made graphs in an earlier attempt, and then started again."
            events.append(public(Event("abandoned", message, graph=graphs[earlier.graphs[0]].name)))
    if not names:
        events.append(Event("no graph", public(_why_no_graph(compile, events))))
    diagnostics = compile.diagnostics
    title, where = compile.title, compile.where
    if compile.id.startswith("!"):
        title = title or "Compiled Autograd"
    elif (
        any(graph.kind == "exported_program" for graph in compile.graphs) and not diagnostics.entry
    ):
        title = title or "torch.export"
    elif diagnostics.entry and not title:
        title, where = (
            _tracer(diagnostics.entry[-1].file),
            place_of(innermost_frame(diagnostics.entry[:-1])),
        )
    phases, events = list(diagnostics.phases.items()), events + _cache_hits(compile)
    return CompileSummary(
        compile.id, title, where, events, list(names), phases, diagnostics.caches[:], order
    )


def failure_warnings(outline: Sequence[Section]) -> list[str]:
    """Make a warning for each of the first few failures, for users who look only at the graphs."""
    warnings = [
        public(f"{summary.title or 'A trace'}{'' if summary.id == '-' else f' ({summary.id})'}")
        + (f" at {ntpath.basename(event.where)}" if event.where else "")
        + public(": ")
        + edited(event.text, lambda text: text.partition("\n")[0])
        for section in outline
        for summary in section.accounts
        for event in summary.events
        if event.kind == "failure"
    ]
    warnings = list(dict.fromkeys(warnings))
    more = len(warnings) - _MOST_WARNINGS
    return warnings[:_MOST_WARNINGS] + [public(f"doc.compiles has {more:,} more failures.")] * (
        more > 0
    )


def _tracer(file: str) -> str:
    return "torch.export" if "export" in file.rpartition("torch")[2] else "torch.fx"


def _attempts(compile: CompileAttempt) -> Iterator[CompileAttempt]:
    if compile.earlier:
        yield from _attempts(compile.earlier)
    yield compile


def _findings(compile: CompileAttempt) -> Iterator[NodeEvent]:
    for attempt in _attempts(compile):
        for node_event in attempt.diagnostics.events:
            # Each attempt starts with new symbols.
            if attempt is compile or node_event.kind not in ("abandoned", "specialisation"):
                yield node_event


def _subject(compile: CompileAttempt, node_event: NodeEvent) -> LoggedGraph | None:
    if node_event.graph or node_event.kind == "note":
        return node_event.graph
    first = next((graph for graph in compile.graphs if graph.kind in _FIRST_GRAPHS), None)
    if node_event.kind != "failure":
        return first or next(
            (each.graph for each in compile.diagnostics.events if each.graph), None
        )
    if first and first.kind == "exported_program":
        return first
    return compile.graphs[-1] if compile.graphs else None


def _first_name(compile: CompileAttempt | None, graphs: Mapping[LoggedGraph, Graph]) -> str:
    first = compile.graphs[0] if compile and compile.graphs else None
    return graphs[first].name if first and first in graphs and first.kind in _FIRST_GRAPHS else ""


def _why_no_graph(compile: CompileAttempt, events: Sequence[Event]) -> str:
    kinds, diagnostics = {event.kind for event in events}, compile.diagnostics
    if diagnostics.skipped:
        return diagnostics.skipped
    if "failure" in kinds:
        return "It failed before torch logged a graph."
    if compile.id == "-":
        return "torch logs no graph of a plain export."
    if not diagnostics.finished:
        return "The records end before this compile does."
    if "graph break" in kinds and not compile.earlier:  # To go on, Dynamo would have started again.
        return RUNS_EAGERLY
    if "graph break" in kinds:
        return "The graph break came before any operation on a tensor."
    return "Dynamo found no operation on a tensor to compile."


def _cache_hits(compile: CompileAttempt) -> list[Event]:
    hits = {lookup.cache for lookup in compile.diagnostics.caches if lookup.outcome == "hit"}
    if not hits:
        return []
    if "AOTAutograd" in hits:
        cache, stages = "AOTAutograd", {"pre_grad": "pre-grad", "aot_": "AOTAutograd"}
    else:
        cache, stages = "Inductor", {}
    stages["post_grad"] = "post-grad"
    kinds = " ".join(graph.kind for graph in compile.graphs)
    hidden = [name for part, name in stages.items() if part not in kinds]
    if hidden:
        effect = f"hides the {' and '.join(hidden)} graphs"
    else:
        effect = "hides the post-grad graphs that the cache kept no copy of"
    advice = "Set TORCHINDUCTOR_FORCE_DISABLE_CACHES=1 to see every stage."
    return [public(Event("cache hit", f"A hit in {cache}'s cache {effect}. {advice}"))]
