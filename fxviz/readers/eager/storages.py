"""Follows the tensors of one run, and the writes to the memory that they share.

Tensors are held weakly, so the model frees its activations as usual. A write through one view
changes every other view of the same storage. Each storage therefore keeps a list of its writes, and
each tensor keeps how many of them its node already accounts for.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import torch
from torch import fx

from ...fx.compat import FakeTensor
from ...fx.isolation import storage_of


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Return a tensor's storage. A fake tensor's has no memory, but its views share it."""
    is_plain = type(tensor) in (torch.Tensor, FakeTensor) and tensor.layout is torch.strided
    return tensor.untyped_storage() if is_plain else storage_of(tensor)


class Region(NamedTuple):
    """The bytes that a tensor covers: its offset, (size, stride) pairs and item size."""

    start: int
    steps: tuple[tuple[int, int], ...]
    width: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Region | None:
        """Return a tensor's region, or None if it has no strides."""
        if tensor.is_nested or _storage(tensor) is None:
            return None
        width = tensor.element_size()
        pairs = zip(tensor.shape, tensor.stride(), strict=True)
        steps = tuple((count, step * width) for count, step in pairs if count != 1)
        return cls(int(tensor.storage_offset()) * width, steps, width)

    def span(self, period: int | None) -> tuple[int, int]:
        """Return the first byte and the one past the last, modulo `period` if that is given."""
        start = self.start % period if period else self.start
        moving = (n * step - step for n, step in self.steps if not period or step % period)
        return start, start + sum(moving) + self.width


def may_overlap(first: Region | None, second: Region | None) -> bool:
    """Whether two regions may share a byte. Disjoint slices along any dimension do not."""
    if first is None or second is None:
        return True
    for period in (None, *{step for _, step in first.steps + second.steps if step}):
        (a, a_end), (b, b_end) = first.span(period), second.span(period)
        if (a_end <= b or b_end <= a) and (period is None or max(a_end, b_end) <= period):
            return False
    return True


class StorageRecord:
    """The writes to one storage during the run."""

    __slots__ = ("checksum", "first", "holder", "is_new", "lacks_values", "writes")

    def __init__(self, holder: Any, is_new: bool, lacks_values: bool) -> None:
        self.holder = weakref.ref(holder)
        # Whether an op of this run allocated it. Writes to older storages must be undone.
        self.is_new = is_new
        # Whether it is fake, or an op that writes to it was skipped.
        self.lacks_values = lacks_values
        self.writes: list[tuple[fx.Node, Region | None]] = []
        # The node of the first tensor that used this storage.
        self.first: fx.Node | None = None
        # Set once NumPy shares the memory, to detect writes that torch does not see.
        self.checksum: int | None = None


class TensorRecord:
    """The node that stands for a tensor, after the first `writes` writes to its storage."""

    __slots__ = ("block", "node", "tensor", "writes")

    def __init__(
        self, tensor: torch.Tensor, node: fx.Node, block: StorageRecord, writes: int
    ) -> None:
        self.tensor, self.node, self.block, self.writes = weakref.ref(tensor), node, block, writes


class TensorTable:
    """Maps live tensors to their nodes, and storages to their writes.

    Python reuses the id() of a freed object, so each lookup checks a weak reference.
    """

    def __init__(self) -> None:
        self._origins: dict[int, TensorRecord] = {}
        self._blocks: dict[int, StorageRecord] = {}

    def origin(self, tensor: torch.Tensor) -> TensorRecord | None:
        found = self._origins.get(id(tensor))
        return found if found is not None and found.tensor() is tensor else None

    def without_values(self) -> list[tuple[torch.Tensor, TensorRecord]]:
        """List the live tensors that the run made, and whose values it did not compute."""
        records = (r for r in self._origins.values() if r.block.lacks_values and r.block.is_new)
        return [(tensor, record) for record in records if (tensor := record.tensor()) is not None]

    def allocated(self) -> list[StorageRecord]:
        """List the live storages that the run made."""
        return [each for each in self._blocks.values() if each.is_new and each.holder() is not None]

    def block_of(self, storage: Any) -> StorageRecord | None:
        found = self._blocks.get(id(storage))
        return found if found is not None and found.holder() is storage else None

    def block(self, tensor: torch.Tensor, is_new: bool) -> StorageRecord:
        """Find or create the record of a tensor's storage.

        `is_new` applies only to a new record.
        """
        storage = _storage(tensor)
        holder = tensor if storage is None else storage
        found = self.block_of(holder)
        if found is None:
            found = StorageRecord(holder, is_new, type(tensor) is FakeTensor)
            self._blocks[id(holder)] = found
        return found

    def bind(
        self, tensor: torch.Tensor, node: fx.Node, block: StorageRecord, writes: int
    ) -> TensorRecord:
        block.first = block.first or node
        origin = self._origins[id(tensor)] = TensorRecord(tensor, node, block, writes)
        return origin
