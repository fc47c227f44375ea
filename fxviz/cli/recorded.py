"""Runs a script under a recorder in a child process, and reads what that process left.

The script's process writes into a private folder. Its journal grows as the script runs. If Python
gets to end the script, the finished Document is put beside the journal, and is used instead.

An exception in the script is left to reach the interpreter, which therefore prints it, joins
threads, calls `atexit` functions and chooses the exit status just as it does without fxviz.

A recorder imports torch, which reads `TORCH_LOGS`, `OMP_NUM_THREADS` and the like as it loads.
Scripts set those in their first lines, so torch must not be there before them.
"""

from __future__ import annotations

import builtins
import importlib.util
import json
import os
import pkgutil
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any, NamedTuple

import msgspec

from ..api import Recorder, recorder_for
from ..builds import BuildListener, Check
from ..document import Document
from ..files import real_path, write
from ..format.archive import Archive
from ..format.decode import decode_archive
from ..format.encode import encode
from ..model.contents import Contents
from ..model.errors import FxvizError
from ..model.frames import OWN_FOLDER
from ..model.privacy import printable, public
from ..model.request import Request
from ..recording.journal import Journal, ListenerEntry, recover
from ..recording.patching import FORWARDER, ImportHook
from .launchers import join_ranks, record_ranks
from .supervising import cause_of_death

# With the working folder first on the path, a file there could pass for a module that we import.
_START = f"import sys; sys.path[0] = sys.argv[1]; from {__name__} import main; main()"
# Where fxviz may have been found. A script's folder takes its place later.
_FIRST_ON_PATH = sys.path[0]
# This is what `python -m` calls. The public `run_module` takes `__main__` away again too early for
# `atexit` functions and threads, and adds frames of its own to a traceback.
_run_as_main: Callable[..., None] = vars(runpy)["_run_module_as_main"]


class Recording(NamedTuple):
    """The folder of one recorded process."""

    folder: Path
    # Whether each thing that the script builds is compared with its eager model.
    is_checked: bool = False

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
        if script[0] == "torchrun" and not is_module and not os.path.exists("torchrun"):
            script, is_module = ["torch.distributed.run", *script[1:]], True
        return [sys.executable, *flags, *self._arguments(script, is_module, output)]

    def _arguments(self, script: Sequence[str], is_module: bool, output: Path | None) -> list[str]:
        settings = json.dumps(
            [str(self.folder), self.is_checked, is_module, output and str(output)]
        )
        return ["-c", _START, _FIRST_ON_PATH, settings, *script]

    def _new_rank(self, rank: int) -> Recording:
        # The script may have emptied the temporary folder.
        self.folder.mkdir(0o700, exist_ok=True)
        folder = tempfile.mkdtemp(f".{rank}", f"rank-{time.time_ns()}-", self.folder)
        return self._replace(folder=Path(folder))

    def rank_arguments(self, rank: int, script: Sequence[str], is_module: bool) -> list[str]:
        return self._new_rank(rank)._arguments(script, is_module, None)

    def record_rank(self, rank: int, start: Callable[[], None]) -> None:
        _record(start, self._new_rank(rank))

    def _ranks(self) -> list[tuple[int, Recording]]:
        """List the ranks that this process started, each with the launcher's number for it."""
        folders = self.folder.rglob("rank-*")
        return sorted((int(each.suffix[1:]), self._replace(folder=each)) for each in folders)

    def add_check(self, check: Check) -> None:
        """Keep a verdict at once, since the script may yet crash."""
        self.folder.mkdir(0o700, exist_ok=True)
        write(
            {self.folder / f"{time.time_ns()}-{os.getpid()}.check": msgspec.msgpack.encode(check)}
        )

    def checks(self) -> list[Check]:
        """List this process's verdicts, and then each rank's."""
        found = self._own_checks()
        for number, rank in self._ranks():
            for check in rank._own_checks():
                check.rank = number
                found.append(check)
        return found

    def _own_checks(self) -> list[Check]:
        paths = sorted(self.folder.glob("*.check"))
        return [msgspec.msgpack.decode(path.read_bytes(), type=Check) for path in paths]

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
        contents, how = self._contents("The script", how)
        ranks = [(number, *rank._read_rank()) for number, rank in self._ranks()]
        if any(rank.graphs for _, rank, _ in ranks):
            contents = join_ranks(contents, ranks)
        return Document(contents), public(f"The script {how}.") if how else ""

    def _read_rank(self) -> tuple[Contents, str]:
        """Read a rank's graphs, and how it ended. Only its launcher saw its exit status."""
        if not self.ending.exists():
            return self._contents("The rank", "was stopped")
        raised = self.ending.read_text("utf-8")
        return self._contents("The rank", raised and f"ended with {raised}")

    def _contents(self, process: str, how: str) -> tuple[Contents, str]:
        """Read this process's own graphs, and add the pass that was running to `how` it ended."""
        if self.finished.exists():
            archive = Archive.from_bytes(self.finished.read_bytes(), "The recording")
            return decode_archive(archive), how
        error = public(f"{process} {how or 'ended'}.")
        contents, running = recover(self.journal, [_add_compiles], error)
        return contents, f"{how} while {running} was running" if how and running else how


