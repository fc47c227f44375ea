"""Gathers a Document's findings and headline figures, and words them for a cell or a terminal.

A graph keeps the findings of its reader and of each analysis that was run on it. The others follow
from what a Document stores, so they are worked out when asked for, and older files have them too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator

from .model.contents import Contents
from .model.errors import guarded
from .model.finding import Finding, ranked
from .model.privacy import edited

# Each is given the whole Document, and must leave its unread graphs unread.
_ANALYSES: list[Callable[[Contents], Iterable[Finding]]] = []
_HEADLINES: list[Callable[[Contents], Iterable[str]]] = []

_SENTENCE_END = re.compile(r"(?<=[.?!]) (?=[A-Z])")


def findings_of(contents: Contents, kept: list[Finding]) -> list[Finding]:
    found = kept[:]
    for analysis in _ANALYSES:
        with guarded(contents.warnings, "findings"):
            found += analysis(contents)
    return ranked([*found, *_other_warnings(contents.warnings, found)])


def headlines_of(contents: Contents) -> list[str]:
    found: list[str] = []
    for analysis in _HEADLINES:
        with guarded(contents.warnings, "figures"):
            found += analysis(contents)
    return found


def _other_warnings(warnings: list[str], found: list[Finding]) -> Iterator[Finding]:
    """Make a fact of each warning that no finding stands for."""
    # A line may have gained its stage's name in front.
    said = tuple({finding.warning or finding.text for finding in found})
    for line in dict.fromkeys(warnings):
        if not line.endswith(said):
            title = edited(line, lambda text: _SENTENCE_END.split(text, 1)[0])
            detail = edited(line, lambda text: "".join(_SENTENCE_END.split(text, 1)[1:]))
            yield Finding("unchecked", "info", title, detail, warning=line)
