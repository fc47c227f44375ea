"""Keeps our work apart from the user's random generators and logs."""

from __future__ import annotations

import contextlib
import logging
import random
import sys
from collections.abc import Iterator

import torch

from .compat import TRACER_LOGGERS


def accelerator_in_use() -> str | None:
    """The type of the accelerator, if it has been started. To read its state would start it."""
    if (device := torch.accelerator.current_accelerator()) is None:
        return None
    module = torch.get_device_module(device.type)
    return device.type if getattr(module, "is_initialized", module.is_available)() else None


@contextlib.contextmanager
def same_random_state() -> Iterator[None]:
    """Puts back the global generators of torch, its accelerator, NumPy and Python."""
    numpy = sys.modules.get("numpy")
    python_state, numpy_state = random.getstate(), numpy and numpy.random.get_state()
    kind = accelerator_in_use()
    devices = range(torch.get_device_module(kind).device_count() if kind else 0)
    try:
        with torch.random.fork_rng(devices=devices, device_type=kind or "cpu"):
            yield
    finally:
        random.setstate(python_state)
        if numpy:
            numpy.random.set_state(numpy_state)
        if not kind and (started := accelerator_in_use()):  # Nothing had been drawn on it before.
            module = torch.get_device_module(started)
            module.manual_seed_all(module.initial_seed())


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
