"""The part of a Document that belongs to some of its paths."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from .contents import Contents
from .errors import NotFoundError
from .outline import compile_id


def subset(contents: Contents, wanted: Callable[[tuple[str, ...]], bool]) -> Contents:
    """It shares its graphs with `contents`."""
    part = copy.copy(contents)
    part.graphs = [graph for graph in contents.graphs if wanted(graph.path)]
    part.changes = [c for c in contents.changes if wanted(c.before.path) and wanted(c.after.path)]
    part.outline = [section for section in contents.outline if wanted(section.path)]
    return part


def picked(contents: Contents, compiles: Any, ranks: Any) -> Contents:
    """Each is a list, one item, or None for all."""
    paths = [graph.path for graph in contents.graphs] + [s.path for s in contents.outline]
    ids = _chosen(compiles, "{}", [path[-1] for path in paths if path], "compile")
    names = _chosen(ranks, "rank {}", [path[0] for path in paths if len(path) > 1], "rank")
    part = subset(
        contents,
        lambda p: (
            (ids is None or not ids.isdisjoint({p[-1], compile_id(p)}))
            and (names is None or p[0] in names)
        ),
    )
    if contents.graphs and not part.graphs:
        raise NotFoundError(
            "Those compiles and ranks hold no graph. Pick others, or leave them out."
        )
    return part


def _chosen(given: Any, spelling: str, known: list[str], what: str) -> set[str] | None:
    if given is None:
        return None
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    wanted = {str(item) if str(item) in known else spelling.format(item) for item in items}
    for name in sorted(wanted - set(known)):
        listed = ", ".join(list(dict.fromkeys(known))[:20]) or "none"
        raise NotFoundError(f"This document has no {what} {name!r}. It has: {listed}.")
    return wanted
