"""A line on stderr that shows that a long job is still at work."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_is_in_job = ContextVar("is_in_job", default=False)


@contextlib.contextmanager
def progress(describe: Callable[[float], str], after: float) -> Iterator[None]:
    """Show what `describe` makes of the elapsed seconds, once there are more than `after`.

    A job that is part of another leaves the line to that one.
    """
    if _is_in_job.get():
        yield
        return
    done, start, stream = threading.Event(), time.monotonic(), sys.stderr

    def count() -> None:
        if done.wait(after):
            return
        while True:
            line = f"fxviz: {describe(time.monotonic() - start)}"
            print(f"\r{line}", end="", file=stream, flush=True)
            if done.wait(1 if stream.isatty() or "ipykernel" in sys.modules else 60):
                print(file=stream, flush=True)
                return

    thread = threading.Thread(target=count, daemon=True)
    thread.start()
    token = _is_in_job.set(True)
    try:
        yield
    finally:
        _is_in_job.reset(token)
        done.set()
        thread.join()
