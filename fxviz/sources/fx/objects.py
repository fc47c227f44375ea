"""Looks inside the user's own objects, such as a cache, which torch's pytrees treat as leaves."""

from __future__ import annotations

import enum
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch

T = TypeVar("T")

# Records that the standard library offers for holding a program's own data.
_PLAIN_RECORDS = {"SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"}
_MACHINERY = ("torch.fx", "torch._", "torch.distributed", "torch.export", "numpy", "sympy")
_CONCURRENT = {"_thread", "threading", "queue", "asyncio", "multiprocessing"}


def _by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(maxsize=4096)(function)


@_by_class
def is_record(kind: type) -> bool:
    """Whether instances of a class keep a model's data in their attributes."""
    if issubclass(kind, torch.nn.Module):
        return True
    if issubclass(kind, type | enum.Enum | types.ModuleType | torch.Tensor):
        return False
    module = str(kind.__module__)
    if module.partition(".")[0] in sys.stdlib_module_names and module != "__main__":
        return kind.__name__ in _PLAIN_RECORDS
    return not module.startswith(_MACHINERY) and bool(kind.__dictoffset__ or slots_of(kind))


@_by_class
def slots_of(kind: type) -> tuple[str, ...]:
    """The attributes that a class stores in `__slots__`."""
    slotted = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    members = (item for names in slotted for item in names.items())
    return tuple(name for name, member in members if type(member) is types.MemberDescriptorType)


def attributes_of(record: Any) -> dict[str, Any]:
    """A new dict of an object's attributes, whether they are in `__dict__` or in slots."""
    slots = {
        name: getattr(record, name) for name in slots_of(type(record)) if hasattr(record, name)
    }
    return slots | getattr(record, "__dict__", {})


def is_shared_with_threads(attributes: dict[str, Any]) -> bool:
    """An object with a lock or a queue, such as a logger's client, may be in use elsewhere."""
    kinds = {type(value) for value in attributes.values()}
    return any(str(kind.__module__).partition(".")[0] in _CONCURRENT for kind in kinds)
