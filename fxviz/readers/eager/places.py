"""Which module and which of the user's lines are running, in the forms that FX's `meta` uses."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from ...fx.compat import outside_modes
from ...fx.origins import class_name
from ...fx.state import State

ModuleStack = dict[str, tuple[str, str]]

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_LAYERS = os.path.join(_TORCH, "nn", "modules", "")
_PASSES_ALL = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def is_users(code: CodeType) -> bool:
    """Whether this is neither torch's code nor ours."""
    return not code.co_filename.startswith((_OURS, _TORCH, "<frozen", "<eval_with_key>"))


def _tells_the_place(code: CodeType) -> bool:
    """A decorator's wrapper takes `*args, **kwargs`, and tells a reader nothing."""
    if code.co_name != "forward":
        return is_users(code) and code.co_flags & _PASSES_ALL != _PASSES_ALL
    return is_users(code) or code.co_filename.startswith(_LAYERS)


def stack_text(lines: Iterable[tuple[CodeType, int]]) -> str:
    """Outermost first, as `traceback` prints them."""
    return "".join(
        f'  File "{code.co_filename}", line {line}, in {code.co_name}\n'
        f"    {linecache.getline(code.co_filename, line).strip()}\n"
        for code, line in lines
        if _tells_the_place(code)
    )


class Lines:
    """The stack between the frame that calls the model and the op that is running."""

    def __init__(self) -> None:
        # The frame of each call of a module, and the text down to it, so that few are walked.
        self.calls: list[tuple[FrameType | None, str]] = [(None, "")]
        # The code objects are held beside each text, so that their ids stay theirs.
        self._texts: dict[tuple[Any, ...], tuple[str, Any]] = {}

    def now(self) -> str:
        top, outer = self.calls[-1]
        frames, frame = [], sys._getframe(1).f_back
        while frame is not None and frame is not top:
            frames.append(frame)
            frame = frame.f_back
        key = (outer, *[id(each.f_code) for each in frames], *[each.f_lasti for each in frames])
        found = self._texts.get(key)
        if found is None:
            lines = [(each.f_code, each.f_lineno) for each in reversed(frames)]
            found = self._texts[key] = (outer + stack_text(lines), lines)
        return found[0]


class Modules:
    """Follows the calls of modules in this thread."""

    def __init__(self, state: State, lines: Lines) -> None:
        self.state, self.lines = state, lines
        self.stack: ModuleStack = {}
        # The last exception that left a module, and the stack where it was raised.
        self.unwound: tuple[BaseException | None, ModuleStack] = (None, {})
        self._outer: list[ModuleStack] = []
        self._calls: Counter[str] = Counter()
        self._strangers: Counter[str] = Counter()
        self._thread = threading.get_ident()
        self._handling = sys.exc_info()[1]

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        with (
            warnings.catch_warnings(),
            modules.register_module_forward_pre_hook(self._enter),
            modules.register_module_forward_hook(self._leave, always_call=True),
        ):
            warnings.filterwarnings(
                "ignore", r"Using `torch.compile\(module\)` when there are global"
            )
            yield

    def _enter(self, module: torch.nn.Module, args: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        self._outer.append(self.stack)
        self.lines.calls.append((sys._getframe(1), self.lines.now()))
        path = self.state.names.get(id(module))
        if path is None:
            path = self._meet(module)
        if args and isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():
            with outside_modes():  # Making its weights is not part of what the model computes.
                for tensor in (*module.parameters(), *module.buffers()):
                    if not is_lazy(tensor):
                        self.state.backups.save(tensor)
                module.initialize_parameters(*args)  # type: ignore[misc]
        call = self._calls[path]
        self._calls[path] += 1
        key = f"{path}@{call}" if call else path
        self.stack = {**self.stack, key: (path, class_name(type(module)))}

    def _meet(self, module: torch.nn.Module) -> str:
        """A module that could not be reached before the call is named after its class."""
        outer = next(reversed(self.stack.values()), ("",))[0]
        name = f"{outer}.{type(module).__name__}".lstrip(".")
        count = self._strangers[name]
        self._strangers[name] += 1
        path = f"{name}_{count}" if count else name
        with outside_modes():
            self.state.keep(module, path)
        return path

    def _leave(self, module: torch.nn.Module, args: Any, result: Any) -> None:
        if threading.get_ident() != self._thread or not self._outer:
            return
        error = sys.exc_info()[1]
        if error is not self._handling and error is not self.unwound[0] and error is not None:
            self.unwound = (error, self.stack)
        self.stack = self._outer.pop()
        self.lines.calls.pop()
