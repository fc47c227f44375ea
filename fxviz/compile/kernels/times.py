"""Adds a profile's times to the kernels of a Document's graphs.

Each event counts once. A kernel's time is its total over the profile, stored on one of its ops and
shared by the rest, so the values of `time_ms` add up to the profiler's own total for the kernels.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...model.annotations import Annotations, annotate
from ...model.contents import Contents
from ...model.errors import FxvizError
from ...model.graph import Graph
from ...model.parts import Overlay, Table
from ...model.privacy import public
from ...report import Quantity, counted, listed, shown
from ..memory import is_view
from .fitting import Evidence, Fit, calls_in, compile_of, fit
from .placing import Lowered, Site
from .profiles import Event, Profile, ProfiledRun, read_profile

_AUTHOR = "profile"
_HOW_TO_TIME_CPP = (
    "Profile with with_stack=True, or compile with "
    "torch._inductor.config.cpp.enable_kernel_profile = True."
)
_MATCHED_BY = {
    Evidence.KEY: "its cache key",
    Evidence.NAMES: "its kernels' order, with names or sizes",
    Evidence.ORDER: "the order of its calls alone",
    Evidence.COMPILED_APART: "its kernels' order, with names or sizes",
}


@dataclass
class _GraphTimes:
    """One graph's times in a profile, in microseconds, by the index of the call site."""

    times: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    calls: Counter[int] = field(default_factory=Counter)
    # For a kernel with no event: the time between the events before and after it.
    bounds: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    runs: list[ProfiledRun] = field(default_factory=list)
    evidence: Evidence | None = None

    def add(self, index: int, time: float) -> None:
        self.times[index] += time
        self.calls[index] += 1


def add_profile(contents: Contents, source: Any, which: Graph | str | int | None) -> None:
    profile = read_profile(source)
    graphs = _candidates(contents, profile, which)
    tallies: dict[Graph, _GraphTimes] = defaultdict(_GraphTimes)
    # The times of the runs and kernels that match no graph, and of those that match several.
    unmatched: list[float] = []
    ambiguous: list[float] = []
    known: dict[Any, list[tuple[Graph, Fit]]] = {}
    for run in profile.runs:
        events = tuple((event.name, str(event.shapes)) for event in calls_in(run))
        if (key := (run.key, run.compile, run.is_backward, events)) not in known:
            known[key] = _best_fits(run, graphs)
        if len(known[key]) == 1:
            ((graph, found),) = known[key]
            _count(run, found, _sites(graph), tallies[graph])
        else:
            (ambiguous if known[key] else unmatched).append(_time(run.event))
    _count_outside_runs(profile.outside_runs, graphs, tallies, unmatched, ambiguous)
    if not tallies:
        raise FxvizError(_mismatch_error(profile, unmatched, ambiguous))
    annotated = [
        (g, _annotations(g, tallies[g]) if g in tallies else Annotations(_AUTHOR)) for g in graphs
    ]
    annotated[0][1].warnings[:0] = _coverage_warnings(graphs, tallies, unmatched, ambiguous)
    annotate(contents, annotated)


def _sites(graph: Graph) -> list[Site]:
    lowered: Lowered = graph.extras[Lowered]
    return lowered.sites


def _candidates(
    contents: Contents, profile: Profile, which: Graph | str | int | None
) -> list[Graph]:
    graphs = contents.graphs
    if which is not None:
        named = contents.find_graph(which)
        # Compile ids are used again after a reset, and a cache hit leaves some stages unlinked.
        graphs = [graph for graph in graphs if graph.path == named.path]
        graphs = [graph for graph in graphs if _root(graph) in (graph, _root(named))]
    elif ranked := [graph for graph in graphs if graph.path[:1] == (f"rank {profile.rank}",)]:
        graphs = ranked
    # Only the last stages of a compile have kernels, so the others need not be read.
    graphs = [g for g in graphs if not g.outgoing and g.nodes and Lowered in g.extras]
    if not graphs:
        raise FxvizError(
            "No graph here has Inductor's kernels to put times on. Compile inside fxviz.record(), "
            "or load a TORCH_TRACE log. A .fxviz file keeps times, but cannot take new ones."
        )
    return graphs


def _root(graph: Graph) -> Graph:
    while graph.incoming:
        graph = graph.incoming.before
    return graph


