"""The `fxviz` command."""

from __future__ import annotations

import copy
import io
import os
import sys
import tempfile
import webbrowser
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from .. import __version__
from ..api import compare, load
from ..compile.report import plain_data
from ..delegation.gate import WORDS, checked_words, difference
from ..delegation.report import delegation_of
from ..document import Document
from ..files import real_path
from ..magic import no_graph
from ..model.contents import unique_name
from ..model.errors import FxvizError, one_line
from ..model.graph import Graph
from ..model.order import in_flow
from ..model.privacy import printable
from ..report import Report, Rows, as_json, counted
from ..views.files import save, writable
from ..views.options import ViewOptions
from .recorded import Recording, remove_older
from .supervising import end_with, supervise

app = typer.Typer(
    help="Draw PyTorch FX and NIR graphs. `fxviz FILE` is short for `fxviz show FILE`.",
    add_completion=False,
    pretty_exceptions_enable=False,
)

File = Annotated[str, typer.Argument(help="A .pt2, .pte, .nir, ETRecord, .fxviz or trace log.")]
Output = Annotated[
    str | None, typer.Option("--output", "-o", help="Write a .html, .fxviz, .svg or .dot file.")
]
Source = Annotated[bool, typer.Option(help="Keep source lines, file paths and stack traces.")]
Dump = Annotated[str | None, typer.Option(help="Attach the times of this ETDump.")]
Buffer = Annotated[str | None, typer.Option(help="The ETDump's debug buffer.")]
Ticks = Annotated[float, typer.Option(help="The ETDump's ticks in a millisecond.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# Bad input exits with 1, and many tools give 2 that meaning too.
_FAILED = 3


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fxviz {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def show(
    file: File,
    output: Output = None,
    source: Source = True,
    etdump: Dump = None,
    debug_buffer: Buffer = None,
    ticks_per_ms: Ticks = 1e6,
) -> None:
    """Open a file's graphs in the browser, or write them."""
    if output:
        writable(output, filter(None, (file, etdump, debug_buffer)))
    _write_or_open(
        _with_progress("Reading", lambda: _read(file, etdump, debug_buffer, ticks_per_ms)),
        output,
        source,
    )


@app.command()
def diff(
    before: File,
    after: File,
    output: Output = None,
    source: Source = True,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(help=f"Exit with {_FAILED} if any got worse: {', '.join(WORDS)}."),
    ] = None,
    json: Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
) -> int:
    """Show what changed between two files, and fail a build on a regression."""
    words = checked_words(fail_on or ())
    if json and markdown:
        raise FxvizError("Pass either --json or --markdown.")
    if output:
        writable(output, (before, after))
    sides = _with_progress("Reading", lambda: [load(before), load(after)])
    old, new = (Path(name).name for name in (before, after))
    doc = _with_progress(
        "Comparing", lambda: compare({old: sides[0], unique_name(new, [old]): sides[1]})
    )
    olds = set(doc.graphs[: len(sides[0].graphs)])
    across = [c for c in doc.changes if c.before in olds and c.after not in olds]
    found = difference(sides[0], sides[1], across, words)
    if json:
        print(as_json({**asdict(found), "warnings": doc.warnings}))
    else:
        print(found.report(failure_first=True).markdown() if markdown else found.report().text())
    if output or not (json or markdown):
        # The page opens on the pair that the text compared first.
        pairs = (ViewOptions(each.after.name, baseline=each.before.name) for each in across)
        _write_or_open(doc, output, source, next(pairs, None))
    return _FAILED if found.failed else 0


@app.command()
def summary(
    file: File,
    json: Json = False,
    etdump: Dump = None,
    debug_buffer: Buffer = None,
    ticks_per_ms: Ticks = 1e6,
) -> None:
    """Print each graph's ops, delegation and times, and what happened to each compile."""
    doc = _with_progress("Reading", lambda: _read(file, etdump, debug_buffer, ticks_per_ms))
    graphs = _with_progress("Counting", lambda: [_facts(graph) for graph in doc.graphs])
    if json:
        compiles = list(map(plain_data, doc.compiles))
        print(as_json({"graphs": graphs, "compiles": compiles, "warnings": doc.warnings}))
        return
    for facts in graphs:
        print(_graph_report(facts).text())
    # Last, since a trace has many graphs and this is what must stay on the screen.
    if found := doc.compiles:
        print(f"\n{found.report().text()}")
    _warn(doc)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="SCRIPT ARGS", help="All that follows SCRIPT is its own."),
    ] = None,
    output: Output = None,
    source: Source = True,
    module: Annotated[
        bool, typer.Option("-m", help="SCRIPT is a module, as for `python -m`.")
    ] = False,
) -> None:
    """Run a Python script, and record every pass, fallback and compile in it."""
    if not command:
        raise FxvizError("Name what to run: fxviz run -o out.html script.py, or -m module.")
    # Any of the script's arguments may name a file that it reads.
    named = [*command, *(word.partition("=")[2] for word in command if "=" in word)]
    path = None if output is None else writable(output, named)
    # The new page takes the older one's permissions, which may be what keeps it private.
    mode = path.stat().st_mode if path and path.exists() else None
    with tempfile.TemporaryDirectory(prefix="fxviz-run-") as folder:
        recording = Recording(Path(folder))
        status = supervise(recording.command(command, module, path))
        if path and status < 0:
            remove_older(path)
        # The pipe may be closed by now, and only the script writes to stdout.
        with suppress(OSError), redirect_stdout(sys.stderr):
            try:
                if recording.journal.exists():
                    _write_recording(recording, status, command[0], path, source)
            except Exception as error:
                status = status or int(not (path and path.exists()))
                print(f"fxviz: Nothing was written. {_message(error)}")
        if path and mode is not None and path.exists():
            real_path(path).chmod(mode)
    end_with(status)


