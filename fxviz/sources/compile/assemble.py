"""Turns compiles into lazy graphs, the changes between them, and an outline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import partial

from ...schema.change import Change
from ...schema.contents import Contents
from ...schema.graph import Graph
from ...schema.outline import Section
from ..printed.graph import fill_graph
from .compiles import Compile, unpack
from .events import cache_hits
from .links import link_stages
from .provenance import add_kernels, node_pairs
from .saved import add_saved
from .stages import Stage, arrange


def assemble(compiles: Iterable[Compile]) -> Contents:
    by_path: dict[tuple[str, ...], list[Compile]] = {}
    for compile in sorted(compiles, key=lambda c: -1 if c.rank is None else c.rank):
        by_path.setdefault(compile.path, []).append(compile)
    graphs: dict[Stage, Graph] = {}
    changes, outline = [], []
    for path, sharing in by_path.items():
        outline.append(_section(path, sharing))
        labels: Counter[str] = Counter()
        for compile in sharing:
            for stage in arrange(compile.graphs):
                graphs[stage] = _graph(stage, path, labels)
                if change := _change(stage, graphs):
                    changes.append(change)
    return Contents(graphs.values(), changes, outline=outline)


def _section(path: tuple[str, ...], compiles: list[Compile]) -> Section:
    titles = dict.fromkeys(compile.title for compile in compiles if compile.title)
    places = dict.fromkeys(compile.where for compile in compiles if compile.where)
    untitled = "Compiled Autograd" if path[-1].startswith("!") else ""
    events = [event for compile in compiles for event in (*compile.events, *cache_hits(compile))]
    return Section(path, ", ".join(titles) or untitled, ", ".join(places), events)


def _graph(stage: Stage, path: tuple[str, ...], labels: Counter[str]) -> Graph:
    kind = stage.logged.kind
    label = f"{kind} ({stage.side})" if stage.side else kind
    if path[-1].startswith("!"):
        label += " (Compiled Autograd)"
    name = label
    while labels[name]:
        labels[label] += 1
        name = f"{label} ({labels[label]})"
    labels[name] = 1
    graph = Graph(" ".join([*path, name]), kind, path)
    if stage.logged.cut:
        graph.warnings.append(f"The log ends in {graph.name}, so its last nodes may be missing.")
    graph.defer(partial(_load, stage))
    return graph


def _change(stage: Stage, graphs: dict[Stage, Graph]) -> Change | None:
    after, logged = graphs[stage], stage.logged
    if logged.maps and logged.maps_nodes and stage.pre_grad:
        before = graphs[stage.pre_grad]
        pairs = partial(node_pairs, logged.maps, before, after)
        return Change(before, after, provenance=pairs, linker=link_stages)
    return Change(graphs[stage.parent], after, linker=link_stages) if stage.parent else None


def _load(stage: Stage, graph: Graph) -> None:
    logged = stage.logged
    fill_graph(graph, unpack(logged.text))
    if logged.maps:
        add_kernels(graph, logged.maps, logged.code.values())
    if stage.backward:
        add_saved(graph, set(stage.backward.inputs.split()))