def _add_compiles(contents: Contents, entries: Sequence[ListenerEntry]) -> Contents:
    from ..compile.listener import replay  # It imports torch, which is slow.

    return replay(contents, entries)


def main() -> None:
    """Run the script that `Recording.command` names, in this process."""
    _, _, settings, target, *arguments = sys.argv
    folder, is_checked, is_module, output = json.loads(settings)
    recording = Recording(Path(folder), is_checked)
    try:
        start = _prepare(target, arguments, is_module)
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
            record_ranks(stack, recording.rank_arguments, recording.record_rank)

            def begin() -> None:
                recorders.append(stack.enter_context(recorder_for("original", None, request)))
                if recording.is_checked:
                    stack.enter_context(BuildListener(recording.add_check).listening())

            with _once_torch_is_imported(begin):
                start()
    except SystemExit:
        finish("")
        raise
    except BaseException as error:
        finish(type(error).__name__)
        _print_as_python(error)
        raise
    finish("")


def _prepare(target: str, arguments: Sequence[str], is_module: bool) -> Callable[[], None]:
    """Set `sys.argv`, `sys.path` and `__main__` for a script, and return the call that runs it."""
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    start = _module(target) if is_module else _script(target, vars(module))
    sys.argv[:] = ["-m" if is_module else target, *arguments]
    sys.modules["__main__"] = module
    return start


def _module(name: str) -> Callable[[], None]:
    _search_first(os.getcwd())
    # Looking for a submodule would run its package, which may already make graphs.
    top = name.partition(".")[0]
    if not top or not (top in sys.modules or importlib.util.find_spec(top)):
        raise FxvizError(
            f"There is no module {name!r} in this folder or environment. "
            "To run a file, leave out -m."
        )
    return lambda: _run_as_main(name)


def _script(name: str, namespace: dict[str, Any]) -> Callable[[], None]:
    path = os.path.join(os.getcwd(), name)
    if not os.path.exists(path):
        raise FxvizError(
            f"The script {name} does not exist. Check its path, or pass -m to run a module."
        )
    if importer := pkgutil.get_importer(path):
        if not importer.find_spec("__main__"):
            raise FxvizError(f"{name} holds no __main__.py to run. Name a script.")
        _search_first(path, always=True)
        return lambda: _run_as_main("__main__", False)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise FxvizError(f"The script {name} could not be read: {error.strerror}.") from None
    compiled = source.startswith(importlib.util.MAGIC_NUMBER)
    if b"\0" in source and not compiled:
        raise FxvizError(f"{name} is not a Python script. To open a graph, use `fxviz {name}`.")
    loader = (SourcelessFileLoader if compiled else SourceFileLoader)("__main__", path)
    _search_first(os.path.dirname(os.path.realpath(path)))
    namespace.update(__file__=path, __cached__=None, __loader__=loader)

    def start() -> None:
        # From bytes, so that Python's own rules for a BOM and a `coding` line apply.
        code: Any = (
            loader.get_code("__main__")
            if compiled
            else compile(source, path, "exec", dont_inherit=True)
        )
        exec(code, namespace)

    return start


def _search_first(folder: str, always: bool = False) -> None:
    """Put the script's folder where Python put that of the `fxviz` command, unless it put none."""
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _print_as_python(error: BaseException) -> None:
    """Have the interpreter print this error with none of the frames that fxviz put round it."""
    seen, waiting = set(), [error]
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            each.__traceback__ = _without_ours(each.__traceback__)
            linked = (each.__cause__, each.__context__, *_members(each))
            waiting += [other for other in linked if other is not None]
    theirs, frames = sys.excepthook, error.__traceback__
    # On its way out the error gains the frames of the command again.
    sys.excepthook = lambda kind, value, _: theirs(kind, value.with_traceback(frames), frames)


def _members(error: BaseException) -> Sequence[BaseException]:
    is_group = isinstance(error, getattr(builtins, "BaseExceptionGroup", ()))
    return error.exceptions if is_group else ()  # type: ignore[attr-defined]


def _without_ours(trace: TracebackType | None) -> TracebackType | None:
    entries = []
    while trace:
        entries.append(trace)
        trace = trace.tb_next
    files = (entry.tb_frame.f_code.co_filename for entry in entries)
    ours = [file.startswith((OWN_FOLDER, FORWARDER)) for file in files]
    # Frames of ours at the very end raised the error, so they stay.
    last = max((index for index, own in enumerate(ours) if not own), default=len(ours))
    for index, entry in reversed(list(enumerate(entries))):
        if index > last or not ours[index]:
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


@contextmanager
def _once_torch_is_imported(start: Callable[[], None]) -> Iterator[None]:
    """Call `start` once, as soon as torch has been imported inside this block."""
    pending = [start]

    def begin(_: str = "") -> None:
        if pending:
            pending.pop()()

    def wants(name: str) -> bool:
        # Such a module would import torch while it loads, and so too late for it to be patched.
        if name.startswith("executorch."):
            begin()
        return name == "torch" and bool(pending)

    hook = ImportHook(wants, begin)
    hook.install()
    try:
        if "torch" in sys.modules:
            begin()
        yield
    finally:
        pending.clear()
        hook.remove()
