"""Intercepts calls in other libraries, which go on behaving as before.

    with after_call(patched.PARTITION, listener, lambda result, partitioner, program: ...):
        to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])

A method belongs to the whole process, and recorders in several threads open and close in any
order. Each target is therefore patched once, for as long as it has a subscriber. Nothing is
imported for this: a module that the user imports later is patched as it loads.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import linecache
import logging
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from .listener import Listener
from .patched import PATCHED, PREPROCESS, Target

Undo = Callable[[], None]
# The file name in the frame of a function whose code has been swapped.
FORWARDER = "<fxviz>"


class _Subscriber(NamedTuple):
    thread: int
    listener: Listener
    around: Callable[..., object]
    # Whether it also gets the calls of threads that have no recorder of their own.
    includes_workers: bool


_LOCK = threading.RLock()
_SUBSCRIBERS: dict[Target, list[_Subscriber]] = {}
_UNDO: dict[Target, Undo] = {}
# The subscribers and log handlers that get nothing for now, by id.
_MUTED: set[int] = set()
_HANDLERS: list[_LogHandler] = []


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Hide a block from the recorders that this thread has open. New ones still see it."""
    with _LOCK:
        listeners: list[_Subscriber | _LogHandler] = [*_HANDLERS]
        listeners += (each for subscribers in _SUBSCRIBERS.values() for each in subscribers)
        own = {id(each) for each in listeners if each.thread == threading.get_ident()} - _MUTED
        _MUTED.update(own)
    try:
        yield
    finally:
        _MUTED.difference_update(own)


def around_call(
    target: Target, listener: Listener, around: Callable[..., object]
) -> AbstractContextManager[None]:
    """Run `around(call, *args, **kwargs)` for each call that this thread makes.

    `call()` makes the real call, and gives its result or raises its error. The caller gets that
    result or error whatever `around` does, and the call is made once even if `around` leaves it
    out. An error in `around` itself, or a missing target, becomes a warning of the listener's.
    """
    return _subscribed(target, _Subscriber(threading.get_ident(), listener, around, False))


def after_call(
    target: Target, listener: Listener, callback: Callable[..., None]
) -> AbstractContextManager[None]:
    """Run `callback(result, *args, **kwargs)` after each call, in worker threads too."""

    def around(call: Callable[[], Any], /, *args: Any, **kwargs: Any) -> None:
        callback(call(), *args, **kwargs)

    return _subscribed(target, _Subscriber(threading.get_ident(), listener, around, True))


@contextlib.contextmanager
def _subscribed(target: Target, subscriber: _Subscriber) -> Iterator[None]:
    assert target in PATCHED or target.name == PREPROCESS.name, f"patched.py lacks {target}."
    with _LOCK:
        if not _SUBSCRIBERS:
            _IMPORTS.install()
        _SUBSCRIBERS.setdefault(target, []).append(subscriber)
        _patch_module(target.module)
    try:
        yield
    finally:
        with _LOCK:
            if _has_moved(target.module):
                _warn_missing(target, subscriber.listener)
            _SUBSCRIBERS[target].remove(subscriber)
            if not _SUBSCRIBERS[target]:
                del _SUBSCRIBERS[target]
                if target in _UNDO:
                    _UNDO.pop(target)()
            if not _SUBSCRIBERS:
                _IMPORTS.remove()


def _has_moved(module: str) -> bool:
    """Return whether an imported package lacks this module, without importing anything."""
    while module not in sys.modules and "." in module:
        package = module.rpartition(".")[0]
        if hasattr(sys.modules.get(package), "__path__"):
            return importlib.util.find_spec(module) is None
        module = package
    return False


def _warn_missing(target: Target, listener: Listener) -> None:
    text = f"Some {listener.provides} may be missing, since the installed version has no {target}."
    if text not in listener.warnings:
        listener.warnings.append(text)


def _patch_module(module: str) -> None:
    with _LOCK:
        for target, subscribers in _SUBSCRIBERS.items():
            if target.module != module or not sys.modules.get(module) or target in _UNDO:
                continue
            if (original := target.find()) is None:
                for each in subscribers:
                    _warn_missing(target, each.listener)
                continue
            with subscribers[-1].listener.reporting():
                dispatch = functools.partial(_dispatch, target)
                if PATCHED.get(target) and inspect.isfunction(original):
                    _UNDO[target] = _swap_code(original, dispatch)
                else:
                    owner = target._replace(name="").find()
                    _UNDO[target] = _replace_attribute(owner, target.name, dispatch)


def _replace_attribute(owner: Any, name: str, dispatch: Callable[..., Any]) -> Undo:
    original = getattr(owner, name)

    @functools.wraps(original)
    def patch(*args: Any, **kwargs: Any) -> Any:
        return dispatch(original, *args, **kwargs)

    own = vars(owner).get(name)
    is_bound = isinstance(inspect.getattr_static(owner, name, None), staticmethod | classmethod)
    setattr(owner, name, staticmethod(patch) if is_bound else patch)
    if own is None:
        return functools.partial(delattr, owner, name)
    return functools.partial(setattr, owner, name, own)


