"""The options that several commands take, and how they read and write."""

from __future__ import annotations

import copy
import os
import sys
import tempfile
import webbrowser
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..api import load
from ..document import Document
from ..findings import Findings
from ..graph import Graph
from ..model.errors import FxvizError, one_line
from ..model.finding import Finding, first_sentence
from ..model.privacy import printable
from ..views.files import save
from ..views.options import ViewOptions

File = Annotated[
    str, typer.Argument(help="A .pt2, .pte, .ptd, .ptn, .nir, ETRecord, .fxviz or trace log.")
]
Output = Annotated[
    str | None, typer.Option("--output", "-o", help="Write a .html, .fxviz, .svg or .dot file.")
]
Source = Annotated[bool, typer.Option(help="Keep source lines, file paths and stack traces.")]
Dump = Annotated[str | None, typer.Option(help="Attach the times of this ETDump.")]
Buffer = Annotated[str | None, typer.Option(help="The ETDump's debug buffer.")]
Ticks = Annotated[float, typer.Option(help="The ETDump's ticks in a millisecond.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Stage = Annotated[str | None, typer.Option(help="A stage's name, or its index.")]

_MOST_FINDINGS = 5

# Bad input exits with 1, and many tools give 2 that meaning too.
FAILED = 3


def read_file(file: str, etdump: str | None, debug_buffer: str | None, ticks: float) -> Document:
    if debug_buffer and not etdump:
        raise FxvizError("--debug-buffer belongs to a dump. Pass --etdump too.")
    doc = load(file)
    if etdump:
        doc.add_etdump(etdump, debug_buffer, ticks_per_ms=ticks)
    return doc


def find_stage(doc: Document, name: str) -> Graph:
    is_index = name not in doc and name.removeprefix("-").isdecimal()
    return doc[int(name) if is_index else name]


def with_progress(verb: str, work: Callable[[], Any]) -> Any:
    """Call `work`, with a progress bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        return work()
    # rich takes longer to import than a small file takes to read.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn(verb), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        bar.add_task(verb, total=None)
        return work()


def print_warnings(doc: Document) -> None:
    for warning in doc.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def write_or_open(
    doc: Document,
    output: str | None,
    source: bool,
    view: ViewOptions | None = None,
    ending: str = "",
    top_findings: bool = False,
) -> None:
    """Write a page, and open it unless it was named. `ending` says how a script failed."""
    # The warnings are printed whole, so those that are only facts are not repeated.
    every = doc.findings if top_findings else ()
    found = Findings(f for f in every if (f.kind, f.severity) != ("unchecked", "info"))
    if ending:
        doc.add_finding(Finding("failure", "error", *first_sentence(ending), weight=-1))
    path = Path(output) if output else Path(tempfile.mkdtemp(prefix="fxviz-"), "graph.html")
    page = copy.copy(doc)
    page.warnings = [*filter(None, [ending]), *doc.warnings]
    with_progress("Writing", lambda: save(page, path, view or ViewOptions(), source))
    print_warnings(doc)
    # Without a display, `webbrowser` would start a text browser in the user's terminal.
    screen = (
        sys.platform in ("win32", "darwin")
        or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
    )
    if not output and not (screen and webbrowser.open(path.as_uri())):
        print(path)
    if found:
        print(found.report(_MOST_FINDINGS).text(), file=sys.stderr)


def error_message(error: Exception) -> str:
    usage = getattr(error, "format_message", None)
    message = f"{usage()} See fxviz --help." if usage else one_line(error)
    return printable(" ".join((str(error) if isinstance(error, FxvizError) else message).split()))
