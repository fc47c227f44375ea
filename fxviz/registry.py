"""The list of readers, and the choice of the one that reads a source."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator
from typing import Any

from .compile.readers import TraceLog
from .executorch import readers as executorch
from .files import real_path
from .model.contents import Contents
from .model.errors import FxvizError, guarded, one_line, sentence
from .model.graph import Graph
from .model.request import Request
from .nir import readers as nir
from .readers import builtin
from .readers.networkx import DiGraph
from .readers.reader import File, Reader, is_text, opened, refuse_known, refuse_unknown

ENTRY_POINTS = "fxviz.readers"

# The first that takes a source reads it. Text comes last, because it takes longest to recognise.
_BUILT_IN = (
    builtin.SavedFile(),
    builtin.AlreadyRead(),
    executorch.PteFile(),
    executorch.PtdFile(),
    executorch.PtnFile(),
    executorch.BundleFile(),
    executorch.DumpFile(),
    executorch.Record(),
    executorch.PackageFile(),
    executorch.LiveProgram(),
    nir.NirFile(),
    nir.LiveNir(),
    nir.ModelForNir(),
    DiGraph(),
    builtin.Model(),
    builtin.LiveGraph(),
    builtin.Methods(),
    TraceLog(),
    builtin.PrintedFile(),
    builtin.DebugFolder(),
)
# Plug-ins' readers, the latest first. They are asked before the built-in ones.
_readers: list[Reader] = []


def register(reader: Reader | type[Reader]) -> Any:
    """Add a reader, which is asked before those that were there already.

    A package does the same with an entry point in the group `fxviz.readers`, which the command
    and JupyterLab find too.

    Args:
        reader: A `Reader`, or a subclass that takes no arguments.

    Returns:
        What it was given, so that it works as a class decorator.

    Raises:
        FxvizError: If it is neither.

    Example:
        ```python
        @fxviz.plugins.register
        class ChainReader(fxviz.plugins.Reader): ...
        ```
    """
    _discover()
    _add(reader)
    return reader


def _add(reader: Any) -> None:
    made = reader() if isinstance(reader, type) and issubclass(reader, Reader) else reader
    if not isinstance(made, Reader):
        raise FxvizError(f"{reader!r} is not a reader. Subclass fxviz.plugins.Reader.")
    _readers.insert(0, made)


@functools.cache
def _discover() -> None:
    """Add the readers that installed packages name in their entry points."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            _add(entry.load())
        except (Exception, SystemExit) as error:
            text = f"The fxviz plug-in {entry.name!r} could not be loaded: {one_line(error)}"
            warnings.warn(text, stacklevel=1)


def _readers_for(source: Any) -> Iterator[Reader]:
    """Yield each reader that takes a source, in the order in which they are tried."""
    _discover()
    for reader in _readers[:]:
        try:
            takes = reader.takes(source)
        except Exception as error:
            name = type(reader).__name__
            warnings.warn(f"The fxviz plug-in {name} failed: {one_line(error)}", stacklevel=1)
            continue
        if takes:
            yield reader
    if isinstance(source, File):
        refuse_known(source)
    yield from (reader for reader in _BUILT_IN if reader.takes(source))


def needs_context(source: Any) -> bool:
    """Whether reading a source depends on the graphs that it is compared with."""
    is_path = isinstance(source, str | os.PathLike)
    return not is_path and any(reader.needs_context for reader in _readers_for(source))


def read(source: Any, request: Request) -> Contents:
    """Read a source into new graphs. Raise FxvizError if no reader takes it."""
    is_path = isinstance(source, str | os.PathLike)
    with opened(source) if is_path else contextlib.nullcontext(source) as given:
        for reader in _readers_for(given):
            if (contents := _read_with(reader, given, request)) is not None:
                if is_path and not is_text(source):
                    for graph in contents.graphs:
                        graph.read_from = (real_path(source),)
                with guarded(contents.warnings, "marks on nodes", FxvizError):
                    executorch.mark_lowered_nodes(contents)
                with guarded(contents.warnings, "marks on nodes", FxvizError):
                    nir.mark_unconvertible_nodes(contents, request)
                return contents
        if is_path:
            refuse_unknown(given)
    raise FxvizError(
        f"fxviz cannot draw an object of type {type(source).__name__}. Pass an ExportedProgram, a "
        "GraphModule, an fx.Graph, a module or function with example_inputs, an ExecuTorch "
        "program, a NIR graph, a networkx DiGraph, or the path of a file."
    )


def _read_with(reader: Reader, source: Any, request: Request) -> Contents | None:
    try:
        found = reader.read(source, request)
        if found is None or isinstance(found, Contents):
            return found
        graphs = [found] if isinstance(found, Graph) else list(found)
        return Contents(graphs, warnings=[text for graph in graphs for text in graph.warnings])
    except Exception as error:
        if isinstance(error, FxvizError) or any(reader is each for each in _BUILT_IN):
            raise
        name = source.name if isinstance(source, File) else f"this {type(source).__name__}"
        raise FxvizError(
            f"The plug-in {type(reader).__name__} could not read {name}: "
            f"{sentence(one_line(error))} Check the source, or tell the plug-in's authors."
        ) from error
