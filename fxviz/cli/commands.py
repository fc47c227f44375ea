"""The `fxviz` command. It lists the commands, and has `show`."""

from __future__ import annotations

import io
import os
import sys
from typing import Annotated

import typer

from .. import __version__
from ..views.files import writable
from .diff import diff
from .run import check, run
from .search import search
from .shared import (
    Buffer,
    Dump,
    File,
    Output,
    Source,
    Ticks,
    error_message,
    read_file,
    with_progress,
    write_or_open,
)
from .summary import summary

app = typer.Typer(
    help="Draw PyTorch FX and NIR graphs. `fxviz FILE` is short for `fxviz show FILE`.",
    add_completion=False,
    pretty_exceptions_enable=False,
)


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
    write_or_open(
        with_progress("Reading", lambda: read_file(file, etdump, debug_buffer, ticks_per_ms)),
        output,
        source,
    )


app.command()(diff)
app.command()(summary)
# A query may start with a minus sign, as in -is:delegated.
app.command(context_settings={"ignore_unknown_options": True})(search)
app.command(context_settings={"allow_interspersed_args": False})(run)
app.command(context_settings={"allow_interspersed_args": False})(check)


def main() -> None:
    arguments = sys.argv[1:] or ["--help"]
    if arguments[0] not in (*typer.main.get_group(app).commands, "--help", "--version"):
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
        sys.exit(f"fxviz: {error_message(error)}")
    sys.exit(result)
