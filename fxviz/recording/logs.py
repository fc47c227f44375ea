"""Listens to a logger without changing what the user sees of it."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def tap(name: str, listener: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Hears all that a logger and its children log. Their parents get only what they did before."""
    logger = logging.getLogger(name)
    level, propagate, threshold = logger.level, logger.propagate, logger.getEffectiveLevel()

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            with contextlib.suppress(Exception):
                listener(record)
            asked_for = record.name != name and logging.getLogger(record.name).level
            if propagate and logger.parent and (asked_for or record.levelno >= threshold):
                logger.parent.callHandlers(record)

    logger.addHandler(handler := Handler())
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
