"""Overhears calls of another library's methods, which go on behaving as before.

A method belongs to the whole process, and recorders in several threads open and close in any order.
Each method is therefore replaced once, for as long as anyone listens to it. Nothing is imported for
this: a module that the user imports later is caught as it loads.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

from .listener import Listener


class Method(NamedTuple):
    module: str
    # The name of a class in that module, or of an object.
    owner: str
    name: str


class _Ear(NamedTuple):
    thread: int
    listener: Listener
    hear: Callable[..., None]


_LOCK = threading.RLock()
_EARS: dict[Method, list[_Ear]] = {}
_UNDO: dict[Method, Callable[[], None]] = {}


@contextlib.contextmanager
def overhear(method: Method, listener: Listener, hear: Callable[..., None]) -> Iterator[None]:
    """After each call, `hear` is given the result and then the call's own arguments."""
    ear = _Ear(threading.get_ident(), listener, hear)
    with _LOCK:
        if not _EARS:
            sys.meta_path.insert(0, _FINDER)
        _EARS.setdefault(method, []).append(ear)
        _replace_in(method.module)
    try:
        yield
    finally:
        with _LOCK:
            _EARS[method].remove(ear)
            if not _EARS[method]:
                del _EARS[method]
                if method in _UNDO:
                    _UNDO.pop(method)()
            if not _EARS and _FINDER in sys.meta_path:
                sys.meta_path.remove(_FINDER)


def _replace_in(module: str) -> None:
    with _LOCK:
        for method, ears in _EARS.items():
            if method.module == module and module in sys.modules and method not in _UNDO:
                with ears[-1].listener.reporting():
                    _replace(method, getattr(sys.modules[module], method.owner))


def _replace(method: Method, owner: Any) -> None:
    original = getattr(owner, method.name)

    @functools.wraps(original)
    def overheard(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        ears = list(_EARS.get(method, ()))
        # A thread with no recorder of its own may be working for any of the others.
        for ear in [ear for ear in ears if ear.thread == threading.get_ident()] or ears:
            with ear.listener.reporting():
                ear.hear(result, *args, **kwargs)
        return result

    if method.name in vars(owner):
        _UNDO[method] = functools.partial(setattr, owner, method.name, original)
    else:
        _UNDO[method] = functools.partial(delattr, owner, method.name)
    setattr(owner, method.name, overheard)


class _Finder:
    """Lets the usual finders find a module, and replaces its methods once it has run."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._finding or all(method.module != name for method in list(_EARS)):
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _replace_in(module.__name__)


_FINDER = _Finder()
