"""A graph: its nodes, what is known of them, and its place among a Document's stages."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .bulk import in_bulk, make_old
from .errors import FxvizError, NotFoundError, suggest
from .node import Node
from .outline import MadeBy
from .parts import Block, Overlay, Ref
from .privacy import printable

if TYPE_CHECKING:
    import torch

    from .annotations import Annotations
    from .change import Change
    from .snapshot import Snapshot
    from .verdict import StageVerdict

__all__ = ["Graph", "Node"]


class Graph:
    """The record of one graph. Users hold its subclass `fxviz.Graph`, which lists its members."""

    def __init__(
        self, name: str, kind: str, path: tuple[str, ...] = (), caller: Node | None = None
    ) -> None:
        self.name = name
        self.kind = kind
        self.path = path
        self.caller = caller
        self.root: Graph = caller.graph.root if caller else self
        self.nodes: list[Node] = []
        # For a subgraph: the inner value behind each output of its caller.
        self.results: list[Ref | None] = []
        # The least and greatest value of each symbolic size. None is unbounded.
        self.ranges: dict[str, tuple[int | None, int | None]] = {}
        # The lines round each frame of `Node.source`, by file and line number.
        self.lines: dict[str, dict[int, str]] = {}
        self.overlays: dict[str, Overlay] = {}
        self.warnings: list[str] = []
        self.on_load: list[Callable[[Graph], None]] = []
        # Tables for the Summary tab, by title.
        self.summary: dict[str, Block] = {}
        # Whether its nodes' `status` says what became of them in a later stage.
        self.inherits_status = False
        # Whether it was made from the stage before with no new decisions about delegation.
        self.keeps_decisions = False
        # What a source keeps for its own later use, under the class of that record. Never saved.
        self.extras: dict[type, Any] = {}
        # What each analysis has added, by its name, and the names of the user's own overlays.
        self.annotations: dict[str, Annotations] = {}
        self.user_overlays: set[str] = set()
        # What the last run found about this stage.
        self.ruling: StageVerdict | None = None
        # How long the pass took that made this stage, if it was timed.
        self.seconds: float | None = None
        # That pass and its place in the outline, if it was recorded with `passes=True`.
        self.made_by: MadeBy | None = None
        # Its index in its Document, and the changes there that lead to it and away from it.
        self.place = 0
        self.incoming: Change | None = None
        self.outgoing: list[Change] = []
        # What a reader keeps of a live source for later matching and running. Never saved.
        self.snapshot: Snapshot | None = None
        # The files and folders that it was read from, which no write may replace. Never saved.
        self.read_from: tuple[os.PathLike[str], ...] = ()

    def defer(self, loader: Callable[[Graph], None]) -> None:
        """Leave this graph unread until it is used. `loader` then fills it."""
        self._loader = loader
        for name in (*_DEFERRED, "by_id", "positions", "_by_live"):
            vars(self).pop(name, None)

    def _load(self) -> None:
        loader, warnings = vars(self).pop("_loader"), self.warnings[:]
        try:
            self.nodes, self.ranges, self.lines, self.overlays, self.summary = [], {}, {}, {}, {}
            with in_bulk():
                for step in (loader, *self.on_load):
                    step(self)
                make_old()
        except BaseException:  # After Ctrl + C, a part must not pass for the whole.
            self.defer(loader)
            self.warnings = warnings
            raise

    @property
    def loaded(self) -> bool:
        return "nodes" in vars(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in _DEFERRED or "_loader" not in vars(self):
                raise AttributeError(f"'Graph' object has no attribute {name!r}")
            self._load()
            return vars(self)[name]

    @property
    def prefix(self) -> str:
        """What stands before a node's name in its id."""
        return f"{self.caller.id}/{self.name}/" if self.caller else ""

    def walk(self) -> Iterator[Node]:
        """Go through every node, nested ones included.

        Yields:
            Each node, followed by the nodes of its subgraphs.

        Example:
            ```python
            fallbacks = [node for node in graph.walk() if node.status == "fallback"]
            ```
        """
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()

    @cached_property
    def by_id(self) -> dict[str, Node]:
        return {node.id: node for node in self.walk()}

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each node's place in `walk()`."""
        return {id: position for position, id in enumerate(self.by_id)}

    def link_users(self) -> None:
        """Fill in `users`, once `nodes` is complete."""
        by_id = {node.id: node for node in self.nodes}
        for node in self.nodes:
            for _, ref in node.refs:
                used = by_id.get(ref.node)
                if used is not None and (not used.users or used.users[-1] != node.id):
                    used.users.append(node.id)

    def __getitem__(self, id: str) -> Node:
        """Find a node at any depth by its id.

        Raises:
            FxvizError: If there is none. It is a `LookupError` too, and offers the nearest ids.
        """
        if isinstance(id, str):
            node = self.by_id.get(id) or self.by_id.get(self.prefix + id)
            if node is not None:
                return node
        hint = suggest(id, self.by_id) or " Its ids are [node.id for node in graph.walk()]."
        raise NotFoundError(f"The graph {self.name!r} has no node {id!r}.{hint}")

    def find(self, which: Any) -> Node:
        """The node that an id, a Node or a live node means."""
        if isinstance(which, str | Node):
            return self[which if isinstance(which, str) else which.id]
        node = self._by_live.get(id(which))
        return node or self[getattr(which, "name", which)]

    @cached_property
    def _by_live(self) -> dict[int, Node]:
        return {id(node.live): node for node in self.walk() if node.live is not None}

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and (id in self.by_id or self.prefix + id in self.by_id)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def to_fx(self) -> torch.fx.GraphModule:
        """Make a new, runnable GraphModule of this stage.

        Returns:
            A module that takes the user's tensors in the order in which they were given,
            flattened, and returns the user's results. Running it leaves the model as it was.

        Raises:
            FxvizError: If the graph was not read from a live model or FX graph.

        Example:
            ```python
            module = fxviz.load(model, (x,)).graphs[0].to_fx()
            module(x)
            ```
        """
        if self.root.snapshot is None:
            raise FxvizError(
                f"The graph {self.name!r} holds no weights, as one from a file does not, so it "
                "cannot be run. Call to_fx() on a stage that was read from a live model or graph."
            )
        return self.root.snapshot.to_fx(self)

    def __repr__(self) -> str:
        size = f"{len(self.nodes):,} nodes" if self.loaded else "not read yet"
        return printable(f"<Graph {self.name!r}: {size}>")


_DEFERRED = ("nodes", "ranges", "lines", "overlays", "summary")
