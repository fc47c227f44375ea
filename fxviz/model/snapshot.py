"""What a stage keeps of its live FX graph, for code that must not import torch.

Passes go on to change a graph in place, so the reader keeps each node's call as it was, and aliases
of the weights. `fx/snapshot.py` holds them. A snapshot is not saved.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .released import Releaser

if TYPE_CHECKING:
    from torch.fx import GraphModule

# A Graph holds its snapshot, so this file cannot import Graph and Node.
_Graph = TypeVar("_Graph", contravariant=True)
_Node = TypeVar("_Node", contravariant=True)


class CapturedCall(Protocol):
    """One node's call, as it was when its stage was read."""

    @property
    def args(self) -> Sequence[Any]:
        """Its positional arguments."""

    @property
    def from_node(self) -> tuple[Any, ...]:
        """The tracer's records of the nodes that this one was made from."""

    @property
    def debug_handle(self) -> Any:
        """The number that a lowering gave its source op, or None."""

    @property
    def has_value(self) -> bool:
        """Whether the tracer's fake value was in its metadata."""

    @property
    def unused(self) -> bool:
        """Whether it has no users, and does nothing but make its result."""

    def defaults(self) -> dict[str, Any]:
        """Map each of its operator's arguments that has a default to that default."""

    def target_repr(self) -> str:
        """Spell its target as `from_node` does."""


class Snapshot(Protocol[_Graph, _Node]):
    """One live stage. A `graph` argument is that stage, or a copy of it in another Document."""

    @property
    def calls(self) -> Mapping[str, CapturedCall]:
        """Each node's call, by node id."""

    @property
    def is_reference(self) -> bool:
        """Whether it computes more than the stage before, so later ones are compared with it."""

    def called_module(self, id: str) -> Any:
        """Get the module that a node calls, as it was. It shares the model's weights."""

    def scalar(self, id: str) -> Any:
        """Read the number in a weight that has no dimensions. It is None for any other node."""

    def to_fx(self, graph: _Graph) -> GraphModule:
        """Build a new module that computes what the stage, or one of its subgraphs, computed."""

    def is_of(self, source: Any) -> bool:
        """Whether the stage, or one of its subgraphs, was read from this module's graph."""

    def shares_source(self, other: object) -> bool:
        """Whether both stages were read from one live graph, which was edited in between."""

    def take_checksums(self, seen: dict[Any, Any] | None) -> None:
        """Take checksums of the weights, so that a later write to one is noticed.

        Stages that share weights share `seen`. It is None for a stage that will be released.
        """

    def release(self, graph: _Graph, release: Releaser) -> None:
        """Stop holding the live graph and its weights. It can still be matched, but not run."""

    def checksums(self, id: str) -> list[int]:
        """List the checksums of a node's own weights, if they were taken."""

    def weights_differ(self, mine: _Node, theirs: _Node) -> bool:
        """Whether a node of this stage and one of another live stage hold different weights."""
