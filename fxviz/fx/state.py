"""Puts a model back as it was, after its Python has been run to get a graph.

`forward` may count its calls, fill a cache, replace a buffer or make a lazy module's weights.
`State` walks all that can be reached from the model and its inputs, and keeps a shallow copy of
each container and object. It copies no tensor: `Backups` does that for those that are written.
The walk also gives each tensor and module the path by which it was reached.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from . import undo
from .compat import BUFFERS, MODULES, PARAMETERS, table
from .isolation import Backups, SavingWrites, same_random_state
from .nesting import attributes_of, is_record, is_shared_with_threads

_ATOMS = frozenset({type(None), bool, int, float, str, bytes, torch.dtype, torch.device, type})


class State:
    """What could be reached from some objects when they were given to `keep`."""

    def __init__(self) -> None:
        self.backups = Backups()
        # By id(), the dotted path of each tensor and module. All are held, so no id is reused.
        self.names: dict[int, str] = {}
        self.buffers: set[int] = set()
        # The tensors that are not just a module's parameter or buffer.
        self.loose: list[torch.Tensor] = []
        # The modules that no other module holds, in the order in which they were reached.
        self.models: list[torch.nn.Module] = []
        self._seen: dict[int, Any] = {}
        self._empty: list[Any] = []
        self._undo: list[undo.Undo] = []
        self._pending: deque[tuple[Any, str]] = deque()

    def keep(self, value: Any, name: str = "") -> None:
        """Remember `value` and all that it holds. `name` starts their paths."""
        self._pending.append((value, name))
        while self._pending:
            self._visit(*self._pending.popleft())

    def restore(self) -> None:
        for container in self._empty:
            if container:
                container.clear()
        for put_back in reversed(self._undo):
            put_back()
        self.backups.restore()

    def _visit(self, value: Any, name: str) -> None:
        if isinstance(value, torch.Tensor):
            if not isinstance(value, torch.nn.Parameter):
                self.loose.append(value)
            self._tensor(value, name)
            return
        if id(value) in self._seen:
            return
        if isinstance(value, torch.nn.Module):
            self._model(value, name)
            return
        self._seen[id(value)] = value
        if isinstance(value, undo.CONTAINERS):
            self._undo.append(undo.saved_items(value))
        if isinstance(value, dict):
            self._follow(dict.items(value), name)
        elif isinstance(value, list | tuple | set | frozenset | deque):
            self._follow(enumerate(value), name)
        elif isinstance(value, types.MethodType):
            self._pending += [(value.__self__, name), (value.__func__, name)]
        elif isinstance(value, functools.partial):
            self._pending += [(part, name) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, types.FunctionType):
            self._variables(value)
        elif isinstance(value, torch.Generator):
            self.backups.save(value)
        elif put_back := undo.saved_numbers(value):
            self._undo.append(put_back)
        if is_record(type(value)) and not is_shared_with_threads(found := attributes_of(value)):
            self._undo.append(undo.saved_attributes(value))
            self._follow(found.items(), name)

    def _follow(self, items: Iterable[tuple[Any, Any]], name: str) -> None:
        for key, item in items:
            kind = type(item)
            if kind in _ATOMS:
                continue
            if (
                kind in undo.CONTAINERS and not item
            ):  # Each module has a dozen empty tables of hooks.
                self._empty.append(item)
            else:
                self._pending.append((item, _joined(name, key if type(key) in _ATOMS else "item")))

    def _model(self, model: torch.nn.Module, name: str) -> None:
        """Registered names come first, so a weight is called what `named_parameters` calls it."""
        self.models.append(model)
        for path, module in model.named_modules(prefix=name):
            if id(module) in self._seen:
                continue
            self._seen[id(module)], self.names[id(module)] = module, path
            attributes = dict(vars(module))
            self._undo.append(undo.saved_attributes(module))
            for kind in (PARAMETERS, BUFFERS, MODULES):
                if not isinstance(held := attributes.pop(kind, None), dict):
                    continue  # A TorchScript module's are views of its C++ object.
                if held:
                    self._undo.append(undo.saved_items(held))
                else:
                    self._empty.append(held)
            for key, tensor in (
                *table(module, PARAMETERS).items(),
                *table(module, BUFFERS).items(),
            ):
                if tensor is not None:
                    self._tensor(tensor, _joined(path, key))
            self.buffers.update(id(tensor) for _, tensor in table(module, BUFFERS).items())
            self._follow(attributes.items(), path)
            forward = getattr(type(module), "forward", None)
            if id(forward) not in self._seen:
                self._pending.append((forward, path))

    def _tensor(self, tensor: torch.Tensor, name: str) -> None:
        if id(tensor) not in self._seen:
            self._seen[id(tensor)], self.names[id(tensor)] = tensor, name
            self._undo.append(undo.saved_tensor(tensor))
            # A quantised weight is a subclass that holds plain tensors, and ops get those.
            for key, inner in vars(tensor).items():
                if isinstance(inner, torch.Tensor):
                    self._tensor(inner, f"{name}_{key}")

    def _variables(self, function: types.FunctionType) -> None:
        """A function's closure and globals hold state too, but also logs that are not ours to undo.

        A variable, or a container that it names, is put back only if it holds a tensor.
        """
        if str(function.__module__).startswith("torch."):
            return
        code, scope = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        places: list[tuple[str, undo.Cell | undo.Global]]
        places = [(name, undo.Cell(cell)) for name, cell in cells]
        places += [(name, undo.Global(scope, name)) for name in _names_in(code) if name in scope]
        for name, place in places:
            value = place.get()
            self._undo.append(undo.saved_variable(place))
            if isinstance(value, dict | list | set | deque) and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._undo.append(undo.saved_if_tensors(value))
                self._follow(
                    dict.items(value) if isinstance(value, dict) else enumerate(value), name
                )
            elif not isinstance(value, types.FunctionType) or _is_nearby(value, function):
                self._follow([(name, value)], "")


@contextlib.contextmanager
def restored(*roots: Any) -> Iterator[State]:
    """On leaving, these objects and the global random generators are as they were."""
    state = State()
    for root in roots:
        state.keep(root)
    with same_random_state():
        try:
            yield state
        finally:
            state.restore()


@contextlib.contextmanager
def traced_safely(*roots: Any) -> Iterator[None]:
    """For `fx.Tracer`, which runs for real every op that no traced value reaches."""
    with restored(*roots) as state, SavingWrites(state.backups):
        yield


def _joined(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def _names_in(code: types.CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _is_nearby(function: types.FunctionType, caller: types.FunctionType) -> bool:
    """Following every function that is called would walk whole libraries."""
    wrapped = getattr(caller, "__wrapped__", None)
    return function.__globals__ is caller.__globals__ or function is wrapped
