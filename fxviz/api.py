"""The four ways in: `load`, `show`, `compare` and `record`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import registry
from .compile.collectives import first_difference
from .document import Document
from .matching.pipeline import Pipeline
from .model.change import Change
from .model.errors import FxvizError, guarded
from .model.graph import Graph
from .model.privacy import public
from .model.request import Request
from .readers.builtin import is_run_by_default
from .readers.reader import is_text
from .recording.listener import Listener
from .recording.passes import TorchPasses
from .recording.recorder import BaseRecorder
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
    """Read a model, a live graph or a file into a Document. The source is left as it was.

    Args:
        source: A module or function, an FX graph or ExportedProgram, a dict of those graphs by
            method, an ExecuTorch program, a NIR or networkx graph, a Document or Graph, the
            path of a file, or printed graphs as a string that has a newline.
        example_inputs: The positional inputs of one call, or a tokenizer's output. A model needs
            them, and a graph that has no shapes gets its shapes from them.
        example_kwargs: The keyword inputs of that call.
        dynamic_shapes: Passed to `torch.export.export`.
        capture: How a model's graph is got: by `"export"`, `"symbolic"` tracing or a real
            `"run"`. `"auto"` records one call and skips its costly arithmetic. It exports for
            what only export gives, such as `dynamic_shapes`.
        dt: A NIR graph's time step, in seconds.
        nir_module_map: Marks the nodes that nirtorch could not convert with this map.

    Returns:
        The Document. Its `warnings` say what degraded, and which options did not apply.

    Raises:
        FxvizError: If the source cannot be read, or the inputs do not fit it.

    Example:
        ```python
        doc = fxviz.load(model, (x,))
        doc.save("model.html")
        ```
    """
    options = {"dt": dt, "nir_module_map": nir_module_map}
    request = Request(example_inputs, example_kwargs, dynamic_shapes, capture, options)
    if isinstance(source, Document) and not _ignored(request):
        return source
    contents = registry.read(source, request)
    contents.warnings += _ignored(request)
    return Document(contents)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not is_text(source)


def _ignored(request: Request) -> list[str]:
    """Warn about each option that the user gave and that no reader used."""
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
    """Draw a source in a notebook cell, as the cell's last value.

    Args:
        source: Anything that `load` takes. The arguments up to `nir_module_map` are `load`'s too.
        **options: The first view: the `stage` to open, its `baseline`, the `group` ("module",
            "partition", "kernel" or "none"), the `depth` to open groups to, the `color`, and the
            `height`. `ops="all"` gives a box to every op, even a view.

    Returns:
        The Viewer.

    Raises:
        FxvizError: For what `load` refuses, and for an unknown option or value.

    Example:
        ```python
        view = fxviz.show(program, depth=2, color="flops")
        view.on_select(print)
        view
        ```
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
    """Link the nodes of two or more sources, each to the next.

    Args:
        *sources: Anything that `load` takes, or one dict of them by name. Where there are
            several sources, a dict is one program's methods. The keywords are `load`'s, and apply
            to each source that can use them.

    Returns:
        A Document with a stage for each source, and the changes between them.

    Raises:
        FxvizError: For fewer than two sources, and for what `load` refuses.

    Example:
        ```python
        doc = fxviz.compare({"exported": program, "core": program.run_decompositions()})
        print(doc.changes[0])
        ```
    """
    named: list[tuple[str, Any]]
    if len(sources) == 1 and isinstance(sources[0], Mapping):
        named = [(str(name), source) for name, source in sources[0].items()]
    else:
        count = len(sources)
        names = ["before", "after"] if count == 2 else [f"stage {i + 1}" for i in range(count)]
        named = [
            (Path(source).name if _is_path(source) else name, source)
            for name, source in zip(names, sources, strict=True)
        ]
    if len(named) < 2:
        raise FxvizError("compare() needs two or more sources: compare(before, after).")
    request = Request(example_inputs, example_kwargs, dynamic_shapes, capture, {"dt": dt})
    pipeline = Pipeline(_link_with_nir)
    # How a model is traced can depend on what it is compared with, so the rest is read first.
    ready = {
        index: registry.read(source, request)
        for index, (_, source) in enumerate(named)
        if not registry.needs_context(source)
    }
    beside = [graph for stage in ready.values() for graph in stage.graphs]
    live = (source for index, (_, source) in enumerate(named) if index not in ready)
    # A model matches an exported program best if it is exported too.
    exports = any(g.kind != "fx_graph" for g in beside) or not all(map(is_run_by_default, live))
    request = replace(request, beside=beside, prefers_export=exports)
    for index, (name, source) in enumerate(named):
        context = replace(request, earlier=pipeline.only_latest)
        pipeline.add(name, ready.get(index) or registry.read(source, context))
    for change in pipeline.changes:
        with guarded(pipeline.warnings, "warnings about the comparison"):
            if change.linked and (mismatch := first_difference(change.before, change.after)):
                pipeline.warnings.append(mismatch)
    pipeline.warnings += _ignored(request)
    return Document(pipeline)


