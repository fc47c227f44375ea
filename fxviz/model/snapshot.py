"""What a stage keeps of its live graph, as the layers below `sources/` see it.

Passes go on to change a graph in place, so a reader of live graphs keeps each node's call as it
was, and aliases of the weights. Matching reads that record and numerics runs it. It is not saved.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from .graph import Graph, Node
    from .released import Releaser


class NodePlan(NamedTuple):
    """What is known of a node before it runs."""

    # The ids of the nodes that it reads, each once.
    inputs: tuple[str, ...]
    # Calls with equal keys and equal inputs give equal values, and do nothing else. None if unsure.
    key: Hashable | None
    # Whether its value's memory may be written to, by itself or by a later node.
    exposed: bool
    # How many transforms such as `vmap` it runs under. Each may add a dimension to its value.
    transforms: int = 0


class Compute(Protocol):
    def __call__(self, inputs: Sequence[Any], aside: bool = False, /) -> Any:
        """Makes a node's call on these inputs. `aside` makes it so that it leaves no trace."""


# Gives a node's value, from the values of its inputs. It may call `Compute`, or know the answer.
Evaluate = Callable[["Node", NodePlan, list[Any], Compute], Any]


class Written(NamedTuple):
    """A buffer or an input that a stage has, as it was before the run and after it."""

    before: Any
    after: Any
    # The id of the node that stands for it and, in a functional graph, of its new value's.
    holder: str | None
    maker: str | None = None


class RunOutput(NamedTuple):
    """All that a run of a stage gives its caller."""

    # The user's results, flattened, each with the id of the node that made it.
    results: list[tuple[str | None, Any]]
    # By its name in the model, or by its place among the inputs, such as "input 1".
    state: dict[str, Written]
    # A name for each result, where stages return different parts of the same results.
    names: tuple[str, ...] | None = None
    # For each tensor that is returned, the dict keys that lead to it, or "" if it is in no dict.
    keys: tuple[str, ...] = ()


class NodeFailure(Exception):
    """A node raised `cause` while its stage was run."""

    def __init__(self, node: Node, cause: Exception) -> None:
        super().__init__(node.id)
        self.node, self.cause = node, cause


class CapturedCall(Protocol):
    """One node's call, as it was."""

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
        """The default of each of its operator's arguments that has one."""

    def target_repr(self) -> str:
        """Its target as `from_node` spells it."""


class Snapshot(Protocol):
    """One live stage. A `graph` argument is that stage, or a copy of it in another Document."""

    @property
    def calls(self) -> Mapping[str, CapturedCall]:
        """By node id."""

    @property
    def is_reference(self) -> bool:
        """Whether it computes more than the stage before, so later ones are compared with it."""

    def apart(self) -> AbstractContextManager[Any]:
        """In it, our own ops escape a compiler that calls us under a fake or a tracing mode."""

    def check_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Raises FxvizError unless the stage can be called with these."""

    def copied(self, inputs: Any) -> Any:
        """A nested value with copies of its tensors, which a later write cannot reach."""

    def run(
        self, graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], evaluate: Evaluate
    ) -> RunOutput:
        """Runs on copies, and from one seed. Raises NodeFailure, or FxvizError for the inputs."""

    def weights_read(self, graph: Graph) -> Iterator[tuple[str, dict[Hashable, Any]]]:
        """Each op's id and its weights, by a key that is the same in stages that share them."""

    def called_module(self, id: str) -> Any:
        """The module that a node calls, as it was. It shares the model's weights."""

    def to_fx(self, graph: Graph) -> GraphModule:
        """A new module that computes what the stage, or one of its subgraphs, computed."""

    def is_of(self, source: Any) -> bool:
        """Whether the stage, or one of its subgraphs, was read from this module's graph."""

    def shares_source(self, other: Snapshot) -> bool:
        """Whether both stages were read from one live graph, which was edited in between."""

    def take_checksums(self, seen: dict[Any, Any] | None) -> None:
        """Lets later writes to the weights be noticed. Stages that share weights share `seen`.

        `seen` is None for a stage that will be released, whose checksums only serve matching.
        """

    def release(self, graph: Graph, release: Releaser) -> None:
        """Stop holding the live graph and its weights. It can still be matched, but not run."""

    def checksums(self, id: str) -> list[int]:
        """Those of a node's own weights, if they were taken."""

    def weights_differ(self, mine: Node, theirs: Node) -> bool:
        """Whether a node of this stage and one of another live stage hold different weights."""

    def changed_weight(self, checksums: dict[Any, int], last: bool) -> str | None:
        """The id of a node whose weights were written after the stage was read."""
