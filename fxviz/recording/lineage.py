"""Which stage each live graph stands at, when passes are seen and nobody says what follows what.

A script may have several models, methods and partitions under way, and upstream hands on copies.
So each graph is known by its *print*, which is much cheaper to take than a stage is to read. One
whose print is unchanged stays at its stage. Any other becomes a stage, linked to its nearest kin.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..matching.linking import compose, match, match_part
from ..matching.outcome import partition_names
from ..matching.pipeline import Pipeline
from ..model.bulk import in_bulk
from ..model.change import Change
from ..model.contents import Contents
from ..model.graph import Graph
from ..model.outline import PARTITION, IdlePass, MadeBy
from ..model.released import Releaser
from .indexes import Paths, Seen, SeenGraphs
from .journal import Journal, add_idle, failed_stage
from .listener import Fingerprint, Listener

Read = Callable[[Any, Graph | None], Contents]


class Lineage:
    def __init__(
        self, pipeline: Pipeline, read: Read, listeners: Sequence[Listener], journal: Journal | None
    ) -> None:
        self.pipeline, self._read, self._listeners = pipeline, read, listeners
        self.journal = journal
        self._known, self._paths = SeenGraphs(), Paths(pipeline.graphs)
        # How many of the pipeline's stages have let go of their live graphs.
        self._released = 0
        self._followed: Seen | None = None
        # A partition's first stage is kept only if a pass changes it. Until then it waits here.
        self._waiting: dict[Graph, Seen] = {}
        self._partitions: dict[Graph, int] = {}

    def print_of(self, source: Any, near: Seen | None, hint: Any = None) -> Fingerprint | None:
        found = (
            each.print_of(source, near.print if near else None, hint) for each in self._listeners
        )
        return next(filter(None, found), None)

    def known(self, source: Any) -> Seen | None:
        return self._known.of(getattr(source, "graph", source))

    def live_of(self, stage: Graph) -> Any:
        found = (each.live_of(stage) for each in self._listeners)
        return next((live for live in found if live is not None), None)

    def last(self) -> Seen | None:
        return self._known.last()

    def kin_of(
        self, print: Fingerprint, roots: Iterable[Graph] | None = None, path: tuple[str, ...] = ()
    ) -> Seen | None:
        """The graph that this one is a copy of, or was made from. A tie goes to the later."""
        near = self._known.candidates(print, roots)
        near = [seen for seen in near if not path or seen.stage.path == path]
        scores = [print.kinship(seen.print) for seen in near]
        return near[scores.index(max(scores))] if any(scores) else None

    def follow(self, seen: Seen | None) -> None:
        """Hears the uses that move in this graph from now on."""
        if self._followed:
            self._followed.moves += [move for each in self._listeners for move in each.moves()]
        self._followed = seen
        for listener in self._listeners:
            with listener.reporting():
                listener.follow(seen.print if seen else None)

    def stay(self, seen: Seen, print: Fingerprint) -> Seen:
        return self._known.add(Seen(seen.stage, print, seen.base, seen.root))

    def release(self) -> Releaser:
        """Stop holding live graphs and weights. The stages can then be linked to, but not run."""
        release = Releaser()
        for graph in self.pipeline.graphs[self._released :]:
            if graph.snapshot:
                graph.snapshot.release(graph, release)
        self._released = len(self.pipeline.graphs)
        for seen in filter(None, (*self._known.held.values(), self._followed)):
            seen.print.release(release)
            seen.base.release(release)
            seen.moves = []
        self._known.held.clear()
        for listener in self._listeners:
            with listener.reporting():
                listener.release(release)
        return release

    def forget(self, seen: Seen) -> None:
        """Lets go of a copy that no stage was read from. If it comes back, it is found as kin."""
        if seen.print.graph is not seen.base.graph:
            self._known.remove(seen)

    def read(self, source: Any, before: Seen | None) -> Contents:
        return self._read(source, before.stage if before else None)

    @in_bulk()
    def keep(
        self,
        name: str,
        print: Fingerprint,
        before: Seen | None,
        made_by: MadeBy | None,
        stage: Contents | None = None,
    ) -> Seen:
        """Makes a stage of a graph. `stage` is for one that has been read already."""
        self.follow(self._followed)
        stage = stage or self.read(print.source, before)
        (graph,) = stage.graphs
        graph.made_by = made_by
        graph.path = before.stage.path if before else self._paths.free(graph.path[-1:])[0]
        if before and before.root.kind == PARTITION:
            _as_partition(graph)
        for listener in self._listeners:
            with listener.reporting():
                if graph.kind == PARTITION:
                    listener.describe_part(graph)
                else:
                    listener.describe([graph], [before.stage] if before else [])
        if before:
            self._admit(before.root)
        earlier = before.stage if before else None
        self.pipeline.branch(name, stage, earlier, lambda *_: self._link(before, graph, print))
        return self._known.add(Seen(graph, print, print, before.root if before else graph))

    def repeat(self, name: str, seen: Seen, made_by: MadeBy) -> None:
        """Makes another stage of a graph as it was, which its live nodes no longer are."""
        graph, change = failed_stage(seen.stage, made_by)
        self._admit(seen.root)
        self.pipeline.branch(name, Contents([graph]), seen.stage, lambda *_: change)

    def _link(self, before: Seen | None, graph: Graph, print: Fingerprint) -> Change:
        assert before is not None
        old, moves = before.print.stand_in(before.stage, before.base), before.moves
        # A pass may edit its graph and then return a copy, whose chains name the edits.
        if moves and print.graph is not before.print.graph:
            now = self.print_of(before.print.owner, before)
            assert now is not None
            (edited,) = self.read(now.source, before).graphs
            change = compose(match(old, edited, moves), match(edited, graph))
        else:
            change = match(old, graph, moves)
        return Change(before.stage, graph, change.links)

    def count_partition(self, whole: Seen) -> int:
        """The number of its next partition, after those that an earlier partitioner made."""
        if whole.stage not in self._partitions:
            self._partitions[whole.stage] = len(partition_names(whole.stage))
        self._partitions[whole.stage] += 1
        return self._partitions[whole.stage]

    def open_partition(self, name: str, print: Fingerprint, whole: Seen, made_by: MadeBy) -> Seen:
        (graph,) = self.read(print.source, None).graphs
        graph.name, graph.path, graph.made_by = name, whole.stage.path, made_by
        _as_partition(graph)
        self._waiting[graph] = whole
        return self._known.add(Seen(graph, print, print, graph))

    def _admit(self, root: Graph) -> None:
        if whole := self._waiting.pop(root, None):
            self.pipeline.branch(root.name, Contents([root]), whole.stage, match_part)

    def close_partition(self, root: Graph) -> None:
        if self._waiting.pop(root, None) and root.made_by:
            self._fold(root.path, root.made_by.idle_after)
        self._known.remove_root(root)

    def idle(self, seen: Seen, record: IdlePass) -> None:
        if seen.root in self._waiting:
            add_idle(seen.root, [record])
        else:
            self._fold(seen.stage.path, [record])

    def _fold(self, path: tuple[str, ...], records: Sequence[IdlePass]) -> None:
        add_idle(graph := self._paths.last(path), records)
        if self.journal:
            self.journal.amend(graph, records)

    def name_methods(self, methods: Mapping[str, Seen]) -> None:
        """A program does not know which method it will be, so its stages are renamed when told."""
        paths = [seen.stage.path for seen in methods.values()]
        if [path[-1] for path in paths] == list(methods) and len({p[:-1] for p in paths}) == 1:
            return
        owners: dict[Graph, str] = {}
        for method, seen in methods.items():
            for graph in _ancestry(seen.stage):
                owners.setdefault(graph, method)
                for part in _partitions_of(graph):
                    owners.setdefault(part, method)
        self._paths.move(owners, list(methods))
        if self.journal:
            for graph in owners:
                self.journal.amend(graph)

    def with_edits(self, name: str, source: Any) -> Pipeline:
        """A longer pipeline if a known graph has been edited. This one is left as it is."""
        seen = self.known(source)
        print = seen and self.print_of(source, seen)
        if not seen or not print or print.same(seen.print):
            return self.pipeline
        self.follow(self._followed)
        longer, stage = self.pipeline.copy(), self.read(print.source, seen)
        stage.graphs[0].path = seen.stage.path
        longer.branch(name, stage, seen.stage, lambda _, new: self._link(seen, new, print))
        return longer


def _ancestry(graph: Graph) -> Iterator[Graph]:
    yield graph
    while graph.incoming:
        yield (graph := graph.incoming.before)


def _partitions_of(graph: Graph) -> Iterator[Graph]:
    for change in graph.outgoing:
        if change.after.kind == PARTITION:
            yield change.after
            yield from _partitions_of(change.after)


def _as_partition(graph: Graph) -> None:
    """Its nodes still bear the partitioner's tags, but a backend's own pass delegates nothing."""
    graph.kind = PARTITION
    for node in graph.by_id.values():
        node.status = node.backend = node.partition = node.reason = None
