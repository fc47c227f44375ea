"""For each kind of object, a shallow copy and the function that puts it back if it has changed."""

from __future__ import annotations

import functools
import random
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable
from operator import is_
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from .compat import handle_of
from .isolation import storage_of
from .nesting import slots_of

Undo = Callable[[], object]

CONTAINERS = (OrderedDict, dict, list, set, deque)
# A NumPy array has no hook for writes, so it is copied up front. A larger one is taken for data.
_LARGEST_ARRAY = 2**26
_UNSET: Any = object()


class Cell:
    """A variable of a closure."""

    def __init__(self, cell: types.CellType) -> None:
        self.cell = cell

    def get(self) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            return _UNSET

    def set(self, value: Any) -> None:
        self.cell.cell_contents = value


class Global:
    """A variable of a module."""

    def __init__(self, scope: dict[str, Any], name: str) -> None:
        self.get = functools.partial(scope.get, name, _UNSET)
        self.set = functools.partial(scope.__setitem__, name)


def saved_variable(place: Cell | Global) -> Undo:
    value = place.get()

    def undo() -> None:
        now = place.get()
        if now is not value and value is not _UNSET and _holds_tensors((value, now)):
            place.set(value)

    return undo


def _holds_tensors(value: Any, depth: int = 3) -> bool:
    if not depth or not isinstance(value, dict | list | tuple | set | deque):
        return isinstance(value, torch.Tensor | torch.fx.Proxy)
    items = dict.values(value) if isinstance(value, dict) else value
    return any(_holds_tensors(item, depth - 1) for item in items)


def saved_if_tensors(container: Any) -> Undo:
    undo, held = saved_items(container), _holds_tensors(container)
    return lambda: (held or _holds_tensors(container)) and undo()


def saved_items(container: Any) -> Undo:
    """Through the built-in class's methods, since a subclass may forbid changes."""
    base: Any = type(container)
    if base not in CONTAINERS:
        base = next(each for each in CONTAINERS if isinstance(container, each))
    keys = list(base.__iter__(container))
    values = list(base.values(container)) if isinstance(container, dict) else None

    def undo() -> None:
        same = base.__len__(container) == len(keys) and all(
            map(is_, base.__iter__(container), keys)
        )
        if same and (values is None or all(map(is_, base.values(container), values))):
            return
        base.clear(container)
        if values is None:
            (base.update if base is set else base.extend)(container, keys)
        else:
            for key, value in zip(keys, values, strict=True):
                base.__setitem__(container, key, value)

    return undo


def saved_attributes(record: Any) -> Undo:
    kind, table = type(record), getattr(record, "__dict__", None)
    undo_table = saved_items(table) if isinstance(table, dict) else None
    slots = [(name, getattr(record, name, _UNSET)) for name in slots_of(kind)]

    def undo() -> None:
        if undo_table:
            undo_table()
        for name, value in slots:
            if getattr(record, name, _UNSET) is not value:
                if value is _UNSET:
                    object.__delattr__(record, name)
                else:
                    object.__setattr__(record, name, value)
        if type(record) is not kind:  # A lazy module becomes an ordinary one.
            record.__class__ = kind

    return undo


def saved_tensor(tensor: torch.Tensor) -> Undo:
    """All but its numbers: the memory that it points to, its shape, class and gradient."""
    kind, data = type(tensor), tensor.data
    grad, requires_grad = tensor.grad if tensor.is_leaf else None, tensor.requires_grad
    was_lazy = is_lazy(tensor)

    def undo() -> None:
        if was_lazy or _geometry(tensor) != _geometry(data):
            tensor.data, tensor.__class__ = data, kind
        if tensor.is_leaf and (tensor.grad is not grad or tensor.requires_grad != requires_grad):
            tensor.requires_grad, tensor.grad = requires_grad, grad

    return undo


def _geometry(tensor: torch.Tensor) -> tuple[Any, ...] | None:
    storage = None if tensor.is_nested else storage_of(tensor)
    if storage is None:
        return None
    return handle_of(storage), tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def saved_numbers(value: Any) -> Undo | None:
    """For arrays and random generators, whose state is not in attributes."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return functools.partial(value.setstate, value.getstate())
    if (numpy := sys.modules.get("numpy")) is None:
        return None
    if (
        isinstance(value, numpy.ndarray)
        and value.flags.writeable
        and value.nbytes <= _LARGEST_ARRAY
    ):
        return functools.partial(numpy.copyto, value, value.copy())
    if isinstance(value, numpy.random.RandomState):
        return functools.partial(value.set_state, value.get_state())
    if isinstance(value, numpy.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    return None
