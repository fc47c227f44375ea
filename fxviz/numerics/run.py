"""`Document.run`: each stage's value ranges and NaNs, and its error against the first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..matching.linking import compose
from ..matching.side import Side
from ..schema.annotations import Annotations, annotate
from ..schema.change import Change, Link
from ..schema.contents import Contents
from ..schema.errors import FxvizError, one_line
from ..schema.graph import Graph, Node
from ..schema.overlay import Overlay
from ..schema.parts import Note
from ..schema.snapshot import NodeFailure
from .distance import max_abs_error, statistics, tensors_in

_FAILED = "Failed to run"
_PREFIX = "run(): "
# Past this many results of one rewrite, each is compared only with the one that it replaced.
_MOST_RIVALS = 16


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


def run(
    contents: Contents,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    method: str | None,
    tolerance: float,
) -> None:
    if not isinstance(kwargs, Mapping):
        raise FxvizError(f"kwargs is a {type(kwargs).__name__}. Pass a dict from names to values.")
    stages = stages_of(contents, method)
    first, snapshots = stages[0], [graph.snapshot for graph in stages if graph.snapshot]
    snapshots[0].check_inputs(args, kwargs)
    reference: dict[str, Any] = {}
    since_first: dict[str, Change] = {}
    checksums: dict[Any, int] = {}
    findings = [(graph, Annotations("run")) for graph in stages]
    for (graph, found), snapshot in zip(findings, snapshots, strict=True):
        step = graph.incoming
        if step and step.before is first:
            since_first[graph.name] = step
        elif step and step.before.name in since_first:
            since_first[graph.name] = compose(since_first[step.before.name], step)
        if changed := snapshot.changed_weight(checksums, last=graph is stages[-1]):
            found.warnings.append(
                f"{_PREFIX}{graph.name!r} was not run. The weights of {changed!r} were changed in "
                "place after it was captured, so it can no longer be run as it was."
                + (" No errors were measured against it." if graph is first else "")
            )
            continue
        keep = graph is first and len(stages) > 1
        watcher = _Watcher(reference, since_first.get(graph.name), keep)
        try:
            snapshot.run(graph, args, kwargs, watcher)
        except NodeFailure as failure:
            text = one_line(failure.cause)
            found.notes.append((failure.node.id, Note(_FAILED, text, "error")))
            found.warnings.append(f"{_PREFIX}{graph.name!r} failed at {failure.node.id!r}: {text}")
        except FxvizError as error:
            found.warnings.append(f"{_PREFIX}{graph.name!r} was not run. {error}")
        values = watcher.values
        found.overlays += [
            Overlay("nan_count", values["nan_count"], alarm=0),
            Overlay("min", values["min"], combine="min"),
            Overlay("max", values["max"], combine="max"),
            Overlay("max_abs_error", values["max_abs_error"], combine="max", alarm=tolerance),
        ]
    annotate(contents, findings)
    args, kwargs = snapshots[0].copied((tuple(args), dict(kwargs)))
    contents.examples[first.path] = (args, kwargs, tolerance)


class _Watcher:
    """Keeps statistics of each value. Only the first stage's values are kept, until the end."""

    def __init__(self, reference: dict[str, Any], change: Change | None, keep: bool) -> None:
        self.reference, self.change, self.keep = reference, change, keep
        self.values: dict[str, dict[str, Any]] = defaultdict(dict)
        self.sides = (Side(change.before), Side(change.after)) if change else ()
        self.exits: dict[int, tuple[list[Node], set[str]]] = {}
        self.slots: dict[str, dict[str, str]] = {}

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
        if node.id not in compared:
            return []
        return twins if len(twins) <= _MOST_RIVALS else self._replaced_by(node, change)

    def _replaced_by(self, node: Node, change: Change) -> list[Node]:
        """What the first of its users that was kept read in its place."""
        for user in node.users:
            link = change.by_after[user]
            if len(link.before) == len(link.after) == 1:
                if user not in self.slots:
                    old, new = change.before[link.before[0]].refs, change.after[user].refs
                    pairs = zip(new, old, strict=True) if len(old) == len(new) else ()
                    self.slots[user] = {now.node: then.node for (_, now), (_, then) in pairs}
                if earlier := self.slots[user].get(node.id):
                    return [change.before[earlier]]
        return []
