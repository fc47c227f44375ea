"""The passes that run on one partition, whose stages take other inputs than the model's.

A backend's own pass may leave a graph that means something only to that backend, as when it folds
an activation into a note on the op before. Its stage is then a reference for the passes after it.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..schema.graph import Graph
from ..schema.passes import PARTITION
from .trial import Trial


def is_part(graph: Graph) -> bool:
    return graph.kind == PARTITION


def stages_of(first: Graph) -> list[Graph]:
    """A partition's first stage, and all that were made from it."""
    stages = [first]
    for stage in stages:
        stages += [change.after for change in stage.outgoing]
    return stages


def comparable(first: Graph) -> Iterator[list[Graph]]:
    """Each reference among a partition's stages, with those that must agree with it, if any do."""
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


def inputs_of(first: Graph, whole: Trial) -> tuple[object, ...] | None:
    """The values that flowed into a partition while the whole graph ran, if all are known."""
    assert first.incoming is not None
    # Its inputs may have new names, so each is found through an op that reads it.
    outer: dict[str, str] = {}
    for link in first.incoming.links:
        if link.kind == "kept":
            old, new = whole.graph.by_id[link.before[0]], first.by_id[link.after[0]]
            if len(old.refs) == len(new.refs):
                outer |= {a.node: b.node for (_, a), (_, b) in zip(new.refs, old.refs, strict=True)}
    found = [whole.readings.get(outer.get(n.id, "")) for n in first.nodes if n.role == "input"]
    return tuple(each.actual.data for each in found if each) if all(found) else None