def _link_with_nir(before: Graph, after: Graph) -> tuple[Change, list[str]] | None:
    """Link two graphs if either is NIR, which the general matcher cannot do. Give warnings too."""
    if "nir" not in (before.kind, after.kind):
        return None
    from .nir.conversion import link_nir

    return link_nir(before, after)


class Recorder(BaseRecorder):
    """Keeps a stage for each `step`, and links it to the one before. `record` makes one.

    Example:
        ```python
        with fxviz.record(program) as rec:
            rec.step("core", program.run_decompositions())
        print(rec.document.changes[0])
        ```
    """

    _mark: object = None

    @property
    def document(self) -> Document:
        """The stages so far. A change made since the last step is a last stage.

        A later step gives a new Document, and leaves this one as it is.
        """
        self._mark, contents = self._contents(self._mark)
        if contents is not None:
            self._document = Document(contents)
        return self._document


def record(
    source: Any = None,
    example_inputs: Any = None,
    *,
    name: str = "original",
    passes: bool = False,
    provenance: bool = False,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Recorder:
    """Watch passes rewrite a graph, or watch `torch.compile`.

    Args:
        source: The first stage. A module is exported if it can be. With none, compiles are
            watched too.
        example_inputs: As for `load`, and so are `example_kwargs` and `dynamic_shapes`.
        name: The first stage's name.
        passes: Whether to keep a stage for every pass that torch, torchao and ExecuTorch run in
            this thread, with no call to `step` or `wrap`.
        provenance: Whether to add Inductor's maps from nodes to kernels. As with `passes`,
            what the block calls is compiled again, and all else stays compiled.

    Returns:
        A Recorder, to use in `with`.

    Raises:
        FxvizError: On entering it, for a source that `load` refuses.

    Example:
        ```python
        with fxviz.record(gm) as rec:
            my_pass(gm)
            rec.step("my_pass")
        rec.document
        ```
    """
    options = {"passes": passes, "provenance": provenance}
    request = Request(
        example_inputs, example_kwargs, dynamic_shapes, options=options, prefers_export=True
    )
    return recorder_for(name, source, request)


def recorder_for(name: str, source: Any, request: Request) -> Recorder:
    """Make the Recorder for `record`, or for a script that the command line runs."""
    listeners = _listeners(request, source is not None)
    pipeline = Pipeline(_link_with_nir)
    if request.options.get("provenance") and "provenance" not in request.used:
        pipeline.warnings.append(
            public(
                "provenance was ignored. It applies only to compiles, which record() watches when "
                "it is given no source."
            )
        )
    return Recorder((name, source), request, registry.read, pipeline, listeners)


def _listeners(request: Request, has_source: bool) -> list[Listener]:
    """Make the listeners of one recording, in the order in which they start."""
    from .executorch.partitioners import ReasonListener
    from .executorch.vela import VelaListener

    passes = bool(request.options.get("passes"))
    listeners: list[Listener]
    if passes:
        from .executorch.passes import LoweringPasses

        # A partitioner's reasons must be known by the time that its stage is kept.
        listeners = [ReasonListener(), VelaListener(), LoweringPasses(), TorchPasses()]
    else:
        listeners = [ReasonListener(), VelaListener()]
    # While its log has a listener, torch prints every graph that it traces, which is slow.
    if not has_source:
        from .compile.listener import TraceListener

        provenance = bool(request.option("provenance"))
        listeners.append(TraceListener(provenance, passes, request.options.get("journal")))
    return listeners
