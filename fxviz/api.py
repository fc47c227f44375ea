"""The four ways in: `load`, `show`, `compare` and `record`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from .document import Document
from .matching.pipeline import Pipeline
from .recording.recorder import Recording
from .registry import is_nir, read
from .schema.errors import FxvizError
from .schema.graph import Graph
from .schema.request import Request
from .sources.compile.collectives import first_difference
from .views.options import ViewOptions

if TYPE_CHECKING:
    from .views.widget import Viewer

Capture = Literal["auto", "export", "symbolic", "run"]


def load(
    source: Any,
    example_inputs: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    capture: Capture = "auto",
    dt: float | None = None,
    nir_module_map: Mapping[Any, Any] | None = None,
) -> Document:
    """Read a live graph or a file into a Document. The source is left as it was.

    A module or a function needs `example_inputs`, and `capture` says how its graph is got. For a
    graph that has no shapes, they are used to compute them. `dt` is a NIR graph's time step.
    `nir_module_map` marks the nodes that nirtorch could not convert with that map.

        doc = fxviz.load(model, (x,))
        doc.save("model.html")
    """
    request = Request(example_inputs, example_kwargs, dynamic_shapes, dt, capture)
    if isinstance(source, Document) and not request.ignored():
        return source
    if nir_module_map is None:
        contents = read(source, request)
    else:
        from .sources.nir.conversion import mark_unconvertible

        contents = read(_traced_for_nir(source, None, nir_module_map), request)
        for graph in contents.graphs:
            mark_unconvertible(graph, nir_module_map)
        contents.warnings = [warning for graph in contents.graphs for warning in graph.warnings]
    contents.warnings += request.ignored()
    return Document(contents)


def _traced_for_nir(source: Any, nir: Graph | None, module_map: Any = None) -> Any:
    """A plain module is traced as nirtorch would trace it, and not exported."""
    torch = sys.modules.get("torch")
    if not torch or not isinstance(source, torch.nn.Module) or hasattr(source, "graph"):
        return source
    from .sources.nir.conversion import trace_for_nir

    return trace_for_nir(source, nir, module_map)


def show(
    source: Any,
    example_inputs: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    capture: Capture = "auto",
    dt: float | None = None,
    nir_module_map: Mapping[Any, Any] | None = None,
    **options: Any,
) -> Viewer:
    """Draw a source in a notebook cell. It takes what `load` takes, and options for the view.

    The options are `stage`, `group`, `depth`, `color`, `baseline` and `height`.

        view = fxviz.show(program, depth=2, color="flops")
        view.on_select(lambda node: print(node))
    """
    from .views.widget import Viewer

    chosen = ViewOptions.from_keywords(options)
    document = load(
        source,
        example_inputs,
        example_kwargs=example_kwargs,
        dynamic_shapes=dynamic_shapes,
        capture=capture,
        dt=dt,
        nir_module_map=nir_module_map,
    )
    return Viewer(document, chosen)


def compare(
    *sources: Any,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    capture: Capture = "auto",
    dt: float | None = None,
) -> Document:
    """Link the nodes of two or more sources, each to the next. A dict gives them names.

    doc = fxviz.compare({"exported": program, "core": program.run_decompositions()})
    """
    named: list[tuple[str, Any]]
    if len(sources) == 1 and isinstance(sources[0], Mapping):
        named = [(str(name), source) for name, source in sources[0].items()]
    else:
        count = len(sources)
        names = ["before", "after"] if count == 2 else [f"stage {i + 1}" for i in range(count)]
        named = [
            (Path(source).name if isinstance(source, str | os.PathLike) else name, source)
            for name, source in zip(names, sources, strict=True)
        ]
    if len(named) < 2:
        raise FxvizError("compare() needs two or more sources: compare(before, after).")
    request = Request(example_inputs, example_kwargs, dynamic_shapes, dt, capture)
    pipeline = Pipeline()
    # What is not live is read first, since a module is traced down to the leaves of a NIR graph.
    ready = {
        index: read(source, request)
        for index, (_, source) in enumerate(named)
        if isinstance(source, str | os.PathLike | Document | Graph) or is_nir(source)
    }
    nir = next((g for stage in ready.values() for g in stage.graphs if g.kind == "nir"), None)
    for index, (name, source) in enumerate(named):
        live = _traced_for_nir(source, nir) if nir else source
        stage = ready.get(index) or read(live, replace(request, earlier=pipeline.only_latest))
        pipeline.add(name, stage)
    for change in pipeline.changes:
        if change.linked and (warning := first_difference(change.before, change.after)):
            pipeline.warnings.append(warning)
    pipeline.warnings += request.ignored()
    return Document(pipeline)


class Recorder(Recording):
    """What `record` returns."""

    _shown: tuple[object, Document] | None = None

    @property
    def document(self) -> Document:
        """The stages so far. A change made since the last step is a last stage."""
        pipeline = self._stages()
        state = (pipeline, len(pipeline.graphs), self._trace.heard)
        if not self._shown or self._shown[0] != state:
            self._shown = (state, Document(self._with_compiles(pipeline)))
        return self._shown[1]


def record(
    source: Any = None,
    example_inputs: Any = None,
    *,
    name: str = "original",
    provenance: bool = False,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Recorder:
    """Watch passes rewrite a graph. `source` is the first stage, and is called `name`.

    with fxviz.record(gm) as rec:
        my_pass(gm)
        rec.step("my_pass")
        rec.step("lowered", lower(gm))
    rec.document

    With no source it also watches `torch.compile`. `provenance=True` adds Inductor's maps from
    nodes to kernels. It calls `torch.compiler.reset()`, so everything is compiled again.
    """
    return Recorder(
        source, name, Request(example_inputs, example_kwargs, dynamic_shapes), provenance
    )
