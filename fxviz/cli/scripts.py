"""Runs a script or a module in this process, as `python` would, for `fxviz run`.

An exception is left to reach the interpreter, which therefore prints it, joins threads, calls
`atexit` functions and chooses the exit status just as it does without fxviz.

A recorder imports torch, which reads `TORCH_LOGS`, `OMP_NUM_THREADS` and the like as it loads.
Scripts set those in their first lines, so torch must not be there before them.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from ..model.errors import FxvizError
from ..recording.patching import FORWARDER, ImportHook

_PACKAGE = str(Path(__file__).parent.parent) + os.sep
# This is what `python -m` calls. The public `run_module` takes `__main__` away again too early for
# `atexit` functions and threads, and adds frames of its own to a traceback.
_run_as_main: Callable[..., None] = vars(runpy)["_run_module_as_main"]


def prepare(target: str, arguments: Sequence[str], is_module: bool) -> Callable[[], None]:
    """Set `sys.argv`, `sys.path` and `__main__` for a script, and return the call that runs it."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    start = _module(target) if is_module else _script(target, vars(main))
    sys.argv[:] = ["-m" if is_module else target, *arguments]
    sys.modules["__main__"] = main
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


def print_as_python(error: BaseException) -> None:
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
    ours = [file.startswith((_PACKAGE, FORWARDER)) for file in files]
    # Frames of ours at the very end raised the error, so they stay.
    last = max((index for index, own in enumerate(ours) if not own), default=len(ours))
    for index, entry in reversed(list(enumerate(entries))):
        if index > last or not ours[index]:
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


@contextlib.contextmanager
def once_torch_is_imported(start: Callable[[], None]) -> Iterator[None]:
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
