"""Overhears calls of another library's functions and methods, which go on behaving as before.

A method belongs to the whole process, and recorders in several threads open and close in any order.
Each method is therefore replaced once, for as long as anyone listens to it. Nothing is imported for
this: a module that the user imports later is caught as it loads.

`through` is given the original callable, and then the call's arguments.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import linecache
import re
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from .listener import Listener

Undo = Callable[[], None]
# The file that a redirected function's frame names.
FORWARDER = "<fxviz>"


def redirect_attribute(owner: Any, name: str, through: Callable[..., Any]) -> Undo:
    """Replaces a method of a class, or an attribute of an object."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        return through(original, *args, **kwargs)

    own = vars(owner).get(name)
    is_bound = isinstance(inspect.getattr_static(owner, name, None), staticmethod | classmethod)
    setattr(owner, name, staticmethod(redirected) if is_bound else redirected)
    if own is None:
        return functools.partial(delattr, owner, name)
    return functools.partial(setattr, owner, name, own)


def redirect_function(function: FunctionType, through: Callable[..., Any]) -> Undo:
    """Replaces a function's code, and leaves the function where it is.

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
    function.__kwdefaults__ = {**(defaults or {}), "_fxviz": functools.partial(through, original)}
    function.__code__ = _forwarding_code(len(code.co_freevars)).replace(co_name=code.co_name)

    def undo() -> None:
        function.__code__ = code
        function.__kwdefaults__, function.__dict__ = defaults, attributes

    return undo


@functools.cache
def _forwarding_code(cells: int) -> CodeType:
    """A function takes only code that has as many free variables as its closure has cells."""
    names = "".join(f"cell{index}, " for index in range(cells))
    body = f"_fxviz(*args, **kwargs) if _fxviz else ({names})"
    code = compile(f"lambda {names}: lambda *args, _fxviz, **kwargs: {body}", FORWARDER, "eval")
    for _ in range(2):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code


class Method(NamedTuple):
    module: str
    # The name of a class in that module, or of an object. Empty for the module's own function.
    owner: str
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    def find(self) -> Any:
        """What it names, or None if that is not there or has not been imported."""
        found: Any = sys.modules.get(self.module)
        for name in filter(None, self[1:]):
            found = getattr(found, name, None)
        return found


class _Subscriber(NamedTuple):
    thread: int
    listener: Listener
    around: Callable[..., object]
    # Whether it also hears threads that have no recorder of their own.
    hears_workers: bool


_LOCK = threading.RLock()
_EARS: dict[Method, list[_Subscriber]] = {}
_UNDO: dict[Method, Callable[[], None]] = {}


def overhear(
    method: Method, listener: Listener, hear: Callable[..., None]
) -> contextlib.AbstractContextManager[None]:
    """After each call, `hear` is given the result and then the call's own arguments."""

    def around(call: Callable[[], Any], /, *args: Any, **kwargs: Any) -> None:
        hear(call(), *args, **kwargs)

    return _listening(
        method, _Subscriber(threading.get_ident(), listener, around, hears_workers=True)
    )


def surround(
    method: Method, listener: Listener, around: Callable[..., object]
) -> contextlib.AbstractContextManager[None]:
    """Runs `around(call, *args, **kwargs)` for each call that this thread makes.

    `call()` makes the real call, and gives its result or raises its error. The caller gets that
    result or error whatever `around` does, and the call is made once even if `around` leaves it
    out. An error of `around`'s own, or a name that upstream lacks, is a warning of the listener's.
    """
    return _listening(
        method, _Subscriber(threading.get_ident(), listener, around, hears_workers=False)
    )


def defined_at(function: Any) -> str:
    """Where a function, a class or an object's class is defined, as "file:line", or ""."""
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


@contextlib.contextmanager
def _listening(method: Method, ear: _Subscriber) -> Iterator[None]:
    with _LOCK:
        if not _EARS:
            sys.meta_path.insert(0, _FINDER)
        _EARS.setdefault(method, []).append(ear)
        _replace_in(method.module)
    try:
        yield
    finally:
        with _LOCK:
            if _has_moved(method.module):
                _warn_of(method, ear.listener)
            _EARS[method].remove(ear)
            if not _EARS[method]:
                del _EARS[method]
                if method in _UNDO:
                    _UNDO.pop(method)()
            if not _EARS and _FINDER in sys.meta_path:
                sys.meta_path.remove(_FINDER)


def _has_moved(module: str) -> bool:
    """Whether a package that is in use has no such module. Nothing is imported to find out."""
    while module not in sys.modules and "." in module:
        package = module.rpartition(".")[0]
        if hasattr(sys.modules.get(package), "__path__"):
            return importlib.util.find_spec(module) is None
        module = package
    return False


def _warn_of(method: Method, listener: Listener) -> None:
    text = f"Some {listener.gives} may be missing, since the installed version has no {method}."
    if text not in listener.warnings:
        listener.warnings.append(text)


def _replace_in(module: str) -> None:
    with _LOCK:
        for method, ears in _EARS.items():
            if method.module != module or not sys.modules.get(module) or method in _UNDO:
                continue
            owner = (
                getattr(sys.modules[module], method.owner, None)
                if method.owner
                else sys.modules[module]
            )
            if owner is None or method.name not in dir(owner):
                for ear in ears:
                    _warn_of(method, ear.listener)
                continue
            with ears[-1].listener.reporting():
                through = functools.partial(_dispatch, method)
                if not method.owner and inspect.isfunction(function := getattr(owner, method.name)):
                    _UNDO[method] = redirect_function(function, through)
                else:
                    _UNDO[method] = redirect_attribute(owner, method.name, through)


def _dispatch(method: Method, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    ears = list(_EARS.get(method, ()))
    own = [ear for ear in ears if ear.thread == threading.get_ident()]
    call = functools.partial(original, *args, **kwargs)
    # A thread with no recorder of its own may be working for any of the others.
    for ear in own or [ear for ear in ears if ear.hears_workers]:
        call = functools.partial(_through, ear, call, args, kwargs)
    return call()


def _through(ear: _Subscriber, proceed: Callable[[], Any], args: Any, kwargs: Any) -> Any:
    results: list[Any] = []
    errors: list[BaseException] = []

    def call() -> Any:
        try:
            results.append(proceed())
        except BaseException as error:
            errors.append(error)
            raise
        return results[0]

    with ear.listener.reporting():
        try:
            ear.around(call, *args, **kwargs)
        except BaseException as error:
            if not errors or error is not errors[0]:
                raise
    if errors:
        raise errors.pop()
    return results[0] if results else proceed()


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
