"""Tracks the running module and source line, as FX's `nn_module_stack` and `stack_trace`."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import re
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
from ...model.frames import OWN_FOLDER
from .compat import next_sequence_number, running_backward

ModuleStack = dict[str, tuple[str, str]]

_TORCH = os.path.dirname(torch.__file__) + os.sep
_LAYERS = os.path.join(_TORCH, "nn", "modules", "")
_PASSES_ALL = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def is_users_code(code: CodeType) -> bool:
    """Whether running code is outside this process's own torch and fxviz."""
    return not code.co_filename.startswith((OWN_FOLDER, _TORCH, "<frozen", "<eval_with_key>"))


def _is_worth_showing(code: CodeType) -> bool:
    """Whether a frame is worth showing. A decorator's `*args, **kwargs` wrapper is not."""
    if code.co_name != "forward":
        return is_users_code(code) and code.co_flags & _PASSES_ALL != _PASSES_ALL
    return is_users_code(code) or code.co_filename.startswith(_LAYERS)


def stack_text(lines: Iterable[tuple[CodeType, int]]) -> str:
    """Format frames as `traceback` does, outermost first."""
    return "".join(
        f'  File "{code.co_filename}", line {line}, in {code.co_name}\n'
        f"    {linecache.getline(code.co_filename, line).strip()}\n"
        for code, line in lines
        if _is_worth_showing(code)
    )


class LineTracker:
    """Formats the stack between the call of the model and the op that is running."""

    def __init__(self) -> None:
        # Each running module's frame, with the stack's text down to it, so that few frames are
        # walked.
        self.calls: list[tuple[FrameType | None, str]] = [(None, "")]
        # Each cached text keeps its code objects alive, so that the ids in its key are not reused.
        self._texts: dict[tuple[Any, ...], tuple[str, Any]] = {}

    def now(self, depth: int = 2) -> str:
        """`depth` is how many of the innermost frames, with this one, are not the user's."""
        top, outer = self.calls[-1]
        frames: list[FrameType] = []
        frame: FrameType | None = sys._getframe(depth)
        places: list[Any] = [outer]
        while frame is not None and frame is not top:
            frames.append(frame)
            places += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        found = self._texts.get(key := tuple(places))
        if found is None:
            lines = [(each.f_code, each.f_lineno) for each in reversed(frames)]
            found = self._texts[key] = (outer + stack_text(lines), lines)
        return found[0]


class ModuleTracker:
    """Tracks the stack of modules that are running in this thread."""

    def __init__(self, state: State, lines: LineTracker) -> None:
        self.state, self.lines = state, lines
        self.stack: ModuleStack = {}
        # The last exception that left a module, and the stack where it was raised.
        self.unwound: tuple[BaseException | None, ModuleStack] = (None, {})
        self._outer: list[ModuleStack] = []
        # By id(), the paths of each module that may be on the stack. If it is empty, all may be.
        self._paths: dict[int, list[str]] = {}
        # Under autograd, the stack at which each backward function was made, by its number.
        self.differentiated: dict[int, ModuleStack] | None = None
        self._calls: dict[str, int] = {}
        self._unknown_modules: Counter[str] = Counter()
        self._thread = threading.get_ident()
        self._handling = sys.exc_info()[1]

    def show_only(self, registered: Iterable[tuple[str, torch.nn.Module]]) -> None:
        """Follow only a model's registered modules, as export does."""
        for path, module in registered:
            self._paths.setdefault(id(module), []).append(path)

    def now(self) -> ModuleStack:
        """Return the stack of the running op. A backward op has that of its forward op."""
        if self.differentiated is None:
            return self.stack
        if (number := running_backward()) is not None and not self.stack:
            return self.differentiated.get(number, self.stack)
        # Autograd makes an op's backward function just before it calls the op.
        self.differentiated.setdefault(next_sequence_number() - 1, self.stack)
        return self.stack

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
        # The two frames above this one are those of `Module._call_impl`.
        self.lines.calls.append((sys._getframe(1), self.lines.now(4)))
        path = self.state.names.get(id(module))
        if path is None:
            path = self._name_new_module(module)
        if args and isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():
            with outside_modes():  # Initialising lazy weights is not part of the graph.
                for tensor in (*module.parameters(), *module.buffers()):
                    if not is_lazy(tensor):
                        self.state.backups.save(tensor)
                module.initialize_parameters(*args)  # type: ignore[misc]
        if self._paths:
            if not (paths := self._paths.get(id(module))):
                return
            path = self._path_taken(paths) if len(paths) > 1 else path
        call = self._calls.get(path, 0)
        self._calls[path] = call + 1
        key = f"{path}@{call}" if call else path
        self.stack = {**self.stack, key: (path, class_name(type(module)))}

    def _path_taken(self, paths: list[str]) -> str:
        """Choose the path by which a shared module was called.

        It is inside the caller, and the calling line names it. The entries of a list take turns.
        """
        caller = next(reversed(self.stack.values()), ("",))[0]
        inside = f"{caller}." if caller else ""
        words = re.findall(r"\w+", self.lines.calls[-1][1].rstrip().rpartition("\n")[2])

        def rank(path: str) -> tuple[bool, bool, int]:
            name = path.removeprefix(inside).partition(".")[0]
            return not path.startswith(inside), name not in words, self._calls.get(path, 0)

        return min(paths, key=rank)

    def _name_new_module(self, module: torch.nn.Module) -> str:
        """Name a module that was not found before the run after its class, and return that path."""
        outer = next(reversed(self.stack.values()), ("",))[0]
        name = f"{outer}.{type(module).__name__}".lstrip(".")
        count = self._unknown_modules[name]
        self._unknown_modules[name] += 1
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
