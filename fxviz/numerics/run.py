"""`Document.run`: each stage's value ranges and NaNs, and its error against the first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..matching.linking import compose
from ..matching.side import Side
from ..schema.change import Change, Link
from ..schema.contents import Contents
from ..schema.errors import FxvizError, one_line
from ..schema.graph import Graph, Node
from ..schema.overlay import Overlay
from ..schema.parts import Note
from ..sources.executorch.etdump.attach import compare_outputs
from ..sources.fx.interpreter import NodeFailure, cloned, run_stage
from ..sources.fx.isolation import outside_modes
from ..sources.fx.weights import Weight, checksum_of, version_of
from .distance import max_abs_error, statistics, tensors_in

_FAILED = "Failed to run"
_PREFIX = "run(): "
_OVERLAYS = ("nan_count", "min", "max", "max_abs_error")


def stages_of(contents: Contents, method: str | None) -> list[Graph]:
    live = [graph for graph in contents.graphs if graph.snapshot]
    if not live:
        raise FxvizError(
            "This document was read from a file, which holds no weights and cannot be run. "
            "Call run() on a document made from live graphs."
        )
    methods = list(dict.fromkeys("/".join(graph.path) for graph in live))
    if method is None:
        method = methods[0] if len(methods) == 1 else "forward"
    if method not in methods:
        raise FxvizError(f"There is no method {method!r}. Pass method= one of {methods}.")
    return [graph for graph in live if "/".join(graph.path) == method]


@outside_modes()
def run(
    contents: Contents,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    method: str | None,
    tolerance: float,
) -> None:
    stages = stages_of(contents, method)
    first = stages[0]
    first.snapshot.levels[""].signature.bind(args, kwargs)
    _forget(contents, stages)
    reference: dict[str, Any] = {}
    since_first: dict[str, Change] = {}
    checksums: dict[Any, int] = {}
    for graph in stages:
        step = graph.incoming
        if step and step.before is first:
            since_first[graph.name] = step
        elif step and step.before.name in since_first:
            since_first[graph.name] = compose(since_first[step.before.name], step)
        if changed := changed_weight(graph, checksums, last=graph is stages[-1]):
            contents.warnings.append(
                f"{_PREFIX}{graph.name!r} was not run. The weights of {changed!r} were changed in "
                "place after it was captured, so it can no longer be run as it was."
                + (" No errors were measured against it." if graph is first else "")
            )
            continue
        keep = graph is first and len(stages) > 1
        watcher = _Watcher(reference, since_first.get(graph.name), keep)
        try:
            run_stage(graph, args, kwargs, watcher)
        except NodeFailure as failure:
            text = one_line(failure.cause)
            failure.node.notes += (Note(_FAILED, text),)
            contents.warnings.append(
                f"{_PREFIX}{graph.name!r} failed at {failure.node.id!r}: {text}"
            )
        except FxvizError as error:
            contents.warnings.append(f"{_PREFIX}{graph.name!r} was not run. {error}")
        found = watcher.values
        for overlay in (
            Overlay("nan_count", found["nan_count"], alarm=0),
            Overlay("min", found["min"], combine="min"),
            Overlay("max", found["max"], combine="max"),
            Overlay("max_abs_error", found["max_abs_error"], combine="max", alarm=tolerance),
        ):
            if overlay.values:
                graph.overlays[overlay.name] = overlay
    contents.examples[first.path] = (cloned(tuple(args)), cloned(dict(kwargs)), tolerance)
    compare_outputs(contents)


def _forget(contents: Contents, stages: list[Graph]) -> None:
    starts = tuple(f"{_PREFIX}{graph.name!r}" for graph in stages)
    contents.warnings[:] = [text for text in contents.warnings if not text.startswith(starts)]
    for graph in stages:
        for name in _OVERLAYS:
            graph.overlays.pop(name, None)
        for node in graph.walk():
            node.notes = tuple(note for note in node.notes if note.title != _FAILED)


def changed_weight(graph: Graph, checksums: dict[Any, int], last: bool) -> str | None:
    """The id of a node whose weights are no longer those that its stage had."""

    def changed(weight: Weight) -> bool:
        version = version_of(weight.tensor)
        if weight.checksum is None:
            return version != weight.version
        if weight.place not in checksums:
            checksums[weight.place] = checksum_of(weight.tensor)
        if checksums[weight.place] == weight.checksum:
            return version != weight.version != weight.first_version
        # A write that the version missed may have come at any time before the last stage.
        return version != weight.version or (version == weight.first_version and not last)

    weights = graph.snapshot.weights.items()
    return next((id for id, held in weights if any(map(changed, held))), None)


class _Watcher:
    """Keeps statistics of each value. Only the first stage's values are kept, until the end."""

    def __init__(self, reference: dict[str, Any], change: Change | None, keep: bool) -> None:
        self.reference, self.change, self.keep = reference, change, keep
        self.values: dict[str, dict[str, Any]] = defaultdict(dict)
        self.sides = (Side(change.before), Side(change.after)) if change else ()
        self.exits: dict[int, tuple[list[Node], set[str]]] = {}

    def __call__(self, node: Node, value: Any) -> None:
        tensors = tensors_in(value)
        if not tensors:
            return
        # A value that only passes through a node is counted where it was made.
        if not (node.subgraphs and node.subgraphs[0].kind != "subgraph") and not node.outer:
            for name, number in statistics(tensors).items():
                if name != "nan_count" or node.look.form != "pick":
                    self.values[name][node.id] = number
        if self.keep:
            self.reference[node.id] = [tensor.clone() for tensor in tensors]
        elif self.change and (error := self._error(node, tensors, self.change)) is not None:
            self.values["max_abs_error"][node.id] = error

    def _error(self, node: Node, tensors: list[Any], change: Change) -> float | None:
        link = change.by_after[node.id]
        expected = [
            self.reference[n.id] for n in self._twins(node, link, change) if n.id in self.reference
        ]
        if len(expected) == 1 and len(expected[0]) == len(tensors):
            return max(map(max_abs_error, tensors, expected[0]))
        # A rewrite with several results: each must agree with one of the old ones.
        pool = [tensor for group in expected for tensor in group]
        nearest = [
            min(errors)
            for tensor in tensors
            if (errors := [max_abs_error(tensor, t) for t in pool if t.shape == tensor.shape])
        ]
        return max(nearest, default=None)

    def _twins(self, node: Node, link: Link, change: Change) -> list[Node]:
        """The nodes of the first stage that this one should agree with."""
        if len(link.before) == len(link.after) == 1:
            return [change.before[link.before[0]]]
        if id(link) not in self.exits:
            old, new = map(Side.exits, self.sides, (link.before, link.after))
            # Any more than there were results are steps on the way, which other ops share.
            results = sum(len(self.reference.get(exit.id, ())) for exit in old)
            self.exits[id(link)] = (old, {exit.id for exit in new[-results:]})
        twins, compared = self.exits[id(link)]
        return twins if node.id in compared else []
