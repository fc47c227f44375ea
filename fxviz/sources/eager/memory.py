"""Which node made each live tensor, and which writes have reached its memory since.

Tensors are held weakly, so the model frees its activations as it always does. A write through one
view changes every other view of the same storage. Each storage therefore keeps its list of
writes, and each tensor keeps how many of them its node already accounts for.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import torch
from torch import fx

from ..fx.writes import storage_of


class Region(NamedTuple):
    """The bytes that a tensor covers: an offset, and a count and a step for each dimension."""

    start: int
    steps: tuple[tuple[int, int], ...]
    width: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Region | None:
        """None where the tensor has no strides."""
        if tensor.is_nested or storage_of(tensor) is None:
            return None
        width = tensor.element_size()
        pairs = zip(tensor.shape, tensor.stride(), strict=True)
        steps = tuple((count, step * width) for count, step in pairs if count != 1)
        return cls(int(tensor.storage_offset()) * width, steps, width)

    def span(self, period: int | None) -> tuple[int, int]:
        """Its first byte and the one past its last, within each `period` of bytes if given."""
        start = self.start % period if period else self.start
        moving = (n * step - step for n, step in self.steps if not period or step % period)
        return start, start + sum(moving) + self.width


def may_overlap(first: Region | None, second: Region | None) -> bool:
    """False only where that is sure, as for two slices of one tensor along any dimension."""
    if first is None or second is None:
        return True
    for period in (None, *{step for _, step in first.steps + second.steps if step}):
        (a, a_end), (b, b_end) = first.span(period), second.span(period)
        if (a_end <= b or b_end <= a) and (period is None or max(a_end, b_end) <= period):
            return False
    return True


class Block:
    """One storage."""

    __slots__ = ("checksum", "first", "holder", "is_new", "writes")

    def __init__(self, holder: Any, is_new: bool) -> None:
        self.holder = weakref.ref(holder)
        # Whether an op of this run made it. Writes to any other must be undone.
        self.is_new = is_new
        self.writes: list[tuple[fx.Node, Region | None]] = []
        # The node of the first tensor that was seen in it.
        self.first: fx.Node | None = None
        # Set once NumPy has been given the memory, and can write to it unseen.
        self.checksum: int | None = None


class Origin:
    """The node that stands for one tensor, as of the first `writes` writes to its block."""

    __slots__ = ("block", "node", "tensor", "writes")

    def __init__(self, tensor: torch.Tensor, node: fx.Node, block: Block, writes: int) -> None:
        self.tensor, self.node, self.block, self.writes = weakref.ref(tensor), node, block, writes


class Memory:
    """Python gives a freed object's id() to another, so each lookup checks a weak reference."""

    def __init__(self) -> None:
        self._origins: dict[int, Origin] = {}
        self._blocks: dict[int, Block] = {}

    def origin(self, tensor: torch.Tensor) -> Origin | None:
        found = self._origins.get(id(tensor))
        return found if found is not None and found.tensor() is tensor else None

    def block_of(self, storage: Any) -> Block | None:
        found = self._blocks.get(id(storage))
        return found if found is not None and found.holder() is storage else None

    def block(self, tensor: torch.Tensor, is_new: bool) -> Block:
        """The block of a tensor. `is_new` counts only if it has not been seen before."""
        storage = storage_of(tensor)
        holder = tensor if storage is None else storage
        found = self.block_of(holder)
        if found is None:
            found = self._blocks[id(holder)] = Block(holder, is_new)
        return found

    def bind(self, tensor: torch.Tensor, node: fx.Node, block: Block, writes: int) -> Origin:
        block.first = block.first or node
        origin = self._origins[id(tensor)] = Origin(tensor, node, block, writes)
        return origin
