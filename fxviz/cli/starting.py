"""Puts off the start of recording until a script imports torch.

A recorder imports torch, which reads `TORCH_LOGS`, `OMP_NUM_THREADS` and the like as it loads.
Scripts set those in their first lines, so torch must not be there before them.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


@contextlib.contextmanager
def once_torch_is_imported(start: Callable[[], None]) -> Iterator[None]:
    finder = _Finder(start)
    sys.meta_path.insert(0, finder)
    try:
        if "torch" in sys.modules:
            finder.start()
        yield
    finally:
        finder.waiting = False
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(finder)


class _Finder:
    def __init__(self, start: Callable[[], None]) -> None:
        self._start, self._finding, self.waiting = start, False, True

    def start(self) -> None:
        if self.waiting:
            self.waiting = False
            self._start()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # One of these would import torch halfway through its own loading, when it cannot be hooked.
        if name.startswith("executorch."):
            self.start()
        if name != "torch" or self._finding or not self.waiting:
            return None
        self._finding = True
        try:
            spec = find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:
            loader: Any = spec.loader

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                self.start()

            loader.exec_module = exec_module
        return spec
