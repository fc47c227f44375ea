"""Finds related graphs and free paths without a look at every stage, so recording stays linear."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..matching.rewrites import Move
from ..model.change import Change
from ..model.graph import Graph
from ..model.released import id_of

if TYPE_CHECKING:
    from .fingerprint import Fingerprint

Path = tuple[str, ...]

# How many of the latest graphs are compared with a new one, for each key and within one model.
_PER_KEY = 8
_PER_ROOT = 256


@dataclass(eq=False)
class Seen:
    """A live graph, as it was when it was last looked at."""

    stage: Graph
    fingerprint: Fingerprint
    # That of the graph that the stage was read from. Idle passes may have copied it since.
    base: Fingerprint
    # The first stage of its model, or of its partition.
    root: Graph
    # The uses that have moved in it since.
    moves: list[Move] = field(default_factory=list)
    # It is greater for one that was seen later.
    order: int = -1
    # If the graph was traced again with no node changed: from the stage to a reading of `base`.
    retrace: Change | None = None


class SeenGraphs:
    """Holds the latest `Seen` of each live graph."""

    def __init__(self) -> None:
        self._orders = itertools.count()
        self._by_order: dict[int, Seen] = {}
        self._by_id: dict[int, Seen] = {}
        self._by_stage: dict[Graph, dict[int, Seen]] = defaultdict(dict)
        self._by_root: dict[Graph, dict[int, Seen]] = defaultdict(dict)
        self._by_key: dict[Hashable, deque[int]] = defaultdict(lambda: deque(maxlen=_PER_KEY))
        # Most are replaced by the next pass, so keys are worked out only when they are needed.
        self._unindexed: dict[int, Seen] = {}
        # Those that still hold their live graph.
        self.held: dict[int, Seen] = {}

    def of(self, source: Any) -> Seen | None:
        graph = getattr(source, "graph", source)
        seen = self._by_id.get(id(graph))
        # A graph that was released and freed may have left its id() to another.
        return seen if seen and seen.fingerprint.graph is graph else None

    def at(self, stage: Graph | None) -> Seen | None:
        """Return the graph that was last seen at a stage."""
        return next(reversed(self._by_stage.get(stage, {}).values()), None) if stage else None

    def last(self) -> Seen | None:
        return next(reversed(self._by_order.values()), None)

    def add(self, seen: Seen) -> Seen:
        earlier = self.of(seen.fingerprint.graph)
        # One program may serve two methods.
        if earlier and earlier.stage.path == seen.stage.path:
            self.remove(earlier)
        seen.order = next(self._orders)
        self._by_id[id(seen.fingerprint.graph)] = seen
        for table in self._tables(seen):
            table[seen.order] = seen
        return seen

    def remove(self, seen: Seen) -> None:
        if self._by_id.get(key := id_of(seen.fingerprint.graph)) is seen:
            del self._by_id[key]
        for table in self._tables(seen):
            table.pop(seen.order, None)
        # The key would hold the live nodes of a partition that never became a stage.
        if not self._by_stage[seen.stage]:
            del self._by_stage[seen.stage]

    def remove_root(self, root: Graph) -> None:
        for seen in list(self._by_root[root].values()):
            self.remove(seen)
        del self._by_root[root]

    def _tables(self, seen: Seen) -> list[dict[int, Seen]]:
        groups = self._by_stage[seen.stage], self._by_root[seen.root]
        return [self._by_order, *groups, self._unindexed, self.held]

    def candidates(self, fingerprint: Fingerprint, roots: Iterable[Graph] | None) -> list[Seen]:
        """List the graphs that a fingerprint may be related to, the latest first."""
        if roots is not None:
            latest = (reversed(self._by_root.get(root, {})) for root in set(roots))
            orders = {order for each in latest for order in itertools.islice(each, _PER_ROOT)}
        else:
            for seen in self._unindexed.values():
                for key in seen.fingerprint.index_keys():
                    self._by_key[key].append(seen.order)
            self._unindexed.clear()
            orders = {n for key in fingerprint.search_keys() for n in self._by_key.get(key, ())}
        return [self._by_order[n] for n in sorted(orders, reverse=True) if n in self._by_order]


class Paths:
    """The stages on each path. The second model's paths start with "model 2", and so on."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        # The pipeline's own list, which grows.
        self._graphs = graphs
        self._places: dict[Graph, int] = {}
        self._stages: dict[Path, list[Graph]] = defaultdict(list)
        # By method: a number below which every model has that method.
        self._lowest: dict[str, int] = defaultdict(lambda: 1)

    def _catch_up(self) -> None:
        for graph in self._graphs[len(self._places) :]:
            self._places[graph] = len(self._places)
            self._stages[graph.path].append(graph)

    def stages(self, path: Path) -> list[Graph]:
        self._catch_up()
        return self._stages[path]

    def free(self, methods: Sequence[str]) -> list[Path]:
        """Give the paths of these methods in the first model that has none of them."""
        self._catch_up()
        for method in methods:
            while self._stages.get(_path(self._lowest[method], method)):
                self._lowest[method] += 1
        numbers = itertools.count(max(self._lowest[method] for method in methods))
        choices = ([_path(number, method) for method in methods] for number in numbers)
        return next(paths for paths in choices if not any(map(self._stages.get, paths)))

    def move(self, owners: Mapping[Graph, str], methods: Sequence[str]) -> None:
        """Put each graph on a free path for its method."""
        self._catch_up()
        for path in {graph.path for graph in owners}:
            self._stages[path] = [graph for graph in self._stages[path] if graph not in owners]
            number = path[0].removeprefix("model ") if path[1:] else "1"
            if number.isdecimal():
                self._lowest[path[-1]] = min(self._lowest[path[-1]], int(number))
        free = dict(zip(methods, self.free(methods), strict=True))
        for graph, method in owners.items():
            graph.path = free[method]
        for graph in sorted(
            filter(self._places.__contains__, owners), key=self._places.__getitem__
        ):
            self._stages[graph.path].append(graph)


def _path(number: int, method: str) -> Path:
    return (f"model {number}", method) if number > 1 else (method,)
