"""Makes many small records without waking the garbage collector."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the garbage collector. One sweep of a heap that holds torch costs more than a load."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def make_old() -> None:
    """Move new objects straight to the collector's oldest generation, which it seldom sweeps."""
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()


@contextmanager
def old_objects_frozen() -> Iterator[None]:
    """Let the collector sweep only new objects, while the user's code runs and makes garbage."""
    ours, thresholds = not gc.get_freeze_count(), gc.get_threshold()
    if ours:
        gc.freeze()
    # Most new objects are our own records, which would set off a sweep every few ops.
    gc.set_threshold(thresholds[0] * 16)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        if ours:
            gc.unfreeze()
