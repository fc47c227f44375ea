"""`fxviz run` records a script and writes its page. `fxviz check` also checks what it builds."""

from __future__ import annotations

import signal
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated

import typer

from ..builds import Check, summary_of, with_checks
from ..files import real_path
from ..magic import no_graph
from ..model.errors import FxvizError
from ..model.privacy import printable
from ..views.files import writable
from .recorded import Recording, remove_older
from .shared import (
    FAILED,
    Output,
    Source,
    error_message,
    write_or_open,
)
from .supervising import end_with, supervise

Command = Annotated[
    list[str] | None,
    typer.Argument(metavar="SCRIPT ARGS", help="All that follows SCRIPT is its own."),
]
Module = Annotated[bool, typer.Option("-m", help="SCRIPT is a module, as for `python -m`.")]


def run(
    command: Command = None, output: Output = None, source: Source = True, module: Module = False
) -> None:
    """Run a Python script, and record every pass, fallback and compile in it."""
    _run(command, output, source, module, is_checked=False)


def check(
    command: Command = None, output: Output = None, source: Source = True, module: Module = False
) -> None:
    """Run a script, and compare what it compiles, exports or lowers with the eager model.

    The exit status is 3 if any of them is wrong.
    """
    _run(command, output, source, module, is_checked=True)


def _run(
    command: list[str] | None, output: str | None, source: bool, module: bool, is_checked: bool
) -> None:
    if not command:
        name = "check" if is_checked else "run"
        raise FxvizError(f"Name what to run: fxviz {name} -o out.html script.py, or -m module.")
    # Any of the script's arguments may name a file that it reads.
    named = [*command, *(word.partition("=")[2] for word in command if "=" in word)]
    path = None if output is None else writable(output, named)
    # The new page takes the older one's permissions, which may be what keeps it private.
    mode = path.stat().st_mode if path and path.exists() else None
    with tempfile.TemporaryDirectory(prefix="fxviz-run-") as folder:
        recording = Recording(Path(folder), is_checked)
        status = supervise(recording.command(command, module, path))
        if path and status < 0:
            remove_older(path)
        checks = recording.checks()
        # The pipe may be closed by now, and only the script writes to stdout.
        with suppress(OSError), redirect_stdout(sys.stderr):
            try:
                if recording.journal.exists():
                    _write_recording(recording, status, command[0], path, source, checks)
            except Exception as error:
                status = status or int(not (path and path.exists()))
                print(f"fxviz: Nothing was written. {error_message(error)}")
            if is_checked and recording.journal.exists():
                print(summary_of(checks))
        if path and mode is not None and path.exists():
            real_path(path).chmod(mode)
    is_wrong = any(each.is_wrong for each in checks)
    end_with(FAILED if is_wrong and status != -signal.SIGINT else status)


def _write_recording(
    recording: Recording,
    status: int,
    name: str,
    path: Path | None,
    source: bool,
    checks: list[Check],
) -> None:
    doc, ending = recording.read(status)
    doc = with_checks(doc, checks) if checks else doc
    # If the script raised or exited, Python has said so already.
    if not recording.ending.exists():
        with suppress(OSError):
            print(f"fxviz: {printable(ending)}")
    if not doc.graphs:
        print(f"fxviz: {no_graph(name, doc.warnings)}")
        return
    write_or_open(doc, str(path) if path else None, source, ending=ending, top_findings=True)
