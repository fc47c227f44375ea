"""What readers keep in `Graph.extras`, so that a stage can be run later. It is never saved."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....schema.errors import FxvizError
from ..hdf5 import Stored, Tree, open_tree

# A file with more bytes of arrays than this is read again for a run, and is not held in memory.
_MOST_KEPT = 32 << 20


@dataclass(frozen=True)
class TracedModel:
    """The module that a stage was traced from. A trace loses how it hands its state on."""

    module: Any

    def __deepcopy__(self, memo: Any) -> TracedModel:
        return self


@dataclass(frozen=True)
class NirOrigin:
    """A NIR graph's tree or else its file, and the time step that it was loaded with."""

    dt: float | None
    tree: Tree | None = None
    path: Path | None = None
    stamp: tuple[int, int] | None = None

    @classmethod
    def of_file(cls, dt: float | None, tree: Tree, path: Path) -> NirOrigin:
        if _stored_bytes(tree) <= _MOST_KEPT:
            return cls(dt, _in_memory(tree))
        return cls(dt, None, path.resolve(), _stamp(path))

    def read(self) -> Tree:
        """The tree, with all its arrays in memory."""
        if self.tree is not None:
            return self.tree
        assert self.path is not None
        if not self.path.is_file() or _stamp(self.path) != self.stamp:
            raise FxvizError(
                f"{self.path.name} was changed or removed after it was loaded, and a run needs "
                "its weights. Load it again."
            )
        with open_tree(self.path, self.path.name, "graph") as stored:
            tree: Tree = _in_memory(stored)
        return tree

    def __deepcopy__(self, memo: Any) -> NirOrigin:
        return self


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _stored_bytes(member: Any) -> int:
    if isinstance(member, dict):
        return sum(map(_stored_bytes, member.values()))
    return math.prod(member.shape) * member.dtype.itemsize if isinstance(member, Stored) else 0


def _in_memory(member: Any) -> Any:
    if isinstance(member, dict):
        return {name: _in_memory(value) for name, value in member.items()}
    return member.open()[()] if isinstance(member, Stored) else member
