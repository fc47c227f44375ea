"""Waits for a child process, so that to the user the two behave as one.

The child shares the terminal, the streams and the process group, so Ctrl+C and Ctrl+Z reach it
directly. A signal that is sent to this process alone is passed on. One that is sent to the whole
group must not be, or the child would handle it twice. The system does not say which kind a signal
was, so a third, idle process in the group is asked whether it got the signal too.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

_CAUGHT = ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM", "ABRT", "XCPU", "BREAK")
_BYSTANDER = """\
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGTSTP})
while asked := os.read(0, 1):
    os.write(1, b"y" if asked[0] in signal.sigpending() and signal.sigwait(asked) else b"n")
"""
# A job scheduler signals the processes of a job one after another.
_SPREAD_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1
_WINDOWS_ERRORS = 0xC0000000


def supervise(command: Sequence[str]) -> int:
    """Run a command to its end, and return its status, which is negative for a signal.

    The signals stay caught afterwards, so that a repeated one does not cost the page.
    """
    # A handler runs only in the main thread, which sleeps on if another thread gets the signal.
    # The wakeup pipe is given the signal's number whichever thread gets it.
    caught, wakeup = os.pipe()
    if sys.platform != "win32":
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for name in _CAUGHT:
        number = getattr(signal, f"SIG{name}", None)
        # The child must inherit what `nohup` ignores.
        if number and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    if sys.platform == "win32":  # A console tells each of its processes of Ctrl+C.
        return subprocess.call(command)
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _BYSTANDER],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as bystander:
        child = subprocess.Popen(command, close_fds=False, preexec_fn=_dying_with_parent())
        threading.Thread(target=_pass_on, args=(caught, bystander, child), daemon=True).start()
        return child.wait()


def _pass_on(
    caught: int,
    bystander: subprocess.Popen[bytes],
    child: subprocess.Popen[bytes],
) -> None:
    assert bystander.stdin and bystander.stdout
    while number := ord(os.read(caught, 1)):
        time.sleep(_SPREAD_SECONDS)
        answer = b"n"
        with contextlib.suppress(OSError, ValueError):
            bystander.stdin.write(bytes([number]))
            answer = bystander.stdout.read(1)
        if answer != b"y":
            child.send_signal(number)


def _dying_with_parent() -> Callable[[], None] | None:
    """SIGKILL cannot be passed on, but Linux can send it to a child whose parent has died."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def cause_of_death(status: int) -> str:
    """Name the signal or the Windows exception behind a status. It is empty for a plain exit."""
    if status >= _WINDOWS_ERRORS:
        return f"the exception {status:#X}".replace("0X", "0x")
    if status >= 0:
        return ""
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return f"{name} (often a sign that memory ran out)" if name == "SIGKILL" else name


def end_with(status: int) -> NoReturn:
    """End as the child did. A shell stops a loop only if Ctrl+C killed the command."""
    if sys.platform != "win32" and status < 0:
        import resource

        # A core dump of this process would replace the child's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
        status = 128 - status
    # Windows gives a status without a sign, and takes one with a sign.
    sys.exit(ctypes.c_int(status).value)
