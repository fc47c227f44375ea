"""The registry's way in. This system reads no source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..model.bulk import in_bulk
from ..model.graph import Graph
from ..readers import System
from .report import PatternResults


class Patterns(System):
    def explain(
        self,
        pattern: Any,
        source: Any,
        load: Callable[[Any], Graph],
        filters: Sequence[Callable[..., Any]],
        ignore_literals: bool,
    ) -> PatternResults:
        """`load` reads a source that is not itself an FX graph."""
        from .search import search, subject_of

        with in_bulk():
            return search(pattern, subject_of(source, load), filters, ignore_literals)


SYSTEM = Patterns()