def _write_recording(
    recording: Recording, status: int, name: str, path: Path | None, source: bool
) -> None:
    doc, ending = recording.read(status)
    # If the script raised or exited, Python has said so already.
    if not recording.ending.exists():
        with suppress(OSError):
            print(f"fxviz: {printable(ending)}")
    if not doc.graphs:
        print(f"fxviz: {no_graph(name, doc.warnings)}")
        return
    _write_or_open(doc, str(path) if path else None, source, ending=ending)


def _graph_report(facts: dict[str, Any]) -> Report:
    tables = [Rows(list(facts["ops"].items()), ("op", "count"), "Ops")]
    tables += [Rows(**table) for table in facts["tables"]]
    if why := [(" + ".join(f["ops"]), text) for f in facts["fixes"] for text in f["reasons"]]:
        tables.append(Rows(why, ("op", "reason"), "Reasons"))
    return Report(f"{facts['name']}: {counted(facts['nodes'], 'node')}", tables)


def _facts(graph: Graph) -> dict[str, Any]:
    """Collect what `fxviz summary` says about one graph, under the keys of its JSON."""
    nodes = list(in_flow(graph))
    calls = (n.target for n in nodes if n.op not in ("placeholder", "get_attr", "output"))
    tables: list[Any] = [block for block in graph.summary.values() if hasattr(block, "header")]
    report = delegation_of(graph)
    fixes = [
        {
            "ops": f.ops,
            "nodes": len(f.nodes),
            "partitions_saved": f.partitions_saved,
            "reasons": f.reasons,
        }
        for f in report.fixes
    ]
    return {
        "name": graph.name,
        "kind": graph.kind,
        "path": graph.path,
        "nodes": len(nodes),
        "ops": dict(Counter(calls).most_common()),
        "status": dict(Counter(node.status for node in nodes if node.status)),
        "partitions": report.partitions if sum(report.total) else None,
        "fixes": fixes,
        "tables": [{"title": t.title, "header": t.header, "rows": t.rows} for t in tables],
    }


def _read(file: str, etdump: str | None, debug_buffer: str | None, ticks: float) -> Document:
    if debug_buffer and not etdump:
        raise FxvizError("--debug-buffer belongs to a dump. Pass --etdump too.")
    doc = load(file)
    if etdump:
        doc.add_etdump(etdump, debug_buffer, ticks_per_ms=ticks)
    return doc


def _with_progress(verb: str, work: Callable[[], Any]) -> Any:
    """Call `work`, with a progress bar if stderr is a terminal."""
    console = Console(stderr=True)
    columns = (TextColumn(verb), BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        bar.add_task(verb, total=None)
        return work()


def _warn(doc: Document) -> None:
    for warning in doc.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def _write_or_open(
    doc: Document,
    output: str | None,
    source: bool,
    view: ViewOptions | None = None,
    ending: str = "",
) -> None:
    path = Path(output) if output else Path(tempfile.mkdtemp(prefix="fxviz-"), "graph.html")
    page = copy.copy(doc)
    page.warnings = [*filter(None, [ending]), *doc.warnings]
    _with_progress("Writing", lambda: save(page, path, view or ViewOptions(), source))
    _warn(doc)
    # Without a display, `webbrowser` would start a text browser in the user's terminal.
    screen = (
        sys.platform in ("win32", "darwin")
        or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
    )
    if not output and not (screen and webbrowser.open(path.as_uri())):
        print(path)


def _message(error: Exception) -> str:
    usage = getattr(error, "format_message", None)
    message = f"{usage()} See fxviz --help." if usage else one_line(error)
    return printable(" ".join((str(error) if isinstance(error, FxvizError) else message).split()))


def main() -> None:
    arguments = sys.argv[1:] or ["--help"]
    if arguments[0] not in ("show", "diff", "summary", "run", "--help", "--version"):
        arguments.insert(0, "show")
    # A pipe's encoding may lack a name's letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        result = app(arguments, "fxviz", standalone_mode=False)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    except Exception as error:
        sys.exit(f"fxviz: {_message(error)}")
    sys.exit(result)
