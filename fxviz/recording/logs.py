"""Listens to loggers without changing what the user sees of them.

Loggers belong to the whole process, and recorders in several threads open and close in any order.
Each logger is therefore changed once, for as long as anyone listens to it.
"""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

Hear = Callable[[logging.LogRecord], None]

_LOCK = threading.Lock()
_TAPS: dict[str, tuple[contextlib.ExitStack, list[tuple[int, Hear]]]] = {}


@contextlib.contextmanager
def tap(name: str, hear: Hear, as_it_is: bool = False) -> Iterator[None]:
    """Hears all that a logger and its children log.

    `as_it_is` leaves the logger's level alone, for one whose owner sets it.
    """
    entry = (threading.get_ident(), hear)
    with _LOCK:
        if name not in _TAPS:
            stack, listeners = _TAPS[name] = contextlib.ExitStack(), []
            tell = _teller(listeners)
            stack.enter_context(_opened(name, tell, as_it_is))
        _TAPS[name][1].append(entry)
    try:
        yield
    finally:
        with _LOCK:
            stack, listeners = _TAPS[name]
            listeners.remove(entry)
            if not listeners:
                del _TAPS[name]
                stack.close()


def _teller(listeners: list[tuple[int, Hear]]) -> Hear:
    def tell(record: logging.LogRecord) -> None:
        # A thread with no recorder of its own may be working for any of the others.
        own = [hear for thread, hear in listeners if thread == threading.get_ident()]
        for hear in own or [hear for _, hear in listeners]:
            hear(record)

    return tell


@contextlib.contextmanager
def _opened(name: str, tell: Hear, as_it_is: bool) -> Iterator[None]:
    """The logger's parents get only what they did before."""
    logger = logging.getLogger(name)
    level, propagate, threshold = logger.level, logger.propagate, logger.getEffectiveLevel()

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell(record)
            asked_for = record.name != name and logging.getLogger(record.name).level
            wanted = not as_it_is and (asked_for or record.levelno >= threshold)
            if propagate and logger.parent and wanted:
                logger.parent.callHandlers(record)

    logger.addHandler(handler := Handler())
    if not as_it_is:
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        if not as_it_is:
            logger.setLevel(level)
            logger.propagate = propagate
