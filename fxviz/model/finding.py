"""One thing that an analysis found: what is wrong or costly, where, and what to try.

An analysis words a finding once. The note on its nodes and its line of `doc.warnings` follow:

    title = public(f"Node {node.id!r} has no shape.")
    finding = Finding("unchecked", "warning", title, graph=graph, nodes=[node], label="No shape")
    finding.add_to(graph.warnings)      # In a reader, while it builds the graph.
    annotations.add(finding)            # In an analysis that can be run again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from .errors import FxvizError
from .graph import Graph, Node
from .parts import Frame, Note
from .privacy import joined, printable

# Both are in the order in which findings are listed.
Severity = Literal["error", "warning", "info"]
FindingKind = Literal[
    "failure",
    "numbers",
    "runtime",
    "ranks",
    "quantization",
    "fallback",
    "graph_break",
    "recompile",
    "conversion",
    "size",
    "memory",
    "time",
    "unchecked",
]

_LIBRARY = re.compile(r"(^|[/\\])(torch|torchao|executorch(?![/\\]examples))[/\\]|^<eval_with_key>")
# The authors of what a reader found, and of what a run found.
READER, RUN = "reader", "run"


@dataclass(frozen=True, repr=False)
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

    Raises:
        FxvizError: For an unknown kind or severity.

    Example:
        ```python
        for finding in doc.findings:
            print(finding.severity, finding.title, finding.source)
        ```
    """

    kind: FindingKind
    severity: Severity
    title: str
    detail: str = ""
    advice: str = ""
    graph: Graph | None = None
    nodes: Sequence[Node] = ()
    source: Frame | None = None
    _: KW_ONLY
    # A few words that head its note on each node, such as "Failed".
    label: str = ""
    # Whether it also has a line in `Document.warnings`, and that line if it is not `text`.
    in_warnings: bool = True
    warning: str = ""
    # Of two findings of one severity and kind, the one with more weight comes first.
    weight: float = 0.0

    def __post_init__(self) -> None:
        for name, known in (("kind", FindingKind), ("severity", Severity)):
            if (given := getattr(self, name)) not in get_args(known):
                listed = ", ".join(get_args(known))
                raise FxvizError(f"A finding has no {name} {given!r}. Use one of: {listed}.")

    def __repr__(self) -> str:
        return printable(f"<Finding {self.severity}: {self.title}>")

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
        """Keep it on its graph, and put its note on its nodes and its line in `warnings`."""
        if self.graph:
            self.graph.root.findings.setdefault(READER, []).append(self)
        note = self.note
        for node in self.nodes:
            if note not in node.notes:
                node.notes += (note,)
        if self.in_warnings:
            warnings.insert(0 if first else len(warnings), self.warning or self.text)


class LazyNodes(Sequence[Node]):
    """A finding's nodes in a graph that may be unread. They are looked up when first used."""

    def __init__(self, find: Callable[[], Iterable[Node]]) -> None:
        self._find = find

    @cached_property
    def _nodes(self) -> list[Node]:
        return list(self._find())

    def __getitem__(self, index: Any) -> Any:
        return self._nodes[index]

    def __len__(self) -> int:
        return len(self._nodes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._nodes == list(other)

    def __repr__(self) -> str:
        return repr(self._nodes)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings, worst first."""
    severities, kinds = get_args(Severity), get_args(FindingKind)
    return sorted(
        findings, key=lambda f: (severities.index(f.severity), kinds.index(f.kind), -f.weight)
    )


def user_frame(nodes: Iterable[Node]) -> Frame | None:
    """Give the innermost frame outside torch, of the first of the nodes that has one."""
    frames = (frame for node in nodes for frame in reversed(node.source))
    return next((frame for frame in frames if not _LIBRARY.search(frame.file)), None)
