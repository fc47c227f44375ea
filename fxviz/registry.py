"""Which systems and readers there are, and which of them reads a source.

This is the only module that imports `sources/`. A system's `system.py` is small, and imports the
rest of its folder only once it has work to do.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

from .model.change import Change
from .model.contents import Contents
from .model.errors import FxvizError, guarded, one_line, sentence
from .model.graph import Graph
from .model.request import Request
from .readers import System
from .readers.files import is_text, opened, real_path, refuse_known, refuse_unknown
from .readers.reader import File, Reader

# In the order in which their readers are asked. Text is sniffed last.
_SYSTEMS = (
    "readers.saved",
    "executorch.system",
    "readers.pt2.system",
    "nir.system",
    "readers.networkx",
    "readers.eager.system",
    "readers.live",
    "compile.system",
    "readers.printed.system",
    "patterns.system",
)
ENTRY_POINTS = "fxviz.readers"

# Later ones are asked first, so a plug-in can take a source that a built-in reader would.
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
def systems() -> dict[str, System]:
    """The built-in systems, by the name of their folder."""
    modules = {n: importlib.import_module(f".{n}", __package__) for n in _SYSTEMS}
    return {name.removesuffix(".system"): module.SYSTEM for name, module in modules.items()}


@functools.cache
def _discover() -> None:
    from importlib.metadata import entry_points

    for reader in reversed([each for system in systems().values() for each in system.readers]):
        _add(reader)
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            _add(entry.load())
        except (Exception, SystemExit) as error:
            text = f"The fxviz plug-in {entry.name!r} could not be loaded: {one_line(error)}"
            warnings.warn(text, stacklevel=1)


def _is_built_in(reader: Reader) -> bool:
    return type(reader).__module__.startswith(f"{__package__}.")


def _takers(source: Any) -> Iterator[Reader]:
    _discover()
    screened = not isinstance(source, File)
    for reader in _readers[:]:
        if _is_built_in(reader):
            if not screened:
                refuse_known(source)
            screened, takes = True, reader.takes(source)
        else:
            try:
                takes = reader.takes(source)
            except Exception as error:
                name = type(reader).__name__
                warnings.warn(f"The fxviz plug-in {name} failed: {one_line(error)}", stacklevel=1)
                continue
        if takes:
            yield reader


def needs_context(source: Any) -> bool:
    """Whether reading a source depends on the graphs that it is compared with."""
    is_path = isinstance(source, str | os.PathLike)
    return not is_path and any(reader.needs_context for reader in _takers(source))


def read(source: Any, request: Request) -> Contents:
    """New graphs, which nothing else holds. Raises FxvizError if no reader takes the source."""
    is_path = isinstance(source, str | os.PathLike)
    with opened(source) if is_path else contextlib.nullcontext(source) as given:
        for reader in _takers(given):
            if (contents := _read_with(reader, given, request)) is not None:
                if is_path and not is_text(source):
                    for graph in contents.graphs:
                        graph.read_from = (real_path(source),)
                for system in systems().values():
                    with guarded(contents.warnings, "marks on nodes", FxvizError):
                        system.describe(contents, request)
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
        if isinstance(error, FxvizError) or _is_built_in(reader):
            raise
        name = source.name if isinstance(source, File) else f"this {type(source).__name__}"
        raise FxvizError(
            f"The plug-in {type(reader).__name__} could not read {name}: "
            f"{sentence(one_line(error))} Check the source, or tell the plug-in's authors."
        ) from error


def link(before: Graph, after: Graph) -> tuple[Change, list[str]] | None:
    """The change between two graphs and its warnings, if a system links them in its own way."""
    return next(filter(None, (each.link(before, after) for each in systems().values())), None)
