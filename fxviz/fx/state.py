"""Restores a model's state after its Python code has been run to get a graph.

`forward` may count its calls, fill a cache, replace a buffer or make a lazy module's weights.
`State` walks all that can be reached from the model and its inputs, and keeps a shallow copy of
each container and object. It copies no tensor: `Backups` does that for those that are written.
The walk also gives each tensor and module the path by which it was reached.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import random
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from operator import is_
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from .compat import BUFFERS, MODULES, PARAMETERS, fsdp_groups, handle_of, table
from .isolation import Backups, SavingWrites, same_random_state, storage_of
from .nesting import attributes_of, is_record, is_shared_with_threads, slots_of

Undo = Callable[[], object]

CONTAINERS = (OrderedDict, dict, list, set, deque)
# A NumPy array has no hook for writes, so it is copied up front. A larger one is taken for data.
_LARGEST_ARRAY = 2**26
_UNSET: Any = object()
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, torch.dtype, torch.device, type})


class State:
    """A shallow backup of everything reachable from the objects passed to `keep`."""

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
        self._undo: list[Undo] = []
        self._pending: deque[tuple[Any, str]] = deque()

    def keep(self, value: Any, name: str = "") -> None:
        """Remember `value` and all that it holds. `name` starts their paths."""
        self._pending.append((value, name))
        while self._pending:
            self._visit(*self._pending.popleft())

    def fork(self) -> State:
        """Make a State that starts with what this one has kept, which saves walking that again."""
        twin = State()
        vars(twin).update((name, copy.copy(held)) for name, held in vars(self).items())
        twin.backups = Backups()
        return twin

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
        if isinstance(value, CONTAINERS):
            self._undo.append(saved_items(value))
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
        elif put_back := saved_numbers(value):
            self._undo.append(put_back)
        if is_record(type(value)) and not is_shared_with_threads(found := attributes_of(value)):
            self._undo.append(saved_attributes(value))
            self._follow(found.items(), name)

    def _follow(self, items: Iterable[tuple[Any, Any]], name: str) -> None:
        for key, item in items:
            kind = type(item)
            if kind in _ATOMS:
                continue
            # Each module has a dozen empty tables of hooks.
            if kind in CONTAINERS and not item:
                self._empty.append(item)
            else:
                self._pending.append((item, _joined(name, key if type(key) in _ATOMS else "item")))

    def _model(self, model: torch.nn.Module, name: str) -> None:
        """Save a model. Registered names are taken first, so they agree with `named_parameters`."""
        self.models.append(model)
        for path, module in model.named_modules(prefix=name):
            if id(module) in self._seen:
                continue
            self._seen[id(module)], self.names[id(module)] = module, path
            attributes = dict(vars(module))
            self._undo += saved_attributes(module), *map(saved_sharding, fsdp_groups(module))
            for kind in (PARAMETERS, BUFFERS, MODULES):
                if not isinstance(held := attributes.pop(kind, None), dict):
                    continue  # A TorchScript module's are views of its C++ object.
                if held:
                    self._undo.append(saved_items(held))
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
            self._class_generators(type(module))

    def _class_generators(self, kind: type) -> None:
        """Save the random generators that a module's class holds for all of its instances."""
        for base in kind.__mro__:
            if id(base) not in self._seen:
                self._seen[id(base)] = base
                held = vars(base).values()
                self._pending += [(each, "") for each in held if type(each) is torch.Generator]

    def _tensor(self, tensor: torch.Tensor, name: str) -> None:
        if id(tensor) not in self._seen:
            self._seen[id(tensor)], self.names[id(tensor)] = tensor, name
            self._undo.append(saved_tensor(tensor))
            # A quantised weight is a subclass that holds plain tensors, and ops get those.
            for key, inner in vars(tensor).items():
                if isinstance(inner, torch.Tensor):
                    self._tensor(inner, f"{name}_{key}")

    def _variables(self, function: types.FunctionType) -> None:
        """Save the closure variables and globals that a function uses.

        A variable, or a container that it names, is restored only if it holds a tensor. Others may
        be logs or counters that the user wants to keep.
        """
        if str(function.__module__).startswith("torch."):
            return
        code, scope = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        places: list[tuple[str, Cell | Global]]
        places = [(name, Cell(cell)) for name, cell in cells]
        places += [(name, Global(scope, name)) for name in _names_in(code) if name in scope]
        for name, place in places:
            value = place.get()
            self._undo.append(saved_variable(place))
            if isinstance(value, dict | list | set | deque) and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._undo.append(saved_if_tensors(value))
                self._follow(
                    dict.items(value) if isinstance(value, dict) else enumerate(value), name
                )
            elif not isinstance(value, types.FunctionType) or _is_nearby(value, function):
                self._follow([(name, value)], "")


class EagerModel:
    """The model that a stage was captured from, as it was then. It is kept in `Graph.extras`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.state = function, State()
        self.state.keep(function)


@contextlib.contextmanager
def restored(*roots: Any, kept: State | None = None) -> Iterator[State]:
    """Restore these objects, those of `kept` and the global random generators on exit."""
    state = kept.fork() if kept else State()
    for root in roots:
        state.keep(root)
    with same_random_state():
        try:
            yield state
        finally:
            state.restore()


@contextlib.contextmanager
def traced_safely(*roots: Any) -> Iterator[None]:
    """Do as `restored`, and also undo writes to tensors.

    `fx.Tracer` needs this, since it really runs every op that has no traced input.
    """
    with restored(*roots) as state, SavingWrites(state.backups):
        yield


def _joined(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def _names_in(code: types.CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _is_nearby(function: types.FunctionType, caller: types.FunctionType) -> bool:
    """Return whether to follow a callee. Following them all would walk whole libraries."""
    wrapped = getattr(caller, "__wrapped__", None)
    return function.__globals__ is caller.__globals__ or function is wrapped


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
    """Save a variable. Like each `saved_` function, return a function that restores it."""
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
    """Save a container's items with the built-in's methods, since a subclass may forbid changes."""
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


def saved_sharding(group: Any) -> Undo:
    """Save whether FSDP2 has gathered some weights, which must agree with their module's tables."""
    was_whole = group.is_unsharded

    def undo() -> None:
        if group.is_unsharded and not was_whole:
            group.reshard()
        elif was_whole and not group.is_unsharded:
            group.unshard()
            group.wait_for_unshard()

    return undo


def saved_tensor(tensor: torch.Tensor) -> Undo:
    """Save a tensor's storage pointer, shape, class and gradient, but not its values."""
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
    """Save a NumPy array or a random generator, or return None for any other value."""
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
