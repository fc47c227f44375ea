"""The Document that users hold: a thin face over the layers below."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .measure.cost import add_costs
from .measure.custom import custom_overlay
from .schema.contents import Contents
from .schema.graph import Graph
from .schema.overlay import Combine
from .views.files import save
from .views.options import ViewOptions


class Document(Contents):
    """Graphs, the changes between them, and values per node. It displays as a Viewer."""

    def __init__(self, contents: Contents) -> None:
        super().__init__(contents.graphs, contents.changes, contents.warnings)
        for graph in self.graphs:
            add_costs(graph)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.html` page or a `.fxviz` file. If that fails, an old file stays whole."""
        save(self, path, ViewOptions())

    def add_overlay(
        self,
        name: str,
        values: Mapping[Any, Any],
        *,
        graph: Graph | str | int | None = None,
        unit: str = "",
        combine: Combine | None = None,
    ) -> None:
        """Attach numbers or categories to nodes, to colour the graph by. Open viewers follow.

        A closed group shows the `"sum"` of its numbers, or their `"max"`, `"min"` or `"mean"`.

            doc.add_overlay("latency", {"linear": 0.41, "relu": 0.02}, unit="ms")
        """
        target = self.find_graph(graph)
        target.overlays[name] = custom_overlay(name, values, target, unit, combine)
        self.notify()

    def run(
        self,
        *inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        method: str | None = None,
        tolerance: float = 1e-4,
    ) -> None:
        """Run each stage as it was captured, on copies of the inputs and weights.

        Nodes gain `nan_count`, `min`, `max`, and `max_abs_error` against the first stage. The
        viewer offers the first node whose error is above `tolerance`.

            doc.run(x)
            doc.graphs[-1]["fused"].values["max_abs_error"]
        """
        from .measure.run import run

        run(self, inputs, kwargs or {}, method, tolerance)
        self.notify()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        from .views.widget import Viewer

        return Viewer(self, ViewOptions())._repr_mimebundle_(**kwargs)

    def __repr__(self) -> str:
        shown = ", ".join(f"{g.name!r} ({len(g.nodes):,} nodes)" for g in self.graphs[:8])
        return f"<Document: {shown}{', ...' if len(self.graphs) > 8 else ''}>"
