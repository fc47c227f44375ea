"""Keeps fxviz's own runs from changing the user's tensors, random generators, modes and logs."""

from __future__ import annotations

import contextlib
import functools
import logging
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .compat import (
    TRACER_LOGGERS,
    InferenceMode,
    TorchDispatchMode,
    handle_of,
    is_transformed,
    pop_transform,
    push_transform,
    saved_modes,
    set_version,
    transform_depth,
    tree_leaves,
    tree_map_only,
    version_of,
)
from .targets import schema_of


def accelerator_in_use() -> str | None:
    """Return the accelerator's type if it is initialised. Reading its state would initialise it."""
    if (device := torch.accelerator.current_accelerator()) is None:
        return None
    module = torch.get_device_module(device.type)
    return device.type if getattr(module, "is_initialized", module.is_available)() else None


@contextlib.contextmanager
def same_random_state() -> Iterator[None]:
    """Restore the global random generators of torch, its accelerator, NumPy and Python on exit."""
    numpy = sys.modules.get("numpy")
    python_state, numpy_state = random.getstate(), numpy and numpy.random.get_state()
    kind = accelerator_in_use()
    devices = range(torch.get_device_module(kind).device_count() if kind else 0)
    try:
        with torch.random.fork_rng(devices=devices, device_type=kind or "cpu"):
            yield
    finally:
        random.setstate(python_state)
        if numpy:
            numpy.random.set_state(numpy_state)
        if not kind and (started := accelerator_in_use()):  # Nothing had been drawn on it before.
            module = torch.get_device_module(started)
            module.manual_seed_all(module.initial_seed())


@contextlib.contextmanager
def quiet_failures() -> Iterator[None]:
    """Silence the traceback that fake tensors log before they raise, since fxviz reports it."""

    def is_routine(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, TRACER_LOGGERS):
            logger.addFilter(is_routine)
            stack.callback(logger.removeFilter, is_routine)
        yield


# Batch norm and instance norm update these, and their schemas do not say so.
_STATISTICS = ("running_mean", "running_var")
_UPDATES = ("training", "use_input_stats")


@functools.cache
def _writable(op: Any) -> tuple[list[tuple[int, str]], tuple[int, str] | None]:
    """Return the arguments that an op writes to, and any flag argument that enables the writes."""
    schema = schema_of(op)
    arguments = list(enumerate(schema.arguments)) if schema else []
    declared = [(i, a.name) for i, a in arguments if a.alias_info and a.alias_info.is_write]
    hidden = [(i, a.name) for i, a in arguments if a.name in _STATISTICS]
    if declared or not hidden or schema.name.endswith(("backward", "no_training", "functional")):
        return declared, None
    return hidden, next(((i, a.name) for i, a in arguments if a.name in _UPDATES), None)


def may_write(op: Any) -> bool:
    return bool(_writable(op)[0])


def written_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """List the arguments that this call of an op writes to, with lists flattened."""
    places, flag = _writable(op)
    if not places:
        return []

    def given(index: int, name: str) -> Any:
        return args[index] if index < len(args) else kwargs.get(name)

    if flag and not given(*flag):
        return []
    values = (given(*place) for place in places)
    lists = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [item for items in lists for item in items if item is not None]


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Return a tensor's storage, or None for a sparse tensor or a wrapper subclass."""
    wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return None if wrapper or tensor.layout is not torch.strided else tensor.untyped_storage()


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class Backups:
    """Saves the contents of tensors and generators, and restores them later."""

    def __init__(self) -> None:
        self._contents: dict[int, tuple[Any, Any]] = {}
        self._versions: list[tuple[torch.Tensor, int]] = []

    def save(self, value: Any) -> None:
        """Back up a tensor or a generator. Each storage or generator is copied only once."""
        if isinstance(value, torch.Generator):
            self._contents.setdefault(handle_of(value), (value, value.get_state()))
        elif isinstance(value, torch.Tensor) and not value.is_meta:
            self.save_version(value)
            storage = storage_of(value)
            holder = value if storage is None else storage
            if id(holder) not in self._contents:
                copy = value.detach().clone() if storage is None else bytes_of(storage).clone()
                self._contents[id(holder)] = (holder, copy)

    def save_version(self, tensor: torch.Tensor) -> None:
        """Back up only a tensor's count of writes, which rises even if the write is skipped."""
        if (version := version_of(tensor)) is not None:
            self._versions.append((tensor, version))

    @torch.no_grad()
    def restore(self) -> None:
        for holder, copy in self._contents.values():
            if isinstance(holder, torch.Generator):
                holder.set_state(copy)
            elif isinstance(holder, torch.Tensor):
                holder.copy_(copy)
            # Write only if it changed, since a storage that was saved as a precaution may be
            # read-only.
            elif not torch.equal(bytes_of(holder), copy):
                if holder.nbytes() != len(copy):
                    holder.resize_(len(copy))
                bytes_of(holder).copy_(copy)
        # Autograd refuses a pending backward pass once a tensor that it needs has a new version.
        for tensor, version in reversed(self._versions):
            set_version(tensor, version)


class SavingWrites(TorchDispatchMode):
    """Backs up whatever real ops write, for a tracer that lets some of them run."""

    def __init__(self, backups: Backups) -> None:
        super().__init__()
        self.backups = backups

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for value in (*written_arguments(op, args, kwargs), kwargs.get("generator")):
            self.backups.save(value)
        return op(*args, **kwargs)


@contextlib.contextmanager
def same_modes() -> Iterator[Callable[[Any], None]]:
    """Restore autocast, grad mode, `vmap` and torch's other modes on exit.

    Dynamo and export write a `with` block as two plain calls. If a node between them raises, or a
    pass has removed the second, nothing leaves the mode.

    Call the yielded function with each node's result, since that may be an open inference mode.
    """
    with contextlib.ExitStack() as stack:

        def note(result: Any) -> None:
            # Left open, it would set the grad mode whenever it came to be freed.
            if isinstance(result, InferenceMode):
                stack.callback(result.__exit__, None, None, None)

        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        if accelerator_in_use():
            stack.callback(torch.accelerator.set_stream, torch.accelerator.current_stream())
        for put_back in saved_modes():
            stack.callback(put_back)
        yield note


class OutsideTransforms:
    """Suspends `vmap`, `grad` and `jvp`, under which even an op on a plain tensor may fail."""

    def __init__(self) -> None:
        self._layers: list[Any] = []

    def __enter__(self) -> OutsideTransforms:
        while transform_depth():
            self._layers.append(pop_transform())
        return self

    def __exit__(self, *error: object) -> None:
        while self._layers:
            push_transform(self._layers.pop())

    def inside(self, call: Callable[[], Any]) -> Any:
        """Call a function under the transforms again. The call may enter or leave one."""
        self.__exit__()
        try:
            return call()
        finally:
            self.__enter__()


def unwrapped(value: Any) -> Any:
    """Replace the `vmap`, `grad` and `jvp` wrappers in a value with their plain tensors."""
    tensors = (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))
    if not any(map(is_transformed, tensors)):
        return value
    return tree_map_only(torch.Tensor, torch.func.debug_unwrap, value)