def _best_fits(run: ProfiledRun, graphs: list[Graph]) -> list[tuple[Graph, Fit]]:
    fits = [(graph, found) for graph in graphs if (found := fit(run, graph))]
    ranks = [(found.evidence, compile_of(graph) == run.compile) for graph, found in fits]
    return [each for each, rank in zip(fits, ranks, strict=True) if rank == max(ranks)]


def _time(event: Event) -> float:
    return event.on_device or event.duration


def _replays(run: ProfiledRun) -> bool:
    return any(event.replayed for event in run.event.inside)


def _count(run: ProfiledRun, found: Fit, sites: list[Site], tally: _GraphTimes) -> None:
    tally.runs.append(run)
    tally.evidence = min(found.evidence, tally.evidence or found.evidence)
    timed = [(i, e) for i, e in zip(found.sites, calls_in(run), strict=True) if i is not None]
    previous = None
    for index, event in timed:
        # One library call may launch several kernels of a CUDA graph.
        if event.is_replayed and sites[index].call.is_library and index == previous:
            tally.times[index] += event.duration
        # A launch says nothing of how long the GPU took.
        elif event.on_device or sites[index].call.kind != "Triton" or not run.event.on_device:
            tally.add(index, _time(event))
        previous = index
    if _replays(run):
        return
    ends = [(-1, run.event.start), *((index, event.end) for index, event in timed)]
    starts = [*((index, event.start) for index, event in timed), (len(sites), run.event.end)]
    for (before, start), (after, end) in zip(ends, starts, strict=True):
        if after - before == 2 and sites[before + 1].call.kind == "C++":
            tally.bounds[before + 1] += end - start


def _count_outside_runs(
    events: list[Event],
    graphs: list[Graph],
    tallies: dict[Graph, _GraphTimes],
    unmatched: list[float],
    ambiguous: list[float],
) -> None:
    """Match the kernels outside any run by name, and a kernel's several calls by order."""
    places: dict[str, list[tuple[Graph, int]]] = defaultdict(list)
    # A profile names the choice that won in a multi-kernel.
    callers: dict[str, set[str]] = defaultdict(set)
    for graph in graphs:
        for index, site in enumerate(_sites(graph)):
            for name in () if site.call.is_library else site.call.names:
                places[name].append((graph, index))
                callers[name].add(site.call.name)
    by_name: dict[tuple[tuple[Graph, int], ...], list[Event]] = defaultdict(list)
    for event in sorted(events, key=lambda event: event.start):
        if len(callers[event.name]) > 1:
            ambiguous.append(event.duration)
        else:
            by_name[tuple(places[event.name])].append(event)
    for sites, alike in by_name.items():
        if len({graph for graph, _ in sites}) == 1 and len(alike) % len(sites) == 0:
            for count, event in enumerate(alike):
                graph, index = sites[count % len(sites)]
                tallies[graph].add(index, event.duration)
        else:
            (ambiguous if sites else unmatched).extend(event.duration for event in alike)


def _mismatch_error(profile: Profile, unmatched: list[float], ambiguous: list[float]) -> str:
    if ambiguous:
        return "The profile fits several graphs here alike. Say which one it is of with graph=."
    if not unmatched:
        return (
            "The profile is of another program: no compiled graph ran in it. Profile a call of "
            "the compiled function."
        )
    what = "runs of compiled graphs" if profile.runs else "kernels"
    return (
        f"The profile is of another program: none of its {len(unmatched):,} {what} fits a graph "
        "here. Profile the compile that was recorded. For another compile of the same model, "
        "profile with record_shapes=True, so that the two can be compared."
    )


def _coverage_warnings(
    graphs: list[Graph],
    tallies: Mapping[Graph, _GraphTimes],
    unmatched: list[float],
    ambiguous: list[float],
) -> list[str]:
    warnings = []
    if unmatched or ambiguous:
        fitted = sum(
            sum(_time(run.event) for run in tally.runs) or sum(tally.times.values())
            for tally in tallies.values()
        )
        total = fitted + sum(unmatched) + sum(ambiguous)
        rest = [f"{_ms(sum(unmatched))} is of graphs or kernels that are not here"] * bool(
            unmatched
        )
        rest += [f"{_ms(sum(ambiguous))} fits several graphs alike, so pass graph="] * bool(
            ambiguous
        )
        warnings.append(
            public(
                f"The profile fits in part: {shown(fitted / 1000)} of {_ms(total)}, or "
                f"{fitted / (total or 1):.0%}. Of the rest, {', and '.join(rest)}."
            )
        )
    if missing := [repr(graph.name) for graph in graphs if graph not in tallies]:
        warnings.append(
            public(
                f"The profile fits {len(tallies):,} of {len(graphs):,} graphs. "
                f"It has no time for {listed(missing)}."
            )
        )
    return warnings


