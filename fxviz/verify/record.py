"""Collects what the batches show of one runner, and words it as a verdict and as findings."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from operator import add
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from ..model.annotations import Annotations
from ..model.errors import one_line, sentence
from ..model.finding import Finding, FindingKind, Severity, user_frame
from ..model.graph import Graph, Node
from ..model.parts import Block, Combine, Frame, Note, Overlay, StageVerdict
from ..model.privacy import edited, public
from .lossy import Loss
from .results import OutputComparison
from .tolerance import Tolerance

_MOST_NEIGHBOURS = 20
# Where a program first goes wrong.
FaultStep: TypeAlias = Literal[
    "capture", "decomposition", "pass", "quantization", "kernel", "delegate", "load"
]

AUTHOR = "run"
# For each overlay: how batches are merged, how a closed group combines nodes, and its unit.
# An open viewer is coloured by the last overlay, so the most useful ones come last.
OVERLAYS: dict[str, tuple[Callable[[Any, Any], Any], Combine, str]] = {
    "nan_count": (add, "sum", ""),
    "min": (min, "min", ""),
    "max": (max, "max", ""),
    "eager_ms": (min, "sum", "ms"),
    "weight_min": (min, "min", ""),
    "weight_max": (max, "max", ""),
    "weight_rms": (max, "max", ""),
    "local_error": (max, "max", ""),
    "max_abs_error": (max, "max", ""),
}


class Failure(NamedTuple):
    """An exception that ended a run, and the id of the node that raised it, if that is known."""

    node: str | None
    text: str

    @classmethod
    def at(cls, node: str | None, error: Exception) -> Failure:
        return cls(node, sentence(one_line(error)))


class Blame(NamedTuple):
    """The id of the node that caused a wrong result or a failure, with the evidence."""

    node: str | None = None
    # What that node does wrong, as a sentence. Without it, the verdict describes the worst result.
    text: str = ""
    blocks: Sequence[Block] = ()
    # These replace the runner's own step, the node's own line and the runner's own graph.
    step: FaultStep | None = None
    source: Frame | None = None
    graph: Graph | None = None


class StageRecord:
    """All that is known of one runner after the batches so far. It holds no tensor."""

    def __init__(self, name: str, graph: Graph | None) -> None:
        # The graph gets the verdict and the overlays. Node ids in this record are that graph's.
        self.name, self.graph = name, graph
        # It stays None while all is well, until `conclude`.
        self.verdict: StageVerdict | None = None
        self.blame = Blame()
        self.error = 0.0
        self.step: FaultStep = "pass"
        # An end is no stage. It only lends its verdict to `graph`.
        self.is_end = False
        # Whether its fault does not count, since what really runs agrees with the model.
        self.is_excused = False
        # The `label` of the runner that it was held against, and whether they had numbers.
        self.against: str | None = None
        self.has_compared = False
        # What it loses on purpose, in its worst batch.
        self.loss: Loss | None = None
        self._failure, self._warns = Failure(None, ""), False
        # Sentences on what was not compared, as an ordered set.
        self.unchecked: dict[str, None] = {}
        self.annotations = Annotations(AUTHOR, leads=True)
        self._values: dict[str, dict[str, Any]] = {name: {} for name in OVERLAYS}

    @property
    def label(self) -> str:
        """How a sentence names it."""
        return self.name if self.is_end else repr(self.name)

    @property
    def is_bad(self) -> bool:
        is_well = self.verdict is None or self.verdict.state in ("reference", "agrees")
        return not (is_well or self.is_excused)

    @property
    def is_skipped(self) -> bool:
        return self.verdict is not None and self.verdict.state == "skipped"

    @property
    def is_stopped(self) -> bool:
        return self.verdict is not None and self.verdict.state in ("failed", "skipped")

    def add_values(self, overlay: str, values: Mapping[str, Any]) -> None:
        """Merge one batch's numbers, given by node id, into one of the `OVERLAYS`."""
        known, merge = self._values[overlay], OVERLAYS[overlay][0]
        merged = {id: merge(old, values[id]) for id, old in known.items() if id in values}
        known.update(values)
        known.update(merged)

    @property
    def node(self) -> Node | None:
        """The node to blame."""
        id = self.verdict.node if self.verdict else None
        return self.graph[id] if self.graph and id else None

    @property
    def source(self) -> Frame | None:
        """The user's line to blame. A node that a pass added has that of its nearest neighbour."""
        nodes = [self.node] if self.node else []
        for node in nodes:
            past = (each for step in reversed(node.history()) for each in step.nodes)
            if found := self.blame.source or user_frame([node, *past]):
                return found
            if len(nodes) < _MOST_NEIGHBOURS and not node.source:
                ids = (*node.inputs, *node.users)[:_MOST_NEIGHBOURS]
                near = (node.graph.root[id] for id in ids)
                nodes += [each for each in near if each not in nodes]
        return self.blame.source

    def skip(self, why: str, warn: bool = False) -> None:
        self.verdict, self._warns = StageVerdict("skipped", why), warn

    def fail(self, failure: Failure, blame: Blame) -> None:
        where = f" at {failure.node!r}" if failure.node else ""
        text = public(f"It failed{where} with ") + failure.text
        text = blame.text + public(" ") + text if blame.text else text
        self.verdict, self.blame = StageVerdict("failed", text, blame.node), blame
        self.graph, self._failure = blame.graph or self.graph, failure

    def differ(self, comparison: OutputComparison, blame: Blame) -> None:
        # No tolerance excuses another shape, another dtype or a NaN.
        error = comparison.error if all(each.is_numeric for each in comparison.faults) else None
        text = blame.text or comparison.describe()
        self.verdict = StageVerdict("differs", text, blame.node, error)
        self.blame, self.graph = blame, blame.graph or self.graph

    def excuse(self) -> None:
        """Keep a stage's fault out of the verdict, and list the stage as not compared."""
        if self.verdict and self.is_bad:
            self.is_excused, self.error = True, 0.0
            self.skip(self.verdict.text)

    def add_overlays(self, tolerance: Tolerance) -> None:
        # By default no one figure is too much, and only a stage that differs has an alarm.
        error = self.error / 100 if self.is_bad and math.isfinite(self.error) else None
        alarms = {
            "nan_count": 0,
            "max_abs_error": error if tolerance.is_default else tolerance.absolute,
        }
        self.annotations.overlays += [
            Overlay(name, self._values[name], unit, combine, alarms.get(name))
            for name, (_, combine, unit) in OVERLAYS.items()
        ]

    def close(self, has_followers: bool, is_first: bool) -> None:
        """Word the verdict of a stage in which nothing went wrong, and state what was found."""
        if self.verdict is None and self.against is None:
            text = "The other stages are compared with this one."
            text = text if has_followers else "It was run alone."
            self.verdict = public(StageVerdict("reference", text))
        elif self.verdict is None and self.loss:
            text = f"It loses precision on purpose, with {self.loss}."
            self.verdict = public(StageVerdict("agrees", text))
            self._add("quantization", "info", self._about(self.verdict.text))
        elif self.verdict is None:
            text = f"It agrees with {self.against} to within {self.error:.3g}."
            self.verdict = public(StageVerdict("agrees", text))
        if self.verdict.state == "agrees" and math.isfinite(self.error):
            self.verdict = replace(self.verdict, error=self.error)
        self.annotations.ruling = verdict = self.verdict
        if self.is_end:  # It is shown on a stage, where "it" would be that stage.
            self.annotations.ruling = replace(verdict, text=self._about(verdict.text))
        if verdict.state == "skipped":
            title = public(f"{_capital(self.label)} was not compared.")
            line = public(f"run(): {self.name!r} was not run. ") + verdict.text
            severity: Severity = "warning" if self.is_bad else "info"
            self._add("unchecked", severity, title, verdict.text, line if self._warns else "")
        elif verdict.state == "failed":
            self._state_failure(verdict)
        elif verdict.state == "differs" and (is_first or verdict.node):
            self._state_difference(verdict)
        if self.node:
            self.annotations.blocks += [(self.node.id, block) for block in self.blame.blocks]

    def _about(self, text: str) -> str:
        """Put its name in the place of the "It" or "Its" with which a sentence starts."""
        name = _capital(self.label)
        if text.startswith(("It ", "Its ")):
            return edited(text, lambda t: re.sub("^It(s?)", lambda m: name + "'s" * len(m[1]), t))
        return public(f"{name}: ") + text

    def _state_failure(self, verdict: StageVerdict) -> None:
        id, text = self._failure
        line = public(f"run(): {self.name!r} failed{f' at {id!r}' if id else ''}: ") + text
        self._add("failure", "error", self._about(verdict.text), warning=line)
        if id:
            self.annotations.notes.append((id, Note(public("Failed to run"), line, "error")))
        if verdict.node and verdict.node != id:
            note = Note(public("Causes a failure"), verdict.text, "error")
            self.annotations.notes.append((verdict.node, note))

    def _state_difference(self, verdict: StageVerdict) -> None:
        is_ruin = (self.blame.step or self.step) == "quantization"
        cause = f", because of {self.node.id!r} ({self.node.target})" if self.node else ""
        by = f" by {self.error:.3g}" if math.isfinite(self.error) else ""
        title = public(f"{_capital(self.label)} differs from {self.against}{by}{cause}.")
        self._add("quantization" if is_ruin else "numbers", "error", title, verdict.text)
        if verdict.node:
            subject = _capital(self.name) if self.is_end else "The stage"
            text = public(f"{subject} differs from {self.against} because of this node. ")
            text += edited(verdict.text, lambda t: t.replace("Its result", "The final result"))
            note = Note(public("Wrong numbers"), text, "error")
            self.annotations.notes.append((verdict.node, note))

    def _add(
        self, kind: FindingKind, severity: Severity, title: str, detail: str = "", warning: str = ""
    ) -> None:
        nodes = [self.node] if self.node else []
        finding = Finding(kind, severity, title, detail, "", self.graph, nodes, self.source)
        finding = dataclasses.replace(finding, warning=warning, in_warnings=bool(warning))
        self.annotations.findings.append(finding)
        self.annotations.warnings += [warning] if warning else []


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
