"""Runs a function in a fork of this process, so that neither a crash nor a side effect reaches it.

    try:
        results = forked(lambda: program(x))
    except Crash as crash:
        print(crash, crash.place)

A fork has all that this process has loaded or compiled, and takes milliseconds to make. Only the
function's result comes back, as a pickle.

Autograd refuses to run in the fork of a process that has started its threads for devices. A CUDA
build of torch starts them even with no GPU, once a fake tensor has pretended that there is one.
Such a fork ends when it is asked to differentiate, and the function is run here instead.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import io
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

import torch

from ..fx.isolation import accelerator_in_use
from ..model.privacy import public
from .compat import AUTOGRAD_THREAD, replace_backward

T = TypeVar("T")

# In a fork: the pipe to its parent is the last of these.
_PIPES: list[IO[bytes]] = []
_OMP_PAUSE_SOFT = 1


class Crash(Exception):
    """The fork ended with no result. `place` is the last that it gave to `note_place`."""

    def __init__(self, status: int, place: Any) -> None:
        code = os.waitstatus_to_exitcode(status)
        how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        self.text, self.place = public(f"a crash of its process ({how})."), place
        super().__init__(f"The program ended with {self.text}")


def has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def can_fork() -> bool:
    """Tell whether a fork would work. An accelerator and a process group do not survive one."""
    return sys.platform == "linux" and not has_process_group() and not accelerator_in_use()


def keep_autograd_forkable() -> None:
    """Have autograd count its devices, which it does once, before a fake tensor adds some."""
    if torch.is_grad_enabled() and torch.accelerator.current_accelerator() and can_fork():
        torch.zeros((), device="cpu", requires_grad=True).backward()


def _has_autograd_threads() -> bool:
    for thread in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # The thread has ended.
            if thread.read_bytes().startswith(AUTOGRAD_THREAD):
                return True
    return False


def _give_back(*args: Any, **kwargs: Any) -> NoReturn:
    """End this fork, and have the parent run the function itself."""
    _send("given back", None)
    os._exit(0)


def note_place(place: Any) -> None:
    """Tell the parent what is about to run, in case it crashes."""
    if _PIPES:
        _send("place", place)


def forked(work: Callable[[], T]) -> T:
    """Give `work`'s result or raise its error. Where there can be no fork, it runs here."""
    if not can_fork():
        return work()
    # GNU OpenMP would wait for ever in the fork for the threads that it has here.
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)
    _flush()
    has_threads = _has_autograd_threads()
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # It is about any other thread.
        child = os.fork()
    if not child:
        os.close(reading)
        _serve(work, writing, has_threads)
    os.close(writing)
    messages: dict[str, Any] = {}
    try:
        with open(reading, "rb") as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while messages.keys() <= {"place"}:
                messages.update(pickle.load(pipe))
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitpid(child, 0)[1]
    if "given back" in messages:
        return work()
    if "error" in messages:
        raise messages["error"]
    if "result" not in messages:
        raise Crash(status, messages.get("place"))
    result: T = messages["result"]
    return result


def _serve(work: Callable[[], Any], pipe: int, lacks_autograd: bool) -> NoReturn:
    import resource

    try:
        _PIPES.append(os.fdopen(pipe, "wb"))
        _unlock_streams()
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if lacks_autograd:
            replace_backward(_give_back)
        try:
            _send("result", work())
        except Exception as error:
            _send("error", portable(error))
        _flush()
    finally:
        os._exit(0)  # The parent's exit handlers are not ours to run.


def _unlock_streams() -> None:
    """Give the standard streams new locks, and drop the bytes that are the parent's to write.

    A thread that was printing, as the progress line's does, is not in the fork to release its lock.
    Each buffer is made anew in place, since log handlers hold the streams too.
    """
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        buffer = getattr(stream, "buffer", None)
        if isinstance(buffer, io.BufferedWriter) and buffer.raw and not buffer.closed:
            io.BufferedWriter.__init__(buffer, buffer.raw)


def portable(error: Exception) -> Exception:
    """Copy an error so that it can be pickled, with its traceback as text."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.__dict__["__notes__"] = traceback.format_tb(error.__traceback__)
    return copy


def _send(kind: str, value: Any) -> None:
    _PIPES[-1].write(pickle.dumps({kind: value}))
    _PIPES[-1].flush()


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