def _swap_code(function: FunctionType, dispatch: Callable[..., Any]) -> Undo:
    """Replace a function's code, and leave the function object where it is.

    After `from executorch.exir import to_edge`, a script has its own name for the function. A new
    attribute of the module would miss a name taken earlier, and stay behind in one taken later.
    """
    code, defaults, attributes = function.__code__, function.__kwdefaults__, vars(function)
    original = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__, original.__dict__ = defaults, attributes
    # Another thread may call at any moment, so each state on the way must work.
    function.__dict__ = {**attributes, "__wrapped__": original}
    function.__kwdefaults__ = {**(defaults or {}), "_fxviz": functools.partial(dispatch, original)}
    function.__code__ = _forwarding_code(len(code.co_freevars)).replace(co_name=code.co_name)

    def undo() -> None:
        function.__code__ = code
        function.__kwdefaults__, function.__dict__ = defaults, attributes

    return undo


@functools.cache
def _forwarding_code(cells: int) -> CodeType:
    """Compile code with one free variable for each cell of a closure, as Python requires."""
    names = "".join(f"cell{index}, " for index in range(cells))
    body = f"_fxviz(*args, **kwargs) if _fxviz else ({names})"
    code = compile(f"lambda {names}: lambda *args, _fxviz, **kwargs: {body}", FORWARDER, "eval")
    for _ in range(2):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code


def _dispatch(target: Target, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    subscribers = [each for each in list(_SUBSCRIBERS.get(target, ())) if id(each) not in _MUTED]
    own = [each for each in subscribers if each.thread == threading.get_ident()]
    call = functools.partial(original, *args, **kwargs)
    # A thread with no recorder of its own may be working for any of the others.
    for each in own or [each for each in subscribers if each.includes_workers]:
        call = functools.partial(_call_through, each, call, args, kwargs)
    return call()


def _call_through(
    subscriber: _Subscriber, proceed: Callable[[], Any], args: Any, kwargs: Any
) -> Any:
    results: list[Any] = []
    errors: list[BaseException] = []

    def call() -> Any:
        try:
            results.append(proceed())
        except BaseException as error:
            errors.append(error)
            raise
        return results[0]

    with subscriber.listener.reporting():
        try:
            subscriber.around(call, *args, **kwargs)
        except BaseException as error:
            if not errors or error is not errors[0]:
                raise
    if errors:
        raise errors.pop()
    return results[0] if results else proceed()


class ImportHook:
    """Calls `loaded(name)` once a module has been imported, if `wants(name)` was true before."""

    def __init__(self, wants: Callable[[str], bool], loaded: Callable[[str], None]) -> None:
        self._wants, self._loaded = wants, loaded
        self._finding: set[str] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._finding or not self._wants(name):
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self._loaded)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, loaded: Callable[[str], None]) -> None:
        self._loader, self._loaded = loader, loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._loaded(module.__name__)


_IMPORTS = ImportHook(
    lambda name: any(target.module == name for target in list(_SUBSCRIBERS)), _patch_module
)


class _LogHandler(logging.Handler):
    def __init__(self, logger: logging.Logger, callback: Callable[[logging.LogRecord], None]):
        super().__init__()
        self._logger, self._callback, self.thread = logger, callback, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if id(self) in _MUTED:
            return
        threads = [each.thread for each in self._logger.handlers if isinstance(each, _LogHandler)]
        # A thread with no recorder of its own may be working for any of the others.
        if (thread := threading.get_ident()) == self.thread or thread not in threads:
            self._callback(record)


@contextlib.contextmanager
def on_log(name: str, callback: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Give `callback` each record of a logger, and leave the logger's level as it is."""
    logger = logging.getLogger(name)
    logger.addHandler(handler := _LogHandler(logger, callback))
    _HANDLERS.append(handler)
    try:
        yield
    finally:
        _HANDLERS.remove(handler)
        logger.removeHandler(handler)


def defined_at(function: Any) -> str:
    """Return where a function, a class or an object's class is defined, as "file:line", or ""."""
    function = inspect.unwrap(getattr(function, "func", function))
    if code := getattr(function, "__code__", None):
        return f"{code.co_filename}:{code.co_firstlineno}"
    # A class does not know its line, and parsing its file to find it is slow.
    for kind in (function if isinstance(function, type) else type(function)).__mro__:
        own = [inspect.unwrap(each) for each in vars(kind).values() if inspect.isfunction(each)]
        if codes := [each.__code__ for each in own if each.__module__ == kind.__module__]:
            first = min(codes, key=lambda code: code.co_firstlineno)
            return (
                f"{first.co_filename}:{_class_line(kind, first.co_filename, first.co_firstlineno)}"
            )
    return ""


def _class_line(kind: type, file: str, first_method: int) -> int:
    heading = re.compile(rf"\s*class {re.escape(kind.__name__)}\b")
    above = range(first_method, 0, -1)
    return next((n for n in above if heading.match(linecache.getline(file, n))), first_method)
