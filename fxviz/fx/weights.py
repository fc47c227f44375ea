"""Refers to a stage's weights, and detects whether they have changed since."""

from __future__ import annotations

import ctypes
import keyword
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .compat import (
    BUFFERS,
    FLAT_WEIGHTS,
    FORWARD_HOOKS,
    MODULES,
    PARAMETERS,
    outside_modes,
    table,
    version_of,
)

# The latest result of `read_checksum`, by storage and place. It reveals writes between stages.
_LATEST: WeakKeyDictionary[torch.UntypedStorage, dict[Any, int]] = WeakKeyDictionary()
# By storage, and then by a tensor's place and version.
_DIGESTS: WeakKeyDictionary[torch.UntypedStorage, dict[Any, int]] = WeakKeyDictionary()
_NO_TENSOR: Any = None
_MEMBERS = frozenset(dir(torch.nn.Module))


@dataclass(slots=True)
class Weight:
    # An alias, which stays as it is when a pass gives the parameter new `.data`.
    tensor: torch.Tensor
    version: int | None
    # Taken only while recording. Stages that share a weight share its checksum.
    checksum: int | None = None
    first_version: int | None = None
    # Once a real tensor is released: its storage, its place and its digest.
    former: tuple[weakref.ref[Any], tuple[Any, ...], int | None] | None = None

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Weight:
        return cls(tensor.detach(), version_of(tensor))

    @property
    def is_real(self) -> bool:
        if self.former:
            return True
        tensor = self.tensor
        return (
            type(tensor) is torch.Tensor and not tensor.is_meta and tensor.layout is torch.strided
        )

    @property
    def place(self) -> tuple[Any, ...]:
        if self.former:
            storage, place, _ = self.former
            # Another tensor may have the address of one that was freed.
            return place if storage() is not None else (-id(self), *place[1:])
        tensor = self.tensor
        return tensor.data_ptr(), tensor.device, tensor.dtype, tensor.shape, tensor.stride()

    @property
    def digest(self) -> int | None:
        """A checksum of the values, computed once for each version of the tensor."""
        if self.former:
            return self.former[2]
        if not self.is_real or self.tensor.is_quantized:
            return None
        known = _DIGESTS.setdefault(self.tensor.untyped_storage(), {})
        if (key := (self.place, version_of(self.tensor))) not in known:
            known[key] = checksum_of(self.tensor)
        return known[key]

    def release(self) -> None:
        """Let the tensor be freed. It can still be compared with another."""
        if self.is_real and not self.former:
            self.former = weakref.ref(self.tensor.untyped_storage()), self.place, self.digest
        self.tensor = _NO_TENSOR

    def take_checksum(self, seen: dict[Any, Weight] | None) -> None:
        if seen is None:
            self.checksum = self.digest
        elif self.is_real and not self.tensor.is_quantized:
            first = seen.setdefault(self.place, self)
            if _LATEST.get(self.tensor.untyped_storage(), {}).pop(self.place, None) not in (
                None,
                first.checksum,
            ):
                first = seen[self.place] = self
            self.checksum = checksum_of(self.tensor) if first is self else first.checksum
            self.first_version = first.version

    def read_checksum(self) -> None:
        """Recompute the checksum, since the version misses a write through `.data` or NumPy."""
        if self.is_real and not self.tensor.is_quantized:
            self.checksum = checksum_of(self.tensor)
            _LATEST.setdefault(self.tensor.untyped_storage(), {})[self.place] = self.checksum
            known = _DIGESTS.setdefault(self.tensor.untyped_storage(), {})
            known[self.place, version_of(self.tensor)] = self.checksum

    def was_written(self, checksums: dict[Any, int], last: bool) -> bool:
        """Return whether the weight changed after its stage. `last` says that no stage followed."""
        version = version_of(self.tensor)
        if self.checksum is None:
            return version != self.version
        if self.place not in checksums:
            checksums[self.place] = checksum_of(self.tensor)
        if checksums[self.place] == self.checksum:
            return version != self.version != self.first_version
        # A write that the version missed may have come at any time before the last stage.
        return version != self.version or (version == self.first_version and not last)

    def equals(self, other: Weight) -> bool:
        if not (self.is_real and other.is_real):
            return True
        if self.place == other.place:
            known = {self.checksum, other.checksum} - {None}
            return self.version == other.version and len(known) < 2
        if self.former or other.former:
            return self.place[1:4] == other.place[1:4] and self.digest == other.digest
        mine, theirs = self.tensor, other.tensor
        with outside_modes():
            return self.place[1:4] == other.place[1:4] and torch.equal(mine, theirs)


