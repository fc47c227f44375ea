"""The Verdict that users hold: whether a pipeline kept the numbers, and if not, where."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .model.graph import Graph, Node
from .model.parts import Frame, StageVerdict
from .report import Report, Rows, counted, listed

if TYPE_CHECKING:  # Importing it imports torch.
    from .verify.runner import FaultStep, RunRecord

_MOST_LINES = 8


class Verdict:
    """What `check` and `Document.run` return. It is true if it is `ok`, and prints as a report.

    Attributes:
        ok: Whether something was compared, and all that was compared agrees with the reference.
            From `check`, it also means that the built program itself ran.
        stage: The first Graph that disagrees, fails or could not be run. None when `ok`.
        node: The Node of that stage that is to blame. None when `ok`, or if the stage was not run.
        step: Where it first goes wrong: `"capture"`, `"decomposition"`, `"pass"`,
            `"quantization"`, `"kernel"`, `"delegate"` or `"load"`. None when `ok`.
        source: The Frame to blame, which is the innermost one outside torch, or None.
        document: The Document of the stages that were run.
        max_abs_error: The largest difference of any stage's results or written state. It is
            infinite for another shape, or a NaN on one side.
        unchecked: What was not compared, and why.

    Example:
        ```python
        verdict = doc.run(x)
        assert verdict.ok, verdict
        ```
    """

    def __init__(self, record: RunRecord, document: Any = None) -> None:
        self.document = document
        self._record = record
        self._bad = [stage for stage in record.stages if stage.is_bad]
        first = self._bad[0] if self._bad else None
        self.ok: bool = first is None and any(stage.has_compared for stage in record.stages)
        self.stage: Graph | None = first.graph if first else None
        self.node: Node | None = first.node if first else None
        self.step: FaultStep | None = (first.blame.step or first.step) if first else None
        self.source: Frame | None = first.source if first else None
        self.max_abs_error: float = max(stage.error for stage in record.stages)
        # Each stage's name, with what its Graph stores as `ruling`.
        self.rulings: list[tuple[str, StageVerdict]] = [
            (stage.name, stage.verdict) for stage in record.stages if stage.verdict
        ]
        stopped = (each for each in self.rulings if each[1].state in ("failed", "skipped"))
        self.unchecked: list[str] = [
            *(f"{name!r} was not compared. {verdict.text}" for name, verdict in stopped),
            *record.unchecked,
        ]

    def reproducer(self, path: str | os.PathLike[str]) -> None:
        """Write the smallest script found that still shows the fault, for a bug report.

        The script does not import fxviz, and ends in an `AssertionError` while the fault is there.
        If it needs real values, they are saved in a `.pt` file beside it. Each candidate is built
        and run in another process, so this takes as long as a few small compiles.

        Args:
            path: The script's path, which ends in `.py`.

        Raises:
            FxvizError: If there is no fault, or no script shows it in a new process. Also if the
                script would replace the model's source, or the `.pt` file one that fxviz did not
                write.

        Example:
            ```python
            if not verdict.ok:
                verdict.reproducer("repro.py")
            ```
        """
        from .verify.shrinking import fault_of, write_reproducer

        write_reproducer(fault_of(self._record.runners, self.step, self.node, self.source), path)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lossy = [stage for stage in self._record.stages if stage.loss and not stage.is_bad]
        bad = self._bad[:_MOST_LINES]
        lines = [f"{stage.name}: {stage.verdict.text}" for stage in (*lossy, *bad) if stage.verdict]
        if more := len(self._bad) - len(bad):
            lines.append(f"and {counted(more, 'more stage')}")
        if self.step:
            lines.append(f"step: {self.step}")
        if excused := [s.label for s in self._record.stages if s.is_excused and not s.is_end]:
            rest = f" and {counted(len(excused) - 1, 'more stage')}" if excused[1:] else ""
            lines.append(f"unchecked: {excused[0]}{rest} could not be compared.")
        lines += [f"unchecked: {text}" for text in self._record.unchecked[:_MOST_LINES]]
        return Report(self._headline(), lines).text()

    def _repr_html_(self) -> str:
        rows: list[tuple[str, str, str]]
        rows = [(name, verdict.state, verdict.text) for name, verdict in self.rulings]
        rows += [("", "unchecked", text) for text in self._record.unchecked]
        return Report(self._headline(), [Rows(rows)]).html()

    def _headline(self) -> str:
        stages = self._record.stages
        not_run = [
            f" {stage.label[0].upper()}{stage.label[1:]} was not run. {stage.verdict.text}"
            for stage in stages[1:]
            if stage.is_end and stage.verdict and stage.verdict.state == "skipped"
        ]
        return self._outcome() + "".join(not_run)

    def _outcome(self) -> str:
        if self._bad and self._bad[0].is_end and self._bad[0].is_skipped:
            return "not ok:"
        if self._bad:
            node, source = self.node, self.source
            place = f", at {node.id!r} ({node.target})" if node else ""
            place += f", in the module {node.module!r}" if node and node.module else ""
            place += f", from {source.file}:{source.line}" if source else ""
            return f"not ok: first in {self._bad[0].label}{place}."
        if not self.ok:
            return "not ok: it ran, but nothing was compared."
        first, *others = (stage for stage in self._record.stages if not stage.is_skipped)
        agreeing = [stage for stage in others if stage.against]
        count = sum(not stage.is_end for stage in agreeing)
        names = [counted(count, "stage")] if count else []
        names += [stage.label for stage in agreeing if stage.is_end]
        subject = listed(names, len(names))
        verb = "agrees" if len(agreeing) == 1 else "agree"
        reference = first.label if first.is_end else "the reference"
        is_lossy = any(stage.loss for stage in agreeing)
        how = "apart from precision that is given up on purpose" if is_lossy else "to within {:.3g}"
        return f"ok: {subject} {verb} with {reference}, {how.format(self.max_abs_error)}."
