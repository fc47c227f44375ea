"""Whether a pipeline kept the numbers: for the whole Document, and for each stage."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from .privacy import Public, Sentences, printable

if TYPE_CHECKING:
    from .graph import Graph, Node


_MOST_LINES = 8
_TORCH = re.compile(r"(^|[/\\])torch[/\\]")


class StageVerdict(Struct, frozen=True, omit_defaults=True):
    """What a run found about one stage. It is saved, and the viewer shows it."""

    state: Public[Literal["reference", "agrees", "differs", "failed", "skipped"]]
    # Whole sentences, such as "Result 1 is off by 99."
    text: Sentences[str]
    # The id of the node to blame.
    node: Public[str | None] = None


@dataclass(frozen=True, repr=False)
class Verdict:
    """What `Document.run` returns. It is true if it is `ok`, and prints as a short report.

    Attributes:
        ok: Whether every stage ran, and its results and the state that it writes agree with the
            reference's within the tolerance.
        stage: The first Graph that disagrees, fails or could not be run. None when `ok`.
        node: The Node of that stage that is to blame. None when `ok`, or if the stage was not run.
        max_abs_error: The largest difference of any stage's results or written state. It is
            infinite for another shape, or a NaN on one side.
        unchecked: What was not compared, and why.

    Example:
        ```python
        verdict = doc.run(x)
        assert verdict.ok, verdict
        ```
    """

    ok: bool
    stage: Graph | None
    node: Node | None
    max_abs_error: float
    unchecked: list[str]
    rulings: list[tuple[str, StageVerdict]]

    def __bool__(self) -> bool:
        return self.ok

    @property
    def _headline(self) -> str:
        if self.stage is None:
            compared = sum(ruling.state == "agrees" for _, ruling in self.rulings)
            if not compared:
                return "ok: it ran, and there was no other stage to compare it with."
            stages = "1 stage agrees" if compared == 1 else f"{compared} stages agree"
            return f"ok: {stages} with the reference, to within {self.max_abs_error:.3g}."
        blamed = f", at {self.node.id!r} ({self.node.target})" if self.node else ""
        where = _origin(self.node) if self.node else ""
        return f"not ok: first in {self.stage.name!r}{blamed}{where}."

    @property
    def _left_out(self) -> list[str]:
        """`unchecked`, less what only repeats a stage's ruling."""
        repeats = {f"{name!r} was not compared. {ruling.text}" for name, ruling in self.rulings}
        return [text for text in self.unchecked if text not in repeats]

    def __repr__(self) -> str:
        bad = [(name, r) for name, r in self.rulings if r.state not in ("reference", "agrees")]
        lines = [f"{name}: {ruling.text}" for name, ruling in bad[:_MOST_LINES]]
        if len(bad) > _MOST_LINES:
            lines.append(f"and {len(bad) - _MOST_LINES} more stages")
        lines += [f"unchecked: {text}" for text in self._left_out[:_MOST_LINES]]
        return "\n  ".join(map(printable, [self._headline, *lines]))

    def _repr_html_(self) -> str:
        rows: list[tuple[str, str, str]]
        rows = [(name, ruling.state, ruling.text) for name, ruling in self.rulings]
        rows += [("", "unchecked", text) for text in self._left_out]
        cells = (
            "".join(f'<td style="text-align: left">{html.escape(c)}</td>' for c in row)
            for row in rows
        )
        body = "".join(f"<tr>{row}</tr>" for row in cells)
        return f"<p><b>{html.escape(self._headline)}</b></p><table>{body}</table>"


def _origin(node: Node) -> str:
    """Its module, and its line unless that is in one of torch's own layers."""
    lines = [f", from {f.file}:{f.line}" for f in node.source[-1:] if not _TORCH.search(f.file)]
    return (f", in the module {node.module!r}" if node.module else "") + "".join(lines)
