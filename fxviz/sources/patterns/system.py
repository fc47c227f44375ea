"""The registry's way in. This system reads no source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...schema.bulk import in_bulk
from ...schema.graph import Graph
from ...schema.patterns import Findings
from .. import System


class Patterns(System):
    def explain(
        self,
        pattern: Any,
        source: Any,
        load: Callable[[Any], Graph],
        filters: Sequence[Callable[..., Any]],
        ignore_literals: bool,
    ) -> Findings:
        """`load` reads a source that is not itself an FX graph."""
        from .search import search
        from .subject import subject_of

        with in_bulk():
            return search(pattern, subject_of(source, load), filters, ignore_literals)


SYSTEM = Patterns()
