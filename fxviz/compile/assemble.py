"""Turns compiles into graphs, the changes between them, and an outline.

A graph that is text is parsed when it is first used. One that was read live is copied, since each
Document owns its graphs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial

from msgspec.structs import replace

from ..model.change import Change
from ..model.contents import Contents, copy_graph
from ..model.errors import guarded
from ..model.graph import Graph
from ..model.outline import Digest, MadeBy, Section
from ..model.privacy import public
from ..readers.printed.graph import fill_graph
from .collectives import add_callers
from .compiles import CompileAttempt, unpack
from .kernels.placing import add_kernels
from .links import link_piece, link_stages, node_pairs
from .memory import add_live_bytes, add_saved, mark_recomputed, recomputed
from .modules import infer_modules
from .ranks.groups import digests
from .reasons.summary import failure_warnings, summarize
from .records import PARTIAL
from .stages import CompileStage, arrange


def _annotate(stage: CompileStage, graphs: Mapping[CompileStage, Graph]) -> None:
    graph, logged = graphs[stage], stage.logged
    if logged.code or logged.maps:
        add_kernels(graph, logged, stage.side == "backward")
    if stage.backward:
        add_saved(graph, set(stage.backward.inputs.split()))
    if logged.kind in ("aot_forward_graph", "aot_inference_graph"):
        add_live_bytes(graph)
    backward = stage.ancestor("aot_backward_graph")
    if backward and backward.forward and (stage is backward or logged.code):
        forward = graphs[backward.forward]
        mark_recomputed(graph, recomputed(forward, graphs[backward]))
        if stage is backward:
            add_live_bytes(graph, forward)


def assemble(compiles: Iterable[CompileAttempt]) -> Contents:
    by_path: dict[tuple[str, ...], list[CompileAttempt]] = {}
    ranked = sorted(compiles, key=lambda c: -1 if c.rank is None else c.rank)
    order = {compile: index for index, compile in enumerate(ranked)}
    for compile in ranked:
        by_path.setdefault(compile.path, []).append(compile)
    graphs: dict[CompileStage, Graph] = {}
    changes: list[Change] = []
    names: dict[CompileAttempt, list[str]] = {}
    hashes: dict[CompileAttempt, list[Digest]] = {}
    known: dict[tuple[str, bytes], Digest] = {}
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
                            _annotate(stage, graphs)
            changes += filter(None, (_change(stage, graphs) for stage in stages))
            names[compile] = [graphs[stage].name for stage in stages]
            hashes[compile] = [] if compile.rank is None else digests(stages, known)
            callers = partial(add_callers, compile.diagnostics.guard_tree, compile.where)
            for graph in (graphs[stage] for stage in stages if not graphs[stage].loaded):
                graph.on_load.append(callers)
    logged = {stage.logged: graph for stage, graph in graphs.items() if not stage.step}
    outline = [_section(path, sharing) for path, sharing in by_path.items()]
    for section, sharing in zip(outline, by_path.values(), strict=True):
        with guarded(warnings, "reports of compiles"):
            section.accounts = [
                replace(summarize(c, logged, names[c], order[c]), digests=hashes[c])
                for c in sharing
                if not c.later
            ]
    return Contents(graphs.values(), changes, failure_warnings(outline) + warnings, outline)


def _section(path: tuple[str, ...], compiles: list[CompileAttempt]) -> Section:
    titles = dict.fromkeys(compile.title for compile in compiles if compile.title)
    places = dict.fromkeys(compile.where for compile in compiles if compile.where)
    untitled = "Compiled Autograd" if path[-1].startswith("!") else ""
    abandoned = any(compile.later for compile in compiles)
    return Section(path, ", ".join(titles) or untitled, ", ".join(places), [], abandoned)


def _graph(
    stage: CompileStage,
    path: tuple[str, ...],
    labels: Counter[str],
    graphs: dict[CompileStage, Graph],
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


def _made_by(stage: CompileStage, name: str) -> MadeBy | None:
    """Return a stage's place in the outline. Forward and backward each have a post-grad phase."""

    def sided(phase: tuple[str, ...]) -> tuple[str, ...]:
        apart = ", ".join(filter(None, [stage.piece, stage.side]))
        return (f"{phase[0]} ({apart})",) if apart else phase

    idle = tuple(replace(k, phase=sided(k.phase)) for k in (stage.step or stage.logged).idle)
    if stage.step:
        return replace(stage.step.made_by, phase=sided(stage.step.made_by.phase), idle_after=idle)
    return MadeBy(name, idle_after=idle) if idle else None


def _change(stage: CompileStage, graphs: dict[CompileStage, Graph]) -> Change | None:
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


def _load(stage: CompileStage, graphs: dict[CompileStage, Graph], graph: Graph) -> None:
    fill_graph(graph, unpack(stage.logged.text))
    with guarded(graph.warnings, "modules"):
        infer_modules(stage, graphs)
    # A partial graph has no `return`, and its failure is already reported.
    if graph.kind in PARTIAL:
        graph.warnings = [text for text in graph.warnings if "`return`" not in text]
    with guarded(graph.warnings, "notes and kernels"):
        _annotate(stage, graphs)
