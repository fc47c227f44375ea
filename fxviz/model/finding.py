"""One thing that an analysis found: what is wrong or costly, where, and what to try.

An analysis words a finding once. The note on its nodes and its line of `doc.warnings` follow:

    title = public(f"Node {node.id!r} has no shape.")
    finding = Finding("unchecked", "warning", title, graph=graph, nodes=[node], label="No shape")
    finding.add_to(graph.warnings)      # In a reader, while it builds the graph.
    annotations.add(finding)            # In an analysis that can be run again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from msgspec.structs import replace

from .errors import FxvizError
from .frames import is_users
from .graph import Graph, Node
from .parts import Frame, Note
from .privacy import edited, joined, printable

# Both are in the order in which findings are listed.
Severity = Literal["error", "warning", "info"]
FindingKind = Literal[
    "failure",
    "numbers",
    "runtime",
    "ranks",
    "quantization",
    "conversion",
    "time",
    "size",
    "fallback",
    "recompile",
    "graph_break",
    "memory",
    "unchecked",
]

_SENTENCE_END = re.compile(r"(?<=[.?!]) (?=[A-Z])")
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
    # A graph's finding of the same cause. This one is listed and saved in its place.
    replaces: Finding | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        for name, known in (("kind", FindingKind), ("severity", Severity)):
            if (given := getattr(self, name)) not in get_args(known):
                listed = ", ".join(get_args(known))
                raise FxvizError(f"A finding has no {name} {given!r}. Use one of: {listed}.")
        if not all(isinstance(text, str) for text in (self.title, self.detail, self.advice)):
            raise FxvizError("A finding's title, detail and advice must be text. Pass strings.")
        if not isinstance(self.source, Frame | None):
            raise FxvizError(f"A finding's source is {self.source!r}. Pass a fxviz.Frame, or None.")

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

    def add_to(
        self, warnings: list[str], first: bool = False, severity: Severity | None = None
    ) -> None:
        """Keep it on its graph, and put its note on its nodes and its line in `warnings`.

        `severity` is the note's, for a node that needs a mark though the model is sound.
        """
        note = replace(self.note, severity=severity or self.severity)
        unmarked = [node for node in self.nodes if note not in node.notes]
        for node in unmarked:
            node.notes += (note,)
        # A graph that is compared again may have it already.
        if self.graph and (unmarked or not self.nodes):
            self.graph.root.findings.setdefault(READER, []).append(self)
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


def first_sentence(text: str) -> tuple[str, str]:
    """Split some text into its first sentence and the rest."""
    first = edited(text, lambda each: _SENTENCE_END.split(each, 1)[0])
    return first, edited(text, lambda each: "".join(_SENTENCE_END.split(each, 1)[1:]))


def noted(graph: Graph, titles: Container[str]) -> dict[str, tuple[list[Node], Note]]:
    """Map each of the titles to the nodes that have such a note, and to the first of the notes."""
    found: dict[str, tuple[list[Node], Note]] = {}
    for node in graph.by_id.values() if graph.loaded else ():
        for note in node.notes:
            if note.title in titles:
                nodes, _ = found.setdefault(note.title, ([], note))
                nodes += [node] * (nodes[-1:] != [node])
    return found


def user_frame(nodes: Iterable[Node]) -> Frame | None:
    """Give the innermost frame outside torch, of the first of the nodes that has one.

    A node that has lost its frames takes those of the nodes that it was made from.
    """
    frames = (frame for node in nodes for frame in reversed(_frames(node)))
    return next(filter(is_users, frames), None)


def _frames(node: Node) -> list[Frame]:
    while not node.source and (change := node.graph.root.incoming) and change.linked:
        link = change.by_after.get(node.id)
        if not link or not link.before:
            break
        node = change.before.by_id[link.before[-1]]
    return node.source
