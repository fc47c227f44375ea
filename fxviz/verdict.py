"""The Verdict that users hold: whether a pipeline kept the numbers, and if not, where."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

from .model.graph import Graph, Node
from .model.parts import Frame, StageVerdict
from .report import Report, Rows, counted

if TYPE_CHECKING:  # Importing it imports torch.
    from .verify.runner import FaultStep, RunRecord

_MOST_LINES = 8
_TORCH = re.compile(r"(^|[/\\])torch[/\\]")


class Verdict:
    """What `Document.run` returns. It is true if it is `ok`, and prints as a short report.

    Attributes:
        ok: Whether every stage ran, and its results and the state that it writes agree with the
            reference's within the tolerance.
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

    def __init__(self, record: RunRecord, document: Any) -> None:
        self.document = document
        self._record = record
        self._bad = [stage for stage in record.stages if stage.is_bad]
        first = self._bad[0] if self._bad else None
        self.ok: bool = first is None
        self.stage: Graph | None = first.graph if first else None
        blamed = first.verdict.node if first and first.verdict else None
        self.node: Node | None = self.stage[blamed] if self.stage and blamed else None
        self.step: FaultStep | None = (first.blame.step or first.step) if first else None
        frames = [f for f in (self.node.source if self.node else ()) if not _TORCH.search(f.file)]
        self.source: Frame | None = (first and first.blame.source) or next(reversed(frames), None)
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
        bad = self._bad[:_MOST_LINES]
        lines = [f"{stage.name}: {stage.verdict.text}" for stage in bad if stage.verdict]
        if more := len(self._bad) - len(bad):
            lines.append(f"and {counted(more, 'more stage')}")
        lines += [f"unchecked: {text}" for text in self._record.unchecked[:_MOST_LINES]]
        return Report(self._headline(), lines).text()

    def _repr_html_(self) -> str:
        rows: list[tuple[str, str, str]]
        rows = [(name, verdict.state, verdict.text) for name, verdict in self.rulings]
        rows += [("", "unchecked", text) for text in self._record.unchecked]
        return Report(self._headline(), [Rows(rows)]).html()

    def _headline(self) -> str:
        if self._bad:
            return (
                f"not ok: first in {self._bad[0].name!r}{_place(self.node) if self.node else ''}."
            )
        compared = sum(verdict.state == "agrees" for _, verdict in self.rulings)
        if not compared:
            return "ok: it ran, and there was no other stage to compare it with."
        stages = "1 stage agrees" if compared == 1 else f"{compared} stages agree"
        return f"ok: {stages} with the reference, to within {self.max_abs_error:.3g}."


def _place(node: Node) -> str:
    """Name a node, its module, and its line unless that is in one of torch's own layers."""
    module = f", in the module {node.module!r}" if node.module else ""
    lines = [f", from {f.file}:{f.line}" for f in node.source[-1:] if not _TORCH.search(f.file)]
    return f", at {node.id!r} ({node.target}){module}{''.join(lines)}"
