"""The interface that a NIR graph and a torch model share, and what readers keep for a run."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ...model.errors import FxvizError
from ...model.graph import Graph
from ..hdf5 import Stored, Tree, open_tree

if TYPE_CHECKING:  # A .nir file can be read without torch.
    from torch import Tensor

    from ...verify.runner import Failure

# By node id. Each is (time, batch, ...).
Signals = Mapping[str, "Tensor"]


@dataclass
class Trace:
    """Each layer's own output at each step, as far as the stage got."""

    values: dict[str, Tensor] = field(default_factory=dict)
    failure: Failure | None = None
    # For each layer, how many times rounding would have decided a spike and the guide did.
    ties: dict[str, int] = field(default_factory=dict)


class Steppable(Protocol):
    """A network that can be stepped through time."""

    graph: Graph
    # The ids that each node reads, with the nodes in the order of flow.
    feeds: dict[str, list[str]]
    results: list[str]
    spiking: set[str]
    # Stateless nodes that only carry a layer's output back to it. Simulators differ on whether
    # they work at the end of one step or at the start of the next.
    feedback: set[str]
    unchecked: list[str]

    def run(self, inputs: Sequence[Tensor], forced: Signals, guides: Signals) -> Trace:
        """Step through the inputs from a fresh state.

        A node's readers get its signal in `forced`, if it has one, in place of its own output. A
        neuron whose voltage is within rounding of its threshold does what it does in `guides`.
        """


def core(shape: Sequence[int]) -> list[int]:
    """Drop a shape's dimensions of one, which exporters add and remove freely."""
    return [size for size in shape if size != 1]


def fitted(signal: Tensor | None, like: Tensor) -> Tensor | None:
    """Reshape `signal` to match `like`, or give None if more than dimensions of one differ."""
    if signal is None or core(signal.shape) != core(like.shape):
        return None
    return signal.reshape(like.shape).to(like)


# A file with more bytes of arrays than this is read again for a run, and is not held in memory.
_MOST_KEPT = 32 << 20


@dataclass(frozen=True)
class TracedModel:
    """The module that a stage was traced from. The trace does not show how state is passed on."""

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
        """Give the tree, with all its arrays in memory."""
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
