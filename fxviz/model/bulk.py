"""Makes many small records without waking the garbage collector."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def in_bulk() -> Iterator[None]:
    """None of them is garbage, and one sweep of a heap that holds torch costs more than a load."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def make_old() -> None:
    """Moves what was just made to the oldest generation, without the sweeps on the way there."""
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()


@contextmanager
def old_objects_frozen() -> Iterator[None]:
    """For the user's code, which may make garbage: the collector sweeps only what is new."""
    ours = not gc.get_freeze_count()
    if ours:
        gc.freeze()
    try:
        yield
    finally:
        if ours:
            gc.unfreeze()