@outside_modes()
def checksum_of(tensor: torch.Tensor) -> int:
    packed = tensor.cpu().contiguous()
    size = packed.numel() * packed.element_size()
    return zlib.crc32((ctypes.c_char * size).from_address(packed.data_ptr())) if size else 0


def program_weights(program: Any) -> dict[str, Any]:
    """Map an ExportedProgram's placeholder names to the weights that it passes to them."""
    held = {**program.constants, **program.state_dict}
    specs = program.graph_signature.input_specs
    return {spec.arg.name: held[spec.target] for spec in specs if spec.target in held}


def map_module(
    module: Any, change: Callable[[torch.Tensor], torch.Tensor], hooks: bool = False
) -> Any:
    """Copy a module with `change` applied to each tensor. `hooks` keeps its forward hooks."""
    twin = object.__new__(type(module))
    state = vars(twin)
    for name, value in vars(module).items():
        if name == MODULES:
            value = {k: m if m is None else map_module(m, change, hooks) for k, m in value.items()}
        elif name in FORWARD_HOOKS:
            value = value.copy() if hooks else {}
        elif name in (PARAMETERS, BUFFERS):
            value = {key: t if t is None else change(t) for key, t in value.items()}
        elif name == FLAT_WEIGHTS:
            value = [t if t is None else change(t) for t in value]
        elif isinstance(value, torch.Tensor):
            value = change(value)
        state[name] = value
    return twin


def alias_module(module: torch.nn.Module, weights: list[Weight]) -> Any:
    def alias(tensor: torch.Tensor) -> torch.Tensor:
        if torch.nn.parameter.is_lazy(tensor):
            return tensor
        weights.append(Weight.of(tensor))
        return weights[-1].tensor

    return map_module(module, alias, hooks=True)


def with_own_hooks(module: Any) -> Any:
    """Copy a module with the forward hooks that the user put on it, or give None if it has none."""
    tables = {
        name: {
            key: hook
            for key, hook in getattr(module, name, {}).items()
            if not str(getattr(hook, "__module__", "")).startswith("torch.")
        }
        for name in FORWARD_HOOKS
    }
    if not any(tables.values()):
        return None
    twin = object.__new__(type(module))
    vars(twin).update(vars(module) | tables)
    return twin


def free_target(target: str, for_code: bool = False) -> str:
    """Add `_` to each part of a dotted name that would clash with a member of `nn.Module`.

    `for_code` is for a GraphModule, which has more members, and prints its targets as Python.
    """
    parts = []
    for index, part in enumerate(target.split(".")):
        own = for_code and not index and (hasattr(torch.fx.GraphModule, part) or part == "meta")
        taken = part in _MEMBERS or own or (for_code and keyword.iskeyword(part))
        parts.append(part + "_" * taken)
    return ".".join(parts)


def hold(owner: torch.nn.Module, target: str, value: Any, is_buffer: bool = False) -> None:
    """Set a dotted attribute, making empty modules on the way. This skips the slow `setattr`."""
    *path, name = target.split(".")
    for part in path:
        inner = table(owner, MODULES).get(part)
        if inner is None:
            inner = table(owner, MODULES)[part] = torch.nn.Module()
        owner = inner
    if isinstance(value, torch.nn.Parameter):
        table(owner, PARAMETERS)[name] = value
    elif isinstance(value, torch.nn.Module):
        table(owner, MODULES)[name] = value
    else:
        (table(owner, BUFFERS) if is_buffer else vars(owner))[name] = value
