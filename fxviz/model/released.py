"""Stand-ins for live nodes and graphs, which let the user's model be freed.

An FX node holds its graph, which holds its module and the weights. A recorder whose stages will
never be run keeps these stand-ins instead. They have all that is needed to link a later stage.
"""

from __future__ import annotations

import weakref
from typing import Any

_KEPT_META = ("from_node", "stack_trace", "debug_handle")


class Released:
    """A weak reference that remembers the id(), by which `from_node` names a graph."""

    __slots__ = ("id", "ref")

    def __init__(self, live: Any) -> None:
        self.id, self.ref = id(live), weakref.ref(live)


class ReleasedNode(Released):
    __slots__ = ("_graph", "meta", "name", "op", "target")

    def __init__(self, live: Any, graph: Released) -> None:
        super().__init__(live)
        self.name, self.op, self.target, self._graph = live.name, live.op, live.target, graph
        self.meta = {key: live.meta[key] for key in _KEPT_META if key in live.meta}

    @property
    def graph(self) -> Any:
        return resolved(self._graph)


class Releaser:
    """Gives each live object one stand-in, so that identity still tells two nodes apart."""

    def __init__(self) -> None:
        # The object is held for now, so that no other can take its id().
        self._made: dict[int, tuple[Any, Released]] = {}

    def __call__(self, live: Any) -> Any:
        if live is None or isinstance(live, Released):
            return live
        if id(live) not in self._made:
            self._made[id(live)] = live, Released(live)
        return self._made[id(live)][1]

    def node(self, live: Any) -> Any:
        if live is not None and not isinstance(live, Released) and id(live) not in self._made:
            self._made[id(live)] = live, ReleasedNode(live, self(live.graph))
        return self(live)


def resolved(value: Any) -> Any:
    """Return the object that a stand-in is for if it is still alive, or else the value itself."""
    live = value.ref() if isinstance(value, Released) else None
    return value if live is None else live


def id_of(value: Any) -> int:
    return value.id if isinstance(value, Released) else id(value)
