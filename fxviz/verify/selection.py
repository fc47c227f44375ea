"""Chooses the FX stages to run, and the reference of each.

A pass that runs on one partition gives a stage that takes other inputs than the model does.

A backend's own pass may leave a graph that means something only to that backend, as when it folds
an activation into a note on the op before. Its stage is then a reference for the passes after it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.graph import Graph
from ..model.outline import PARTITION
from ..report import listed
from .stage_run import StageRun


def is_partition(graph: Graph) -> bool:
    return graph.kind == PARTITION


def stages_of(first: Graph) -> list[Graph]:
    """List a partition's first stage, and all that were made from it."""
    stages = [first]
    for stage in stages:
        stages += [change.after for change in stage.outgoing]
    return stages


def comparable(first: Graph) -> Iterator[list[Graph]]:
    """Group a partition's stages into a reference and those that must agree with it."""
    groups: dict[Graph, list[Graph]] = {}
    for stage in stages_of(first):
        if (
            stage is first
            or not stage.incoming
            or not stage.snapshot
            or stage.snapshot.is_reference
        ):
            groups[stage] = [stage]
        else:
            groups[stage] = groups[stage.incoming.before]
            groups[stage].append(stage)
    return (group for stage, group in groups.items() if group[0] is stage and len(group) > 1)


def inputs_of(first: Graph, whole: StageRun) -> tuple[object, ...] | None:
    """Get the values that flowed into a partition while the whole graph ran, if all are known."""
    assert first.incoming is not None
    # Its inputs may have new names, so each is found through an op that reads it.
    outer: dict[str, str] = {}
    for link in first.incoming.links:
        if link.kind == "kept":
            old, new = whole.graph.by_id[link.before[0]], first.by_id[link.after[0]]
            if len(old.refs) == len(new.refs):
                outer |= {a.node: b.node for (_, a), (_, b) in zip(new.refs, old.refs, strict=True)}
    found = [whole.results.get(outer.get(n.id, "")) for n in first.nodes if n.role == "input"]
    return tuple(each.actual.data for each in found if each) if all(found) else None


class Selection(NamedTuple):
    # Each starts with its reference. A stage comes after the one that it was made from.
    pipelines: list[list[Graph]]
    # The stages of the same method that come before the baseline.
    earlier: list[Graph]
    unchecked: list[str]
    # By a partition's first stage, the pipelines among its stages.
    partitions: dict[Graph, list[list[Graph]]]


def select(contents: Contents, method: str | None, baseline: Graph | str | int | None) -> Selection:
    live = [graph for graph in contents.graphs if graph.snapshot]
    if not live:
        raise FxvizError(
            "No stage here can be run. One that was read from a file or from text holds no "
            "weights, nor does the part of a graph that a failed trace left. Call run() on a "
            "document made from live graphs."
        )
    start = None if baseline is None else contents.find_graph(baseline)
    if start and not start.snapshot:
        raise FxvizError(f"The baseline {start.name!r} is from a file. Pick a live stage.")
    if start and is_partition(start):
        raise FxvizError(f"The baseline {start.name!r} is one partition. Pick a whole graph.")
    methods = list(dict.fromkeys("/".join(graph.path) for graph in live))
    if method is None:
        method = "/".join(start.path) if start else _usual_method(contents, methods)
        if method not in methods:
            raise FxvizError(f"There are several graphs to run. Pass method= one of {methods}.")
    if method not in methods or (start and "/".join(start.path) != method):
        choices = ["/".join(start.path)] if start else methods
        raise FxvizError(f"There is no method {method!r}. Pass method= one of {choices}.")
    own = [graph for graph in live if "/".join(graph.path) == method]
    pipelines: list[list[Graph]] = []
    taken: set[Graph] = set()
    for graph in [start] if start else own:
        if graph not in taken and not is_partition(graph):
            pipelines.append(stages := [graph])
            for stage in stages:
                stages += [
                    change.after for change in stage.outgoing if not is_partition(change.after)
                ]
            taken.update(stages)
    wholes = (stage for stages in pipelines for stage in stages)
    firsts = [
        change.after for stage in wholes for change in stage.outgoing if is_partition(change.after)
    ]
    partitions = {first: list(comparable(first)) for first in firsts}
    compared = {stage for each in partitions.values() for stages in each for stage in stages[1:]}
    backends = [
        stage for first in firsts for stage in stages_of(first)[1:] if stage not in compared
    ]
    taken.update(firsts, compared, backends)
    earlier = [graph for graph in own if graph not in taken]
    unchecked = []
    if backends:
        unchecked.append(
            f"{_listed(backends)} went unchecked: only a backend can run what its own passes leave."
        )
    if earlier:
        unchecked.append(f"{_listed(earlier)} did not come from the baseline, and did not run.")
    if others := [g for g in contents.graphs if g not in taken and g not in earlier]:
        unchecked.append(
            f"{_listed(others)} did not run: not live, or not made from the method {method!r}."
        )
    return Selection(pipelines, earlier, unchecked, partitions)


def _usual_method(contents: Contents, methods: list[str]) -> str:
    abandoned = (s for s in contents.outline if s.abandoned)
    given_up = {"/".join(section.path) for section in abandoned}
    finished = [method for method in methods if method not in given_up] or methods
    return finished[0] if len(finished) == 1 else "forward"


def _listed(graphs: list[Graph]) -> str:
    return listed([repr(graph.name) for graph in graphs])
