"""What the modules of spiking libraries do, with one file for each library.

A library is recognised by the names of a module's classes, so none is ever imported here. Each
file gives a `Library`, which reads a module's settings into a `Neuron` and says how to step it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .library import Layout, Library, Neuron, stock_class
from .norse import Norse
from .sinabs import Sinabs
from .snntorch import SnnTorch

__all__ = ["Layout", "Library", "Neuron", "default_step", "library_of", "stock_class"]

_LIBRARIES = (SnnTorch(), Sinabs(), Norse())


def library_of(module: Any) -> Library | None:
    """The library that a module's class, or one of its bases, comes from."""
    return next((library for library in _LIBRARIES if library.classes(module)), None)


def default_step(modules: Iterable[Any]) -> float | None:
    """The time step, in seconds, that the libraries of all these modules agree on."""
    steps = {library.step(module) for module in modules if (library := library_of(module))}
    steps.discard(None)
    return steps.pop() if len(steps) == 1 else None
