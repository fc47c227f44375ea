"""Runs a script under a recorder in a child process, and reads what that process left.

The script's process writes into a private folder. Its journal grows as the script runs. If Python
gets to end the script, the finished Document is put beside the journal, and is used instead.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from ..api import Recorder, recorder_for
from ..document import Document
from ..files import real_path, write
from ..format.archive import Archive
from ..format.decode import decode_archive
from ..format.encode import encode
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.privacy import printable, public
from ..model.request import Request
from ..recording.journal import Journal, ListenerEntry, recover
from .scripts import once_torch_is_imported, prepare, print_as_python
from .supervising import cause_of_death

# With the working folder first on the path, a file there could pass for a module that we import.
_START = f"import sys; sys.path[0] = sys.argv[1]; from {__name__} import main; main()"


class Recording(NamedTuple):
    """The folder of one recorded process."""

    folder: Path

    @property
    def journal(self) -> Path:
        """It exists once the script has been found, and is about to start."""
        return self.folder / "journal"

    @property
    def finished(self) -> Path:
        return self.folder / "finished.fxviz"

    @property
    def ending(self) -> Path:
        """It exists if Python ended the script, and names the exception that did, if any."""
        return self.folder / "ending"

    def command(self, script: Sequence[str], is_module: bool, output: Path | None) -> list[str]:
        """Build the command that runs a script with this interpreter and its options."""
        # This is how multiprocessing hands the options on. It leaves out `-u`.
        flags = vars(subprocess)["_args_from_interpreter_flags"]()
        flags += ["-u"] * getattr(sys.stdout, "write_through", False)
        settings = json.dumps([str(self.folder), is_module, output and str(output)])
        return [sys.executable, *flags, "-c", _START, sys.path[0], settings, *script]

    def read(self, status: int) -> tuple[Document, str]:
        """Give what was recorded, and a sentence on how the script ended, unless it ended well."""
        raised = self.ending.read_text("utf-8") if self.ending.exists() else None
        if raised:
            how = f"ended with {raised}"
        elif cause := cause_of_death(status):
            how = f"was ended by {cause}"
        elif raised is None:
            how = f"exited with status {status}, without Python's usual shutdown"
        else:
            how = f"exited with status {status}" if status else ""
        if self.finished.exists():
            archive = Archive.from_bytes(self.finished.read_bytes(), "The recording")
            contents, running = decode_archive(archive), ""
        else:
            error = public(f"The script {how or 'ended'}.")
            contents, running = recover(self.journal, [_add_compiles], error)
        during = f" while {running} was running" if running else ""
        return Document(contents), public(f"The script {how}{during}.") if how else ""


def _add_compiles(contents: Contents, entries: Sequence[ListenerEntry]) -> Contents:
    from ..compile.listener import replay  # It imports torch, which is slow.

    return replay(contents, entries)


def main() -> None:
    """Run the script that `Recording.command` names, in this process."""
    _, _, settings, target, *arguments = sys.argv
    folder, is_module, output = json.loads(settings)
    recording = Recording(Path(folder))
    try:
        start = prepare(target, arguments, is_module)
    except FxvizError as error:
        sys.exit(f"fxviz: {printable(' '.join(str(error).split()))}")
    if output:
        remove_older(output)
    recording.journal.touch()
    _record(start, recording)


def remove_older(output: str | Path) -> None:
    """An earlier run's page must not pass for this one's, even if every process is killed."""
    real_path(output).unlink(missing_ok=True)


def _record(start: Callable[[], None], recording: Recording) -> None:
    process = os.getpid()
    request = Request(options={"passes": True, "journal": Journal(recording.journal)})
    recorders: list[Recorder] = []

    def finish(raised: str) -> None:
        # A child of `os.fork` ends here too, and the record is its parent's.
        if os.getpid() == process:
            # If this fails, the journal still has the graphs.
            with suppress(Exception):
                # The script may have emptied the temporary folder.
                recording.folder.mkdir(0o700, exist_ok=True)
                recording.journal.touch()
                recording.ending.write_text(raised, "utf-8")
                if recorders:
                    write({recording.finished: encode(recorders[0].document).to_bytes()})

    try:
        with ExitStack() as stack:

            def begin() -> None:
                recorders.append(stack.enter_context(recorder_for("original", None, request)))

            with once_torch_is_imported(begin):
                start()
    except SystemExit:
        finish("")
        raise
    except BaseException as error:
        finish(type(error).__name__)
        print_as_python(error)
        raise
    finish("")
