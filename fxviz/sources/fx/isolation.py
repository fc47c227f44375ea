"""Keeps our work apart from the user's random generators and logs."""

from __future__ import annotations

import contextlib
import logging
import random
import sys
from collections.abc import Iterator

import torch

from .compat import TRACER_LOGGERS


@contextlib.contextmanager
def same_random_state() -> Iterator[None]:
    """Puts back the global generators of torch, NumPy and Python."""
    numpy = sys.modules.get("numpy")
    python_state, numpy_state = random.getstate(), numpy and numpy.random.get_state()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices=list(devices)):
            yield
    finally:
        random.setstate(python_state)
        if numpy:
            numpy.random.set_state(numpy_state)


@contextlib.contextmanager
def quiet_failures() -> Iterator[None]:
    """Fake tensors log a traceback before they raise. Our warning says it in a line."""

    def is_routine(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, TRACER_LOGGERS):
            logger.addFilter(is_routine)
            stack.callback(logger.removeFilter, is_routine)
        yield
