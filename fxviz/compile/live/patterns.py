"""Records which of Inductor's patterns made each rewrite of a pass."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...fx.compat import CREATE_HOOKS
from ...model.graph import Graph
from ...model.parts import Note, Overlay, Table
from ...model.privacy import public
from ...recording.patching import defined_at
from ..compat import pattern_function

_TITLE = "Patterns"


class Firing(NamedTuple):
    """One rewrite, as live nodes."""

    pattern: str
    matched: list[Any]
    made: list[Any]


@contextmanager
def firing(entry: Any, match: Any, graph: Any, firings: list[Firing]) -> Iterator[None]:
    """Add to `firings` what the pattern does inside this block."""
    made: list[Any] = []
    firings.append(Firing(_name_of(entry), list(match.nodes), made))
    hooks, hook = getattr(graph.owning_module, CREATE_HOOKS), made.append
    hooks.append(hook)
    try:
        yield
    finally:
        hooks.remove(hook)


def _name_of(entry: Any) -> str:
    function = pattern_function(entry)
    function = getattr(function, "func", function)
    name = getattr(entry, "pattern_name", None) or getattr(function, "__name__", None)
    return str(name or os.path.basename(defined_at(function)) or type(entry).__name__)


def name_patterns(before: Graph, after: Graph, firings: Sequence[Firing]) -> None:
    """Mark what each pattern made or edited in `after`, and what it took out of `before`."""
    olds, news = ({node.live: node for node in graph.walk()} for graph in (before, after))
    values: dict[str, int | float | str] = {}
    counts: Counter[str] = Counter()
    for pattern, matched, made in firings:
        found = [(news[live], "made this node") for live in made if live in news]
        found += [
            (news[live], "edited this node")
            for live in matched
            if live in olds and live in news and not found
            if (olds[live].target, olds[live].args) != (news[live].target, news[live].args)
        ]
        values |= {node.id: pattern for node, _ in found}
        gone = (live for live in matched if live in olds and live not in news)
        found += [(olds[live], "takes this node out in the next stage") for live in gone]
        for node, what in found:
            node.notes += (
                public(Note(f"Pattern {pattern}", f"The pattern {pattern} {what}.", "info")),
            )
        # A handler may look at its match, and leave it as it is.
        counts[pattern] += bool(found or made)
    if values:
        after.overlays["pattern"] = public(Overlay("pattern", values, combine="count"))
    if rows := tuple((name, f"{count:,}") for name, count in (+counts).most_common()):
        queries = tuple(f"pattern:{name}" if name in values.values() else "" for name, _ in rows)
        after.summary[_TITLE] = public(Table(_TITLE, rows, ("Pattern", "Rewrites"), queries))
