"""Splits a nested value into its tensors and its structure, and joins them again.

A graph's inputs and results are flat lists of tensors, while a model's are tuples, dicts and
objects such as a cache. `flatten` gives the tensors and a `Nest`, which is all the rest.
"""

from __future__ import annotations

import enum
import functools
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch

from .compat import TreeSpec, children_of, tree_flatten

T = TypeVar("T")

# Records that the standard library offers for holding a program's own data.
_PLAIN_RECORDS = {"SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"}
_MACHINERY = ("torch.fx", "torch._", "torch.distributed", "torch.export", "numpy", "sympy")
_CONCURRENT = {"_thread", "threading", "queue", "asyncio", "multiprocessing"}


def _by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(maxsize=4096)(function)


@_by_class
def is_record(kind: type) -> bool:
    """Return whether instances of a class keep a model's data in their attributes."""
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
    """List the attributes that a class stores in `__slots__`."""
    slotted = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    members = (item for names in slotted for item in names.items())
    return tuple(name for name, member in members if type(member) is types.MemberDescriptorType)


def attributes_of(record: Any) -> dict[str, Any]:
    """Return a new dict of an object's attributes, from both `__dict__` and its slots."""
    slots = {
        name: getattr(record, name) for name in slots_of(type(record)) if hasattr(record, name)
    }
    return slots | getattr(record, "__dict__", {})


def is_shared_with_threads(attributes: dict[str, Any]) -> bool:
    """Return whether an object holds a lock or a queue, and so may be in use by another thread."""
    kinds = {type(value) for value in attributes.values()}
    return any(str(kind.__module__).partition(".")[0] in _CONCURRENT for kind in kinds)


_SETTINGS = (bool, int, float, str)


class _Slot:
    """Marks a tensor's place. The class itself is the marker, so that it survives pickling."""


@dataclass(frozen=True)
class Nest:
    """The structure of a nested value, without its tensors."""

    spec: TreeSpec
    # For each leaf: `_Slot`, the Nest of an object that holds tensors, or the leaf itself.
    leaves: tuple[Any, ...]
    # For an object: its class. The value is then its items, if it has any, and its attributes.
    record: type | None = None

    @classmethod
    def of_spec(cls, spec: TreeSpec) -> Nest:
        """Make a Nest in which every leaf of a pytree is a tensor's place."""
        return cls(spec, (_Slot,) * spec.num_leaves)

    def fill(self, tensors: Iterable[Any]) -> Any:
        """Build a new value of this structure from the given tensors."""
        return self._fill(iter(tensors))

    def _fill(self, tensors: Iterator[Any]) -> Any:
        value = self.spec.unflatten(
            [
                next(tensors) if x is _Slot else x._fill(tensors) if type(x) is Nest else x
                for x in self.leaves
            ]
        )
        if self.record is None:
            return value
        items, attributes = value
        base: Any = _container(self.record)
        record = base.__new__(self.record, *([items] if base is tuple else []))
        if base in (OrderedDict, dict):
            for key, item in items.items():
                base.__setitem__(record, key, item)
        elif base is list:
            list.extend(record, items)
        for name, attribute in attributes.items():
            object.__setattr__(record, name, attribute)
        return record

    @property
    def keys(self) -> list[str]:
        """For each tensor, the dict keys that lead to it, as in `['boxes']`."""
        pairs = zip(_keys(self.spec), self.leaves, strict=True)
        return [key for key, leaf in pairs for _ in range(_count(leaf))]

    def ordered(self, values: Sequence[Any], keys: Sequence[str]) -> list[Any] | None:
        """Reorder values, which have `keys`, to match this Nest. Return None if the keys differ."""
        if sorted(keys) != sorted(wanted := self.keys):
            return None
        by_key: dict[str, deque[Any]] = defaultdict(deque)
        for key, value in zip(keys, values, strict=True):
            by_key[key].append(value)
        return [by_key[key].popleft() for key in wanted]

    @property
    def records(self) -> list[type]:
        """The classes of the outermost objects that hold tensors and are not pytrees."""
        return [leaf.record for leaf in self.leaves if type(leaf) is Nest and leaf.record]

    @property
    def is_plain(self) -> bool:
        """Whether it is all tuples, lists and dicts, which FX can write as code."""
        specs = [self.spec]
        for spec in specs:
            specs += children_of(spec)
        literal = all(
            leaf is _Slot or leaf is None or type(leaf) in _SETTINGS for leaf in self.leaves
        )
        return literal and all(spec.type in (None, tuple, list, dict) for spec in specs)

    @property
    def settings(self) -> list[Any]:
        """The numbers, flags and strings beside the tensors."""
        return [leaf for leaf in self.leaves if type(leaf) in _SETTINGS]


class Convention(NamedTuple):
    """How one call's arguments and results were nested."""

    # Of `(args, kwargs)`.
    inputs: Nest
    keywords: tuple[str, ...]
    results: Nest | None = None
    # Whether the graph marks its `no_grad` ops, so that autograd can be used on the others.
    is_differentiable: bool = False
    # By its placeholder, each number, string or None that was recorded as an input.
    fixed: Mapping[torch.fx.Node, Any] = {}


def flatten(value: Any) -> tuple[list[torch.Tensor], Nest]:
    """Split a value into its tensors, in order, and a Nest. Modules' weights are left in it."""
    tensors: list[torch.Tensor] = []
    return tensors, _flatten(value, tensors, set(), None)


def cloned(value: Any) -> Any:
    """Copy a nested value's tensors, and the objects that hold them."""
    if isinstance(value, torch.Generator):
        return value.clone_state()
    tensors, nest = flatten(value)
    return nest.fill(map(copy_of, tensors))


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """Copy a tensor so that it is safe to write to, but share a weight that MKL has packed.

    Such a weight is an opaque column whose layout depends on its address. A product with a copy of
    it gives random numbers or a segfault, and no op writes to one.
    """
    is_packed = tensor.is_mkldnn and tensor.shape[1:] == (1,)
    return tensor if is_packed else tensor.detach().clone()


def _flatten(value: Any, tensors: list[torch.Tensor], seen: set[int], record: type | None) -> Nest:
    leaves, spec = tree_flatten(value)
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            tensors.append(leaf)
            leaves[index] = _Slot
        elif is_record(type(leaf)) and not isinstance(leaf, torch.nn.Module):
            attributes, count = attributes_of(leaf), len(tensors)
            if id(leaf) not in seen and not is_shared_with_threads(attributes):
                seen.add(id(leaf))
                base = _container(type(leaf))
                items = None if base is object else base(leaf)
                inner = _flatten((items, attributes), tensors, seen, type(leaf))
                if len(tensors) > count:
                    leaves[index] = inner
    return Nest(spec, tuple(leaves), record)


def _keys(spec: TreeSpec, before: str = "") -> Iterator[str]:
    if spec.is_leaf():
        yield before
    names = spec.context[1] if spec.type is defaultdict else spec.context
    is_dict = isinstance(spec.type, type) and issubclass(spec.type, dict)
    keyed = is_dict and isinstance(names, list | tuple) and len(names) == spec.num_children
    for index, child in enumerate(children_of(spec)):
        yield from _keys(child, f"{before}[{names[index]!r}]" if keyed else before)


def _count(leaf: Any) -> int:
    """Count the tensors that one leaf of a Nest stands for."""
    return sum(map(_count, leaf.leaves)) if type(leaf) is Nest else leaf is _Slot


def _container(kind: type) -> Any:
    """Return the built-in container that a class extends, or `object`."""
    return next(base for base in (OrderedDict, dict, list, tuple, object) if issubclass(kind, base))
