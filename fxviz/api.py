"""The four ways in: `load`, `show`, `compare` and `record`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import registry
from .document import Document
from .matching.pipeline import Pipeline
from .recording.recorder import StageKeeper
from .schema.errors import FxvizError
from .schema.request import Request
from .views.options import ViewOptions

if TYPE_CHECKING:
    from .views.widget import Viewer

Capture = Literal["auto", "export", "symbolic", "run"]

_EXAMPLES = "a model that has yet to be captured, or a graph that has no shapes"
_APPLIES_TO = {
    "example_inputs": _EXAMPLES,
    "example_kwargs": _EXAMPLES,
    "dynamic_shapes": "an nn.Module that torch.export captures",
    "capture": "a module or a function, which has no graph yet",
    "dt": "a NIR graph that has not been read yet",
    "nir_module_map": "a live model",
}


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
    options = {"dt": dt, "nir_module_map": nir_module_map}
    request = Request(example_inputs, example_kwargs, dynamic_shapes, capture, options)
    if isinstance(source, Document) and not _ignored(request):
        return source
    contents = registry.read(source, request)
    contents.warnings += _ignored(request)
    return Document(contents)


def _ignored(request: Request) -> list[str]:
    """A warning for each option that was given, and that no reader acted on."""
    given = {**vars(request), **request.options}
    given["capture"] = None if request.capture == "auto" else request.capture
    return [
        f"{name} was ignored. It applies only to {where}."
        for name, where in _APPLIES_TO.items()
        if given.get(name) is not None and name not in request.used
    ]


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
    request = Request(example_inputs, example_kwargs, dynamic_shapes, capture, {"dt": dt})
    pipeline = Pipeline(registry.link)
    # How a model is traced can depend on what it is compared with, so the rest is read first.
    ready = {
        index: registry.read(source, request)
        for index, (_, source) in enumerate(named)
        if not registry.needs_context(source)
    }
    beside = [graph for stage in ready.values() for graph in stage.graphs]
    for index, (name, source) in enumerate(named):
        context = replace(request, earlier=pipeline.only_latest, beside=beside)
        pipeline.add(name, ready.get(index) or registry.read(source, context))
    for change in pipeline.changes:
        for system in registry.systems().values() if change.linked else ():
            pipeline.warnings += system.check(change)
    pipeline.warnings += _ignored(request)
    return Document(pipeline)


class Recorder(StageKeeper):
    """What `record` returns."""

    _mark: object = None

    @property
    def document(self) -> Document:
        """The stages so far. A change made since the last step is a last stage."""
        self._mark, contents = self._contents(self._mark)
        if contents is not None:
            self._document = Document(contents)
        return self._document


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
    options = {"provenance": provenance}
    request = Request(example_inputs, example_kwargs, dynamic_shapes, options=options)
    systems = registry.systems().values()
    listeners = [
        each for system in systems for each in system.listeners(request, source is not None)
    ]
    return Recorder((name, source), request, registry.read, Pipeline(registry.link), listeners)
