"""`fxviz run` records a script, and writes its page."""

from __future__ import annotations

import sys
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated

import typer

from ..files import real_path
from ..magic import no_graph
from ..model.errors import FxvizError
from ..model.privacy import printable
from ..views.files import writable
from .recorded import Recording, remove_older
from .shared import (
    Output,
    Source,
    error_message,
    write_or_open,
)
from .supervising import end_with, supervise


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
                print(f"fxviz: Nothing was written. {error_message(error)}")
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
    write_or_open(doc, str(path) if path else None, source, ending=ending)
