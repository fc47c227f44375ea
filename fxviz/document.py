"""The Document that users hold: a thin face over the layers below."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from .matching.outcome import is_lowered, spread_outcome
from .ops.costs import add_costs
from .query.delegation import Delegation, delegation_of, summarise_delegation
from .query.overlays import custom_overlay
from .registry import systems
from .schema.contents import Contents
from .schema.copies import copy_contents
from .schema.errors import FxvizError
from .schema.graph import Graph
from .schema.overlay import Combine
from .schema.subsets import picked
from .views.files import save
from .views.options import ViewOptions


def _system(name: str) -> Any:
    return systems()[name]


class Document(Contents):
    """Graphs, the changes between them, and values per node. It displays as a Viewer."""

    def __init__(self, contents: Contents) -> None:
        super().__init__(contents.graphs, contents.changes, contents.warnings, contents.outline)
        spread_outcome([change for change in self.changes if change.linked])
        for graph in self.graphs:
            if graph.loaded:
                add_costs(graph)
                summarise_delegation(graph)
            else:
                graph.on_load += [add_costs, self._take_warnings]

    def _take_warnings(self, graph: Graph) -> None:
        self.warnings += [f"{graph.name}: {warning}" for warning in graph.warnings]

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        source: bool = True,
        compiles: Iterable[str] | None = None,
        ranks: Iterable[int] | None = None,
    ) -> None:
        """Write a `.html`, `.fxviz`, `.svg` or `.dot` file. If that fails, an old one stays whole.

        `source=False` leaves out source lines, file paths and stack traces.
        For a trace, `compiles=["0/0"]` and `ranks=[0]` pick what is written.
        """
        save(picked(self, compiles, ranks), path, ViewOptions(), source)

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
        target.user_overlays.add(name)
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
        from .numerics.run import run

        run(self, inputs, kwargs or {}, method, tolerance)
        for system in systems().values():
            system.after_run(self)
        self.notify()

    def delegation(self, graph: Graph | str | int | None = None) -> Delegation:
        """Delegated and fallback counts by op and by module, and the fallbacks ranked.

        Without `graph`, it is about the last lowered stage, of `forward` if there is one.
        """
        if graph is not None:
            return delegation_of(self.find_graph(graph))
        lowered = sorted(filter(is_lowered, self.graphs), key=lambda g: g.path == ("forward",))
        if not lowered:
            raise FxvizError(
                "Nothing here was lowered. Load a program that a partitioner has seen."
            )
        return delegation_of(lowered[-1])

    def add_etdump(
        self,
        path: str | os.PathLike[str],
        debug_buffer: str | os.PathLike[str] | None = None,
        *,
        graph: Graph | str | int | None = None,
        ticks_per_ms: float = 1e6,
    ) -> None:
        """Attach the times and logged outputs of an ExecuTorch run. On an error nothing changes.

        `graph` is needed only if the dump fits several methods. Ticks are nanoseconds on a host.
        """
        _system("executorch").add_etdump(self, path, debug_buffer, graph, ticks_per_ms)
        self.notify()

    def profile(
        self,
        *inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        method: str | None = None,
        runs: int = 10,
    ) -> None:
        """Run the program in the host's ExecuTorch runtime, and attach its dump and `run`'s."""
        self.examples.clear()
        _system("executorch").profile(self, inputs, kwargs or {}, method, runs)
        self.run(*inputs, kwargs=kwargs, method=method)

    def add_recording(self, data: Any, *, graph: Graph | str | int | None = None) -> None:
        """Attach the spikes and voltages of a `NIRGraphData`, live or from a file, to its nodes."""
        _system("nir").add_recording(self, data, graph)
        self.notify()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        from .views.widget import Viewer

        return Viewer(self, ViewOptions())._repr_mimebundle_(**kwargs)

    def __deepcopy__(self, memo: Any) -> Document:
        return Document(copy_contents(self))

    def __repr__(self) -> str:
        shown = ", ".join(repr(graph)[7:-1] for graph in self.graphs[:8])
        return f"<Document: {shown}{', ...' if len(self.graphs) > 8 else ''}>"
