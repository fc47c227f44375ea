"""Keeps the user's model, random generators and running trace as they were before we looked."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

# Compilers call passes under a fake or a tracing mode, which would refuse or record our own ops.
outside_modes = _disable_current_modes


@contextlib.contextmanager
def same_random_state() -> Iterator[None]:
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
def untouched(model: torch.nn.Module) -> Iterator[None]:
    """Tracing runs Python for real, so `self.calls += 1` or `self.cache.append(x)` would stay."""
    saved: list[tuple[Any, Any]] = []
    for module in model.modules():
        attributes = vars(module)
        saved.append((attributes, dict(attributes)))
        saved += [(v, v.copy()) for v in attributes.values() if isinstance(v, dict | list | set)]
    try:
        for module in model.modules():
            # Tracers stand in for parameters and buffers, but write to other tensors for real.
            for name, value in vars(module).items():
                if type(value) is torch.Tensor:
                    vars(module)[name] = value.detach().clone()
        with same_random_state():
            yield
    finally:
        for container, contents in saved:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
