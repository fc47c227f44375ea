"""One thing that an analysis found: what is wrong or costly, where, and what to try.

An analysis words a finding once. The note on its nodes and its line of `doc.warnings` follow:

    title = public(f"Node {node.id!r} has no shape.")
    finding = Finding("unchecked", "warning", title, graph=graph, nodes=[node], label="No shape")
    finding.add_to(graph.warnings)      # In a reader, while it builds the graph.
    annotations.add(finding)            # In an analysis that can be run again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from .graph import Graph, Node
from .parts import Frame, Note
from .privacy import joined

FindingKind = Literal[
    "failure",
    "numbers",
    "runtime",
    "quantization",
    "fallback",
    "graph_break",
    "recompile",
    "ranks",
    "conversion",
    "size",
    "memory",
    "time",
    "unchecked",
]


@dataclass(frozen=True)
class Finding:
    """What is wrong or costly, where it is, and what to try.

    Attributes:
        kind: The question that it answers, such as `"numbers"` or `"fallback"`.
        severity: An `"error"` is wrong or will not run, a `"warning"` works at a cost that can be
            cut, and an `"info"` is a fact.
        title: One sentence that makes sense alone, with its figure.
        detail: More sentences, with the evidence.
        advice: What to try. It is empty where fxviz has no sound advice.
        graph: The Graph that it is about, or None.
        nodes: The nodes of that graph that it is about.
        source: The user's line, or None.
        label: A few words that head its note on each node, such as "Failed".
        in_warnings: Whether it also has a line in `Document.warnings`.
    """

    kind: FindingKind
    severity: Literal["info", "warning", "error"]
    title: str
    detail: str = ""
    advice: str = ""
    graph: Graph | None = None
    nodes: Sequence[Node] = ()
    source: Frame | None = None
    _: KW_ONLY
    label: str = ""
    in_warnings: bool = True

    @property
    def text(self) -> str:
        """All of its sentences."""
        return joined(" ", filter(None, (self.title, self.detail, self.advice)))

    @property
    def note(self) -> Note:
        return Note(
            self.label or self.kind.replace("_", " ").capitalize(), self.text, self.severity
        )

    def add_to(self, warnings: list[str], first: bool = False) -> None:
        """Put its note on each of its nodes that lacks it, and its line in `warnings`."""
        note = self.note
        for node in self.nodes:
            if note not in node.notes:
                node.notes += (note,)
        if self.in_warnings:
            warnings.insert(0 if first else len(warnings), note.text)
