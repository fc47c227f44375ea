"""One node of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from .parts import Block, Frame, Kernel, Look, Note, Ref, Role, Scope, Status, Value
from .privacy import printable

if TYPE_CHECKING:
    from .graph import Graph
    from .history import Step


class Node(Struct, eq=False):
    """One node, as it was when its graph was read.

    Attributes:
        id: Its name at the top level, and `caller id/subgraph name/name` inside a subgraph.
        name: Its name in its own graph.
        graph: The graph or subgraph that holds it.
        op: FX's kind of node, such as `"call_function"`.
        target: What it calls, as text, such as `"aten.linear.default"`.
        role: `"input"`, `"parameter"`, `"buffer"`, `"constant"`, `"mutation"`, `"output"` or None.
        args: Its arguments by name, with a `Ref` for each other node's output.
        users: The ids of the nodes that read it.
        outputs: A `Value` for each of its results, where they are known.
        source: The user's frames that made it, outermost first.
        meta: The rest of its metadata, each entry as bounded text.
        subgraphs: The bodies that it calls, such as branches or a partition.
        status: `"delegated"`, `"fallback"`, `"partial"`, `"unknown"`, or None before any lowering.
        backend: The backend that runs it.
        partition: The partition that holds it.
        reason: Why it fell back, where that is known.
        live: The source's own node, or None for a file.

    Example:
        ```python
        node = graph["linear"]
        node.module, node.outputs[0].shape, node.values["flops"]
        ```
    """

    id: str
    name: str
    graph: Graph
    op: str
    target: str
    look: Look
    role: Role | None = None
    args: dict[str, Any] = {}
    # Each reference in `args`, in order, with the name of the argument that holds it.
    refs: Sequence[tuple[str, Ref]] = ()
    users: list[str] = []
    outputs: list[Value] = []
    scope: Scope | None = None
    source: list[Frame] = []
    meta: dict[str, str] = {}
    subgraphs: list[Graph] = []
    # For an input of a subgraph: the outer value that it stands for.
    outer: Ref | None = None
    status: Status | None = None
    backend: str | None = None
    partition: str | None = None
    reason: str | None = None
    notes: tuple[Note, ...] = ()
    blocks: tuple[Block, ...] = ()
    live: Any = None
    kernel: Kernel | None = None

    @property
    def inputs(self) -> list[str]:
        """The ids of the nodes that this one reads, each once, in the order of its arguments."""
        return list(dict.fromkeys(ref.node for _, ref in self.refs))

    @property
    def module(self) -> str:
        """The dotted path of the module that made this node. It is empty for the root."""
        return self.scope.path if self.scope else ""

    @property
    def module_class(self) -> str | None:
        """The name of that module's class, where the tracer kept it."""
        return self.scope.type if self.scope else None

    @property
    def values(self) -> dict[str, Any]:
        """This node's value in each overlay that has one for it."""
        overlays = self.graph.root.overlays
        return {name: o.values[self.id] for name, o in overlays.items() if self.id in o.values}

    def history(self) -> list[Step]:
        """Follow this node through the Document's stages.

        Returns:
            A step for each stage, in order, with what the node was there or became there. A step
            has `graph`, `nodes`, `kind`, `evidence` and `source`.

        Example:
            ```python
            doc.graphs[-1]["fused"].history()[0].source
            ```
        """
        from .history import history

        return history(self)

    def __repr__(self) -> str:
        outputs = f" -> {', '.join(map(str, self.outputs))}" if self.outputs else ""
        return printable(f"<Node {self.id}: {self.target}{outputs}>")
