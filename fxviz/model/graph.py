"""The records of a node, of a graph, and of the links between the nodes of two stages.

They are in one file because each refers to the others.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from .bulk import in_bulk, make_old
from .errors import FxvizError, NotFoundError, suggest
from .outline import PARTITION, MadeBy
from .parts import (
    Block,
    Frame,
    Kernel,
    Look,
    Note,
    Overlay,
    Ref,
    Role,
    Scope,
    StageVerdict,
    Status,
    Value,
)
from .privacy import printable
from .snapshot import Snapshot

if TYPE_CHECKING:
    import torch

LinkKind = Literal["kept", "modified", "replaced", "added", "removed", "elsewhere", "wiring"]
Evidence = Literal["hook", "identity", "from_node", "debug_handle", "provenance", "structure"]

# The members that a graph with a loader has only once they are first used.
_DEFERRED = ("nodes", "ranges", "lines", "overlays", "summary")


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
        return _history(self)

    def __repr__(self) -> str:
        outputs = f" -> {', '.join(map(str, self.outputs))}" if self.outputs else ""
        return printable(f"<Node {self.id}: {self.target}{outputs}>")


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
        # The lines around each frame of `Node.source`, by file and line number.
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
        # Records that a reader or an analysis keeps, by their class. Only SourceFacts is saved.
        self.extras: dict[type, Any] = {}
        # The `Annotations` that each analysis added, which only `annotations.py` looks into.
        self.annotations: dict[str, Any] = {}
        # The `Finding`s that each analysis gave, by its name.
        self.findings: dict[str, list[Any]] = {}
        # The names of the overlays that the user added.
        self.user_overlays: set[str] = set()
        # What the last run found about this stage.
        self.ruling: StageVerdict | None = None
        # How long the pass took that made this stage, if it was timed.
        self.seconds: float | None = None
        # That pass and its place in the outline, if it was recorded with `passes=True`.
        self.made_by: MadeBy | None = None
        # Its index in its Document, and the changes there that lead to it and away from it.
        self.place = 0
        self.incoming: StageLinks | None = None
        self.outgoing: list[StageLinks] = []
        # What a reader keeps of a live source for later matching and running. Never saved.
        self.snapshot: Snapshot[Graph, Node] | None = None
        # The files and folders that it was read from, which no write may replace. Never saved.
        self.read_from: tuple[os.PathLike[str], ...] = ()

    def defer(self, loader: Callable[[Graph], None]) -> None:
        """Leave this graph unread until it is used. `loader` then fills it."""
        self._loader = loader
        for name in (*_DEFERRED, "by_id", "positions", "_by_live"):
            vars(self).pop(name, None)

    def _load(self) -> None:
        loader, warnings = vars(self).pop("_loader"), self.warnings[:]
        findings = {author: found[:] for author, found in self.findings.items()}
        try:
            self.nodes, self.ranges, self.lines, self.overlays, self.summary = [], {}, {}, {}, {}
            with in_bulk():
                for step in (loader, *self.on_load):
                    step(self)
                make_old()
        except BaseException:  # After Ctrl + C, a half-read graph must not look complete.
            self.defer(loader)
            self.warnings, self.findings = warnings, findings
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
        """The start of the id of each of its nodes. It is empty at the top level."""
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
        """Find the node that an id, a Node or a live `fx.Node` refers to."""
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


class Link(Struct, frozen=True):
    """Nodes of one graph, and the nodes of the next that they became.

    Attributes:
        kind: `"kept"`, `"modified"`, `"replaced"`, `"added"` or `"removed"`. A call that is only
            spelled in another way is kept. `"elsewhere"` is for a node that went to another graph,
            such as the other half of a joint graph. `"wiring"` is for a node that one graph lacks
            and that computes nothing, such as a partition's call, its border or a lifted constant.
        before: The ids in the earlier graph. An added node has none.
        after: The ids in the later graph. A node that was removed or went elsewhere has none.
        evidence: How the link is known. `"structure"` means that it was inferred, and the viewer
            marks it with `≈`. The others were recorded.

    Example:
        ```python
        for link in change.links:
            if link.kind == "replaced":
                print(link.before, "became", link.after)
        ```
    """

    kind: LinkKind
    before: tuple[str, ...]
    after: tuple[str, ...]
    evidence: Evidence


class StageLinks(Protocol):
    """A `Change`, as a graph sees it. `change.py` imports this file, so it cannot be named here."""

    before: Graph
    after: Graph

    @property
    def linked(self) -> bool: ...
    @property
    def links(self) -> list[Link]: ...
    @property
    def by_before(self) -> dict[str, Link]: ...
    @property
    def by_after(self) -> dict[str, Link]: ...
    def node_counts(self) -> dict[str, int]: ...
    def describe(self, link: Link) -> str: ...


class Step(NamedTuple):
    """A node's counterparts in one stage, and how they came from the stage before.

    Attributes:
        graph: The stage.
        nodes: What the node was there, or became there.
        kind: The kind of the link that leads to them. It is None in a Document's first stage.
        evidence: How that link is known, or None likewise.
    """

    graph: Graph
    nodes: list[Node]
    kind: LinkKind | None
    evidence: Evidence | None

    @property
    def source(self) -> list[Frame]:
        """The frames of the first of these nodes that has any."""
        return next((node.source for node in self.nodes if node.source), [])

    def __repr__(self) -> str:
        return printable(self._text())

    def _spelling(self) -> str:
        """Name the new target of a call that was kept under another one."""
        change = self.graph.incoming
        if not change or self.kind != "kept" or len(self.nodes) != 1:
            return ""
        (node,) = self.nodes
        old = change.before.by_id[change.by_after[node.id].before[0]]
        return f" as {node.target}" if node.refs and old.target != node.target else ""

    def _text(self) -> str:
        names = ", ".join(node.id for node in self.nodes) or "nothing"
        if self.kind:
            how = f"{self.kind}{self._spelling()}, by {self.evidence}"
            return f"<{self.graph.name}: {names} ({how})>"
        where = "".join(f" at {frame.file}:{frame.line}" for frame in self.source[-1:])
        return f"<{self.graph.name}: {names}{where}>"


def _history(node: Node) -> list[Step]:
    steps: list[Step] = []
    graph, ids = node.graph.root, [node.id]
    while ids:
        change = graph.incoming
        links = links_of(change.by_after, ids) if change else []
        steps.insert(0, _step(graph, ids, links))
        graph, ids = change.before if change else graph, [id for k in links for id in k.before]
    pending = [(change, [node.id]) for change in node.graph.root.outgoing]
    for change, ids in pending:
        links = links_of(change.by_before, ids)
        later = [id for link in links for id in link.after]
        if not later and change.before.kind != change.after.kind == PARTITION:
            continue  # It is in some other partition, or in none.
        steps.append(_step(change.after, later, links))
        pending += [(following, later) for following in change.after.outgoing if later]
    return sorted(steps, key=lambda step: step.graph.place)


def links_of(index: dict[str, Link], ids: Iterable[str]) -> list[Link]:
    """Look up the links of some nodes in `by_before` or `by_after`. Each link is listed once."""
    return list({id(index[name]): index[name] for name in ids if name in index}.values())


def _step(graph: Graph, ids: list[str], links: list[Link]) -> Step:
    changed = next((link for link in links if link.kind != "kept"), links[0] if links else None)
    kind, evidence = (changed.kind, changed.evidence) if changed else (None, None)
    return Step(graph, [graph[id] for id in ids], kind, evidence)
