"""Which stage each live graph stands at, when passes are seen and nobody says what follows what.

A script may have several models, methods and partitions under way, and upstream hands on copies.
So each graph is known by its *print*, which is much cheaper to take than a stage is to read. One
whose print is unchanged stays at its stage. Any other becomes a stage, linked to its nearest kin.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from ..matching.linking import compose, match, match_part
from ..matching.outcome import partition_names
from ..matching.pipeline import Pipeline
from ..matching.rewrites import Move
from ..schema.bulk import in_bulk
from ..schema.change import Change, Link
from ..schema.contents import Contents
from ..schema.copies import copy_graph
from ..schema.graph import Graph
from ..schema.passes import PARTITION, IdlePass, MadeBy
from .listener import Listener, Print

Read = Callable[[Any, Graph | None], Contents]


@dataclass(eq=False)
class Seen:
    """A live graph, as it was when it was last looked at."""

    stage: Graph
    print: Print
    # The print of the graph that the stage was read from. Idle passes may have copied it since.
    base: Print
    # The first stage of its model, or of its partition.
    root: Graph
    # The uses that have moved in it since.
    moves: list[Move] = field(default_factory=list)


class Lineage:
    def __init__(self, pipeline: Pipeline, read: Read, listeners: Sequence[Listener]) -> None:
        self.pipeline, self._read, self._listeners = pipeline, read, listeners
        # By the id() of the live graph, which each print holds, the most recently seen last.
        self._known: dict[int, Seen] = {}
        self._followed: Seen | None = None
        # A partition's first stage is kept only if a pass changes it. Until then it waits here.
        self._waiting: dict[Graph, Seen] = {}
        self._partitions: dict[Graph, int] = {}

    def print_of(self, source: Any, near: Seen | None, hint: Any = None) -> Print | None:
        found = (
            each.print_of(source, near.print if near else None, hint) for each in self._listeners
        )
        return next(filter(None, found), None)

    def known(self, source: Any) -> Seen | None:
        return self._known.get(id(getattr(source, "graph", source)))

    def live_of(self, stage: Graph) -> Any:
        found = (each.live_of(stage) for each in self._listeners)
        return next((live for live in found if live is not None), None)

    def last(self) -> Seen | None:
        return next(reversed(self._known.values()), None)

    def kin_of(
        self, print: Print, roots: Iterable[Graph] | None = None, path: tuple[str, ...] = ()
    ) -> Seen | None:
        """The graph that this one is a copy of, or was made from. A tie goes to the later."""
        allowed = None if roots is None else set(roots)
        near = [s for s in reversed(self._known.values()) if allowed is None or s.root in allowed]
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

    def stay(self, seen: Seen, print: Print) -> Seen:
        return self._remember(Seen(seen.stage, print, seen.base, seen.root))

    def _remember(self, seen: Seen) -> Seen:
        self._known.pop(id(seen.print.graph), None)
        self._known[id(seen.print.graph)] = seen
        return seen

    def forget(self, seen: Seen) -> None:
        """Lets go of a copy that no stage was read from. If it comes back, it is found as kin."""
        if seen.print.graph is not seen.base.graph and self.known(seen.print) is seen:
            del self._known[id(seen.print.graph)]

    def read(self, source: Any, before: Seen | None) -> Contents:
        return self._read(source, before.stage if before else None)

    @in_bulk()
    def keep(
        self,
        name: str,
        print: Print,
        before: Seen | None,
        made_by: MadeBy | None,
        stage: Contents | None = None,
    ) -> Seen:
        """Makes a stage of a graph. `stage` is for one that has been read already."""
        self.follow(self._followed)
        stage = stage or self.read(print.source, before)
        (graph,) = stage.graphs
        graph.made_by = made_by
        graph.path = before.stage.path if before else self._free_paths(graph.path[-1:], ())[0]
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
        return self._remember(Seen(graph, print, print, before.root if before else graph))

    def repeat(self, name: str, seen: Seen, made_by: MadeBy) -> None:
        """Makes another stage of a graph as it was, which its live nodes no longer are."""
        graph = copy_graph(seen.stage)
        graph.made_by, graph.seconds = made_by, None
        links = [Link("kept", (id,), (id,), "identity") for id in graph.by_id]
        self._admit(seen.root)
        self.pipeline.branch(name, Contents([graph]), seen.stage, lambda a, b: Change(a, b, links))

    def _link(self, before: Seen | None, graph: Graph, print: Print) -> Change:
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

    def open_partition(self, name: str, print: Print, whole: Seen, made_by: MadeBy) -> Seen:
        (graph,) = self.read(print.source, None).graphs
        graph.name, graph.path, graph.made_by = name, whole.stage.path, made_by
        _as_partition(graph)
        self._waiting[graph] = whole
        return self._remember(Seen(graph, print, print, graph))

    def _admit(self, root: Graph) -> None:
        if whole := self._waiting.pop(root, None):
            self.pipeline.branch(root.name, Contents([root]), whole.stage, match_part)

    def close_partition(self, root: Graph) -> None:
        if self._waiting.pop(root, None) and root.made_by:
            self._fold(root.path, root.made_by.idle_after)
        self._known = {key: seen for key, seen in self._known.items() if seen.root is not root}

    def idle(self, seen: Seen, record: IdlePass) -> None:
        if seen.root in self._waiting:
            _add_idle(seen.root, [record])
        else:
            self._fold(seen.stage.path, [record])

    def _fold(self, path: tuple[str, ...], records: Sequence[IdlePass]) -> None:
        _add_idle(next(g for g in reversed(self.pipeline.graphs) if g.path == path), records)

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
        free = dict(zip(methods, self._free_paths(list(methods), owners), strict=True))
        for graph, method in owners.items():
            graph.path = free[method]

    def _free_paths(self, methods: Sequence[str], moving: Iterable[Graph]) -> list[tuple[str, ...]]:
        taken = {graph.path for graph in set(self.pipeline.graphs).difference(moving)}
        models = ((f"model {number}",) if number > 1 else () for number in itertools.count(1))
        choices = ([(*model, method) for method in methods] for model in models)
        return next(paths for paths in choices if taken.isdisjoint(paths))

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


def _add_idle(graph: Graph, records: Sequence[IdlePass]) -> None:
    made_by = graph.made_by or MadeBy(graph.name)
    graph.made_by = replace(made_by, idle_after=(*made_by.idle_after, *records))


def _as_partition(graph: Graph) -> None:
    """Its nodes still bear the partitioner's tags, but a backend's own pass delegates nothing."""
    graph.kind = PARTITION
    for node in graph.by_id.values():
        node.status = node.backend = node.partition = node.reason = None
