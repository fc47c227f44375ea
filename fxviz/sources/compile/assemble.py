"""Turns compiles into graphs, the changes between them, and an outline.

A graph that is text is parsed when it is first used. One that was read live is copied, since each
Document owns its graphs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from ...schema.change import Change
from ...schema.contents import Contents
from ...schema.copies import copy_graph
from ...schema.errors import guarded
from ...schema.graph import Graph
from ...schema.outline import Section
from ...schema.passes import MadeBy
from ...schema.privacy import public
from ..printed.graph import fill_graph
from .compiles import Compile, unpack
from .findings import add_findings
from .links import link_piece, link_stages
from .modules import infer_modules
from .provenance import node_pairs
from .reasons.accounts import account_of, failure_warnings, section_events
from .records import PARTIAL
from .stages import Stage, arrange


def assemble(compiles: Iterable[Compile]) -> Contents:
    by_path: dict[tuple[str, ...], list[Compile]] = {}
    ranked = sorted(compiles, key=lambda c: -1 if c.rank is None else c.rank)
    order = {compile: index for index, compile in enumerate(ranked)}
    for compile in ranked:
        by_path.setdefault(compile.path, []).append(compile)
    graphs: dict[Stage, Graph] = {}
    changes: list[Change] = []
    names: dict[Compile, list[str]] = {}
    warnings: list[str] = []
    for path, sharing in by_path.items():
        labels: Counter[str] = Counter()
        for compile in sharing:
            stages = arrange(compile.graphs)
            graphs |= {stage: _graph(stage, path, labels, graphs) for stage in stages}
            if any(stage.logged.live for stage in stages):
                from .live.finishing import finish

                with guarded(warnings, "names of weights and modules"):
                    finish(stages, graphs)
                for stage in stages:
                    if stage.logged.live and not stage.step:
                        with guarded(warnings, "notes and kernels"):
                            add_findings(stage, graphs)
            changes += filter(None, (_change(stage, graphs) for stage in stages))
            names[compile] = [graphs[stage].name for stage in stages]
    logged = {stage.logged: graph for stage, graph in graphs.items() if not stage.step}
    outline = [_section(path, sharing) for path, sharing in by_path.items()]
    for section, sharing in zip(outline, by_path.values(), strict=True):
        with guarded(warnings, "reports of compiles"):
            section.accounts = [
                account_of(c, logged, names[c], order[c]) for c in sharing if not c.later
            ]
    return Contents(graphs.values(), changes, failure_warnings(outline) + warnings, outline)


def _section(path: tuple[str, ...], compiles: list[Compile]) -> Section:
    titles = dict.fromkeys(compile.title for compile in compiles if compile.title)
    places = dict.fromkeys(compile.where for compile in compiles if compile.where)
    untitled = "Compiled Autograd" if path[-1].startswith("!") else ""
    events = [event for compile in compiles for event in section_events(compile)]
    return Section(path, ", ".join(titles) or untitled, ", ".join(places), events)


def _graph(
    stage: Stage, path: tuple[str, ...], labels: Counter[str], graphs: dict[Stage, Graph]
) -> Graph:
    logged, step = stage.logged, stage.step
    kind = f"{step.made_by.phase[0].replace('-', '_')}_pass" if step else logged.kind
    label = step.made_by.name if step else kind
    label += f" ({stage.piece})" if stage.piece else ""
    label += f" ({stage.side})" if stage.side else ""
    if path[-1].startswith("!"):
        label += " (Compiled Autograd)"
    if (step and step.made_by.error) or kind in PARTIAL:
        label += " (failed)"
    name = label
    while labels[name]:
        labels[label] += 1
        name = f"{label} ({labels[label]})"
    labels[name] = 1
    title = " ".join([*path, name])
    if read := step.graph if step else logged.live:
        graph = copy_graph(read)
        graph.name, graph.kind, graph.path = title, kind, path
        graph.made_by, graph.seconds = _made_by(stage, name), step.seconds if step else None
        return graph
    graph = Graph(title, kind, path)
    if logged.cut:
        graph.warnings.append(
            public(f"The log ends in {graph.name}, so its last nodes may be missing.")
        )
    graph.defer(partial(_load, stage, graphs))
    return graph


def _made_by(stage: Stage, name: str) -> MadeBy | None:
    """A stage's place in the outline. Forward and backward each have a post-grad phase."""

    def sided(phase: tuple[str, ...]) -> tuple[str, ...]:
        apart = ", ".join(filter(None, [stage.piece, stage.side]))
        return (f"{phase[0]} ({apart})",) if apart else phase

    idle = tuple(replace(k, phase=sided(k.phase)) for k in (stage.step or stage.logged).idle)
    if stage.step:
        return replace(stage.step.made_by, phase=sided(stage.step.made_by.phase), idle_after=idle)
    return MadeBy(name, idle_after=idle) if idle else None


def _change(stage: Stage, graphs: dict[Stage, Graph]) -> Change | None:
    after, logged = graphs[stage], stage.logged
    if logged.piece and stage.parent and not stage.step:
        return Change(graphs[stage.parent], after, linker=link_piece)
    if logged.live and stage.parent and stage.parent.logged.live:
        from .live.links import link_live

        linker = partial(link_live, moves=stage.step.moves if stage.step else ())
        return Change(graphs[stage.parent], after, linker=linker)
    if logged.maps and logged.maps_nodes and stage.pre_grad:
        before = graphs[stage.pre_grad]
        pairs = partial(node_pairs, logged.maps, before, after)
        return Change(before, after, provenance=pairs, linker=link_stages)
    return Change(graphs[stage.parent], after, linker=link_stages) if stage.parent else None


def _load(stage: Stage, graphs: dict[Stage, Graph], graph: Graph) -> None:
    fill_graph(graph, unpack(stage.logged.text))
    with guarded(graph.warnings, "modules"):
        infer_modules(stage, graphs)
    if graph.kind in PARTIAL:  # Such a graph has no end, and its failure is told already.
        graph.warnings = [text for text in graph.warnings if "`return`" not in text]
    with guarded(graph.warnings, "notes and kernels"):
        add_findings(stage, graphs)