def _ms(microseconds: float) -> Quantity:
    return Quantity(microseconds / 1000, "ms")


def _holder(graph: Graph, site: Site) -> str:
    """Choose the op that stores a kernel's time: its last op that is not a view."""
    return max(reversed(site.ops), key=lambda id: not is_view(graph[id]), default="")


def _overlay(name: str, graph: Graph, times: Mapping[int, float]) -> Overlay:
    overlay = Overlay(name, {}, "ms")
    sites = _sites(graph)
    holders = {
        id: _holder(graph, site) for site in sites if not site.is_auxiliary for id in site.ops
    }
    for index, time in times.items():
        if site_ops := sites[index].ops:
            holder = holders.get(site_ops[-1], site_ops[-1])
            overlay.values[holder] = float(overlay.values.get(holder, 0)) + time / 1000
            if len(site_ops) > 1:
                overlay.shared[holder] = tuple(dict.fromkeys((holder, *site_ops)))
    return overlay


def _annotations(graph: Graph, tally: _GraphTimes) -> Annotations:
    sites, times = _sites(graph), tally.times
    bounds = {index: time for index, time in tally.bounds.items() if index not in times}
    found = Annotations(_AUTHOR, [_overlay("time_ms", graph, times)], leads=True)
    if bounds:
        found.overlays.append(_overlay("time_at_most_ms", graph, times | bounds))
    rows, queries = [], []
    for index, time in sorted((times | bounds).items(), key=lambda item: -item[1]):
        site, calls = sites[index], tally.calls[index] or len(tally.runs)
        mark = "≤ " if index in bounds else ""
        rows.append((site.name, f"{calls:,}", mark + shown(time / 1000)))
        queries.append(_holder(graph, site))
        facts = (("in all", f"{mark}{_ms(time)}", counted(calls, "call")),)
        table = public(
            Table(f"Time of {site.name}", (*facts, ("each", f"{mark}{_ms(time / calls)}")))
        )
        found.blocks += [(id, table) for id in site.ops]
    found.tables.append(
        public(Table("Time by kernel", tuple(rows), ("Kernel", "Calls", "ms"), tuple(queries)))
    )

    timed = sum(times.values())
    totals = [(f"{len(times):,} of {len(sites):,} kernel calls", f"{_ms(timed)}")]
    if nowhere := sum(time for index, time in times.items() if not sites[index].ops):
        totals.append(("of which on no op", f"{_ms(nowhere)}"))
        found.warnings.append(
            public(f"{graph.name}: {_ms(nowhere)} is of kernels whose ops are unknown.")
        )
    if tally.runs and tally.evidence:
        whole = sum(_time(run.event) for run in tally.runs)
        totals.append(("the rest of the graph", f"{_ms(max(whole - timed, 0))}"))
        totals.append((f"all, in {counted(len(tally.runs), 'run')}", f"{_ms(whole)}"))
        totals.append(("matched by", _MATCHED_BY[tally.evidence]))
    found.tables.insert(0, public(Table("Time", tuple(totals))))
    if untimed := [site for index, site in enumerate(sites) if index not in times]:
        share = f"{len(untimed):,} of {len(sites):,}"
        text = f"{graph.name}: the profile has no time for {share} kernel calls."
        if graph.extras[Lowered].branches:
            text += " With branches or loops, a kernel is timed only if it has a name of its own."
        elif any(map(_replays, tally.runs)):
            text += (
                " A CUDA graph does not say which of several library calls in a row launched a "
                "kernel. Profile without CUDA graphs to time them."
            )
        elif any(site.call.kind == "C++" for site in untimed):
            text += f" torch does not time C++ kernels by default. {_HOW_TO_TIME_CPP}"
        text += " Until then, time_at_most_ms has a bound for them." * bool(bounds)
        found.warnings.append(public(text))
    if tally.evidence in (Evidence.ORDER, Evidence.COMPILED_APART):
        doubt = "is of another compile, and " * (tally.evidence == Evidence.COMPILED_APART)
        found.warnings.append(
            public(
                f"{graph.name}: the profile {doubt}was matched by {_MATCHED_BY[tally.evidence]}."
            )
        )
    return found
