"""Finds the stage that a live graph came from, and adds the graph as a stage after that one.

A script may work on several models, methods and partitions at once, and upstream hands copies from
pass to pass. So a graph is recognised by its fingerprint. One whose fingerprint is unchanged stays
at its stage, and any other becomes a new stage.

With `every_pass`, stages form a tree: each follows the stage that it is most closely related to.
Without it, the user chooses the stages, and those of one method form a line.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..matching.linking import compose, match, match_part
from ..matching.outcome import partition_names
from ..matching.pipeline import Pipeline
from ..model.bulk import in_bulk
from ..model.change import Change
from ..model.contents import Contents
from ..model.graph import Graph
from ..model.outline import PARTITION, IdlePass, MadeBy
from ..model.released import Releaser
from .indexes import Path, Paths, Seen, SeenGraphs
from .journal import Journal, add_idle, failed_stage
from .listener import Listener, MoveHooks

if TYPE_CHECKING:
    from .fingerprint import Fingerprint

Read = Callable[[Any, Graph | None], Contents]
# How many methods have node hooks at once. Each step looks at all of them.
_MOST_HOOKED = 16


class Lineage:
    def __init__(
        self,
        pipeline: Pipeline,
        read: Read,
        listeners: Sequence[Listener],
        journal: Journal | None,
        every_pass: bool,
    ) -> None:
        self.pipeline, self.read, self._listeners = pipeline, read, listeners
        self.journal, self.every_pass = journal, every_pass
        # False while the first source is read, when no listener has started.
        self.is_listening = False
        self.seen, self._paths = SeenGraphs(), Paths(pipeline.graphs)
        # The stages that a new source follows, as an ordered set: the last stage of each method.
        self._ends: dict[Graph, None] = {}
        # How many of the pipeline's stages have let go of their live graphs.
        self._released = 0
        self._hooks: dict[Seen, MoveHooks] = {}
        self.hook_warnings: list[str] = []
        # A partition's first stage is kept only if a pass changes it. Until then it waits here.
        self._waiting: dict[Graph, Seen] = {}
        self._partitions: dict[Graph, int] = {}

    @in_bulk()
    def fingerprint(
        self, source: Any, near: Seen | None = None, function: Any = None
    ) -> Fingerprint | None:
        """Take the fingerprint of an FX source. Any other source has none."""
        if source is None or "torch" not in sys.modules:
            return None
        from .fingerprint import fingerprint_of

        # Reading every weight round each pass is slow, so only `every_pass` pays for it.
        return fingerprint_of(
            source, near.fingerprint if near else None, function if self.every_pass else None
        )

    def related_stages(
        self, fingerprint: Fingerprint, roots: Iterable[Graph] | None = None, path: Path = ()
    ) -> list[Seen]:
        """List the graphs that this one is most likely a copy or a result of, the latest first."""
        near = self.seen.candidates(fingerprint, roots)
        near = [seen for seen in near if not path or seen.stage.path == path]
        scores = [fingerprint.closeness(seen.fingerprint) for seen in near]
        best = max(scores, default=0)
        return [seen for seen, score in zip(near, scores, strict=True) if best and score == best]

    def end_for(self, fingerprint: Fingerprint, method: str | None, is_new: bool) -> Graph | None:
        """Find the last stage of a graph's method, or None for a method that has no stage yet.

        Managers do not tell a pass which method it runs on. `is_new` says that the pass has not
        run before, so that it cannot have gone on to a second method.
        """
        if method and (named := self._paths.stages((method,))) and named[-1] in self._ends:
            return named[-1]
        known = self.seen.of(fingerprint.graph)
        only = next(iter(self._ends)) if len(self._ends) == 1 else None
        if only and (known or not fingerprint.has_history or (is_new and not method)):
            return only
        related = [known] if known else self.related_stages(fingerprint)
        # One program may serve two methods, which then take turns.
        lines = [self._paths.stages(seen.stage.path) for seen in reversed(related)]
        return (only or min(lines, key=len)[-1]) if lines else None

    def hook(self, seen: Seen | None) -> None:
        """Collect the moves in this graph, and in the other methods' last graphs, from now on."""
        ends = map(self.seen.at, islice(reversed(self._ends), _MOST_HOOKED))
        wanted = dict.fromkeys(filter(None, (seen, *(() if self.every_pass else ends))))
        self.unhook(self._hooks.keys() - wanted)
        for each in wanted.keys() - self._hooks.keys():
            self._hooks[each] = MoveHooks(each.fingerprint.modules, each.moves, self.hook_warnings)

    def unhook(self, graphs: Iterable[Seen] | None = None) -> None:
        for seen in list(self._hooks if graphs is None else graphs):
            self._hooks.pop(seen).detach()

    def stay(self, seen: Seen, fingerprint: Fingerprint) -> Seen:
        """Note that a graph makes the same calls as `seen`, and so needs no stage of its own."""
        return self.seen.add(
            Seen(seen.stage, fingerprint, seen.base, seen.root, retrace=seen.retrace)
        )

    @in_bulk()
    def keep_edits(
        self, name: str, fingerprint: Fingerprint, seen: Seen, made_by: MadeBy | None
    ) -> Seen:
        """Add what happened to a graph between two passes, unless it changed no node or weight.

        Pass managers trace a graph again, which may reorder its nodes or lift its weights, and
        `program.module()` adds a guard on its inputs.
        """
        if fingerprint.same(seen.fingerprint):
            return self.stay(seen, fingerprint)
        stage = self.read(fingerprint.source, seen.stage)
        if fingerprint.may_be_retrace_of(seen.fingerprint):
            change = self._link(seen, stage.graphs[0])
            if all(link.kind in ("kept", "wiring") for link in change.links):
                now = Seen(seen.stage, fingerprint, fingerprint, seen.root, retrace=change)
                return self.seen.add(now)
        return self.keep(name, fingerprint, seen, made_by, stage)

    def release(self) -> Releaser:
        """Stop holding live graphs and weights. The stages can then be linked to, but not run."""
        release = Releaser()
        for graph in self.pipeline.graphs[self._released :]:
            if graph.snapshot:
                graph.snapshot.release(graph, release)
        self._released = len(self.pipeline.graphs)
        hooked = list(self._hooks)
        self.unhook()  # The hooks hold the nodes that they have looked up.
        for seen in (*self.seen.held.values(), *hooked):
            seen.fingerprint.release(release)
            seen.base.release(release)
            seen.moves.clear()
            if seen.retrace and (snapshot := seen.retrace.after.snapshot):
                snapshot.release(seen.retrace.after, release)
        self.seen.held.clear()
        self.hook(next(iter(hooked), None))
        for listener in self._listeners:
            with listener.reporting():
                listener.release(release)
        return release

    def forget(self, seen: Seen) -> None:
        """Let go of a copy that no stage was read from. Its fingerprint finds its stage again."""
        if seen.fingerprint.graph is not seen.base.graph:
            self.seen.remove(seen)

    @in_bulk()
    def keep(
        self,
        name: str,
        fingerprint: Fingerprint,
        before: Seen | None,
        made_by: MadeBy | None,
        stage: Contents | None = None,
        method: str | None = None,
    ) -> Seen:
        """Add a graph as a stage after `before`. `stage` is the graph if it has been read."""
        earlier = before.stage if before else None
        stage = stage or self.read(fingerprint.source, earlier)
        (graph,) = stage.graphs
        if self.every_pass:
            graph.made_by = made_by
            graph.path = earlier.path if earlier else self._paths.free(graph.path[-1:])[0]
            self._ends.clear()
        else:
            unnamed = f"method {len(self._ends) + 1}" if self._ends else "forward"
            graph.path = earlier.path if earlier else (method or unnamed,)
            self._ends.pop(earlier or graph, None)
            name += f": {graph.path[-1]}" if self._ends else ""
        self._ends[graph] = None
        if before and before.root.kind == PARTITION:
            _as_partition(graph)
        self._describe([graph], [earlier] if earlier else [])
        if before:
            self._admit(before.root)
        self.pipeline.branch(name, stage, earlier, lambda _, new: self._link(before, new))
        return self.seen.add(
            Seen(graph, fingerprint, fingerprint, before.root if before else graph)
        )

    @in_bulk()
    def keep_source(self, name: str, source: Any) -> None:
        """Add whatever the user gave to `step`, which may hold several graphs or no live one."""
        known, last = self.seen.of(source), self.seen.last()
        near = known or (last if len(self._ends) == 1 else None)
        stage = self.read(source, near.stage if near else None)
        found = {graph: self._fingerprint_of_stage(graph, near) for graph in stage.graphs}
        live = {graph: each for graph, each in found.items() if each and not stage.changes}
        if self.every_pass and live == found:
            for graph, fingerprint in live.items():
                before = self.seen.of(fingerprint.graph)
                before = before or next(iter(self.related_stages(fingerprint)), None)
                if len(live) == 1:
                    self.hook(self.keep(name, fingerprint, before or last, None, stage))
                else:
                    part = Contents([graph], warnings=graph.warnings)
                    self.hook(self.keep(f"{name}: {graph.name}", fingerprint, before, None, part))
            return
        if len(live) == len(found) == 1 and (known or len(self._ends) > 1):
            (fingerprint,) = live.values()
            if before := self.seen.at(self.end_for(fingerprint, None, False)):
                self.hook(self.keep(name, fingerprint, before, None, stage))
                return
        if self.is_listening:
            self._describe(stage.graphs, list(self._ends))
        self._append(self.pipeline, name, stage)
        self._ends = dict.fromkeys(self.pipeline.latest)
        for graph in self._ends:
            if taken := found[graph]:
                self.seen.add(Seen(graph, taken, taken, graph))
        self.hook(None)

    def _append(self, pipeline: Pipeline, name: str, stage: Contents) -> None:
        """Link a source's graphs to the methods' last stages, as `fxviz.compare` would."""

        def link(old: Graph, new: Graph) -> Change:
            seen = self.seen.at(old)
            return self._link(seen, new) if seen else match(old, new)

        pipeline.latest = list(self._ends)
        pipeline.add(name, stage, link)

    def _fingerprint_of_stage(self, stage: Graph, near: Seen | None) -> Fingerprint | None:
        # A module that was read with an earlier stage's program takes its weights from there.
        near = near if stage.kind == "exported_program" else None
        live = _live_source(stage)
        return self.fingerprint(live, self.seen.of(live) or near)

    def _describe(self, graphs: Sequence[Graph], earlier: Sequence[Graph]) -> None:
        for listener in self._listeners:
            with listener.reporting():
                if len(graphs) == 1 and graphs[0].kind == PARTITION:
                    listener.describe_partition(graphs[0])
                else:
                    listener.describe(graphs, earlier)

    def keep_unchanged(self, name: str, seen: Seen, made_by: MadeBy) -> None:
        """Add a copy of a graph's last stage, for a pass that edited the graph and then failed."""
        graph, change = failed_stage(seen.stage, made_by)
        self._admit(seen.root)
        self.pipeline.branch(name, Contents([graph]), seen.stage, lambda *_: change)

    def _link(self, before: Seen | None, graph: Graph) -> Change:
        assert before is not None
        start = before.retrace.after if before.retrace else before.stage
        old, moves = before.fingerprint.with_live_nodes(start, before.base), before.moves
        live = _live_source(graph)
        # A pass may edit its graph and then return a copy, whose history names the edited nodes.
        if moves and getattr(live, "graph", live) is not before.fingerprint.graph:
            now = self.fingerprint(before.fingerprint.owner, before)
            assert now is not None
            (edited,) = self.read(now.source, before.stage).graphs
            change = compose(match(old, edited, moves), match(edited, graph))
        else:
            change = match(old, graph, moves)
        change = change if old is start else Change(start, graph, change.links)
        return compose(before.retrace, change) if before.retrace else change

    def with_edits(self, name: str, source: Any) -> Pipeline:
        """Return a longer copy of the pipeline if `source` has been edited since its last stage."""
        if seen := self.seen.of(source):
            fingerprint = self.fingerprint(source, seen)
            if not fingerprint or fingerprint.same(seen.fingerprint):
                return self.pipeline
            longer, stage = self.pipeline.copy(), self.read(fingerprint.source, seen.stage)
            stage.graphs[0].path = seen.stage.path
            name += f": {seen.stage.path[-1]}" if len(self._ends) > 1 else ""
            longer.branch(name, stage, seen.stage, lambda _, new: self._link(seen, new))
            return longer
        if self.every_pass or source is None or not any(end.snapshot for end in self._ends):
            return self.pipeline
        longer, stage = self.pipeline.copy(), self.read(source, None)
        self._append(longer, name, stage)
        is_edited = any(map(self._is_edited, longer.changes[len(self.pipeline.changes) :]))
        return longer if is_edited else self.pipeline

    def _is_edited(self, change: Change) -> bool:
        live = _live_source(change.after)
        if (seen := self.seen.of(live)) and (fingerprint := self.fingerprint(live, seen)):
            return not fingerprint.same(seen.fingerprint)
        # An eager model is traced anew, and a NIR graph has no fingerprint.
        return any(link.kind != "kept" for link in change.links)

    def count_partition(self, whole: Seen) -> int:
        """Return the number of a graph's next partition, after an earlier partitioner's."""
        if whole.stage not in self._partitions:
            self._partitions[whole.stage] = len(partition_names(whole.stage))
        self._partitions[whole.stage] += 1
        return self._partitions[whole.stage]

    def open_partition(self, fingerprint: Fingerprint, whole: Seen, made_by: MadeBy) -> Seen:
        (graph,) = self.read(fingerprint.source, None).graphs
        graph.name, graph.path, graph.made_by = made_by.name, whole.stage.path, made_by
        _as_partition(graph)
        self._waiting[graph] = whole
        return self.seen.add(Seen(graph, fingerprint, fingerprint, graph))

    def _admit(self, root: Graph) -> None:
        if whole := self._waiting.pop(root, None):
            self.pipeline.branch(root.name, Contents([root]), whole.stage, match_part)

    def close_partition(self, root: Graph) -> None:
        if self._waiting.pop(root, None) and root.made_by:
            self._add_idle(root.path, root.made_by.idle_after)
        self.seen.remove_root(root)

    def idle(self, seen: Seen, record: IdlePass) -> None:
        """Note a pass that changed nothing, after the last stage of its graph's method."""
        if seen.root in self._waiting:
            add_idle(seen.root, [record])
        else:
            self._add_idle(seen.stage.path, [record])

    def _add_idle(self, path: Path, records: Sequence[IdlePass]) -> None:
        add_idle(graph := self._paths.stages(path)[-1], records)
        if self.journal:
            self.journal.amend(graph, records)

    def name_methods(self, methods: Mapping[str, Seen]) -> None:
        """Move each program's stages to its method's path, now that the method is known."""
        paths = [seen.stage.path for seen in methods.values()]
        if [path[-1] for path in paths] == list(methods) and len({p[:-1] for p in paths}) == 1:
            return
        owners: dict[Graph, str] = {}
        for method, seen in methods.items():
            for graph in _stages_up_to(seen.stage):
                owners.setdefault(graph, method)
                for part in _partitions_of(graph):
                    owners.setdefault(part, method)
        self._paths.move(owners, list(methods))
        if self.journal:
            for graph in owners:
                self.journal.amend(graph)


def _live_source(stage: Graph) -> Any:
    """Return the program, module or FX graph that a stage was read from, or None."""
    level = getattr(stage.snapshot, "levels", {}).get("")
    if level is None:
        return None
    held = (level.program, level.owner)
    return next((h for h in held if getattr(h, "graph", None) is level.source), level.source)


def _stages_up_to(graph: Graph) -> Iterator[Graph]:
    yield graph
    while graph.incoming:
        yield (graph := graph.incoming.before)


def _partitions_of(graph: Graph) -> Iterator[Graph]:
    for change in graph.outgoing:
        if change.after.kind == PARTITION:
            yield change.after
            yield from _partitions_of(change.after)


def _as_partition(graph: Graph) -> None:
    """Clear the partitioner's tags from a partition, since a backend's pass delegates nothing."""
    graph.kind = PARTITION
    for node in graph.by_id.values():
        node.status = node.backend = node.partition = node.reason = None
