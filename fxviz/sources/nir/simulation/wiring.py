"""The order in which a NIR graph's nodes are computed, with nested graphs opened.

Nodes outside a cycle take all steps at once. Those of one cycle are a group, which goes step by
step, and the edges that close the cycle are late: they carry the step before.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from ....schema.graph import Graph

Edges = Mapping[str, list[str]]


class Wiring(NamedTuple):
    groups: list[list[str]]
    # As (source, reader).
    late: set[tuple[str, str]]


def feeds_of(graph: Graph) -> dict[str, list[str]]:
    """The ids whose sum each node reads. A nested graph stands for its Output."""
    feeds = {node.id: [ref.node for _, ref in node.refs] for node in graph.walk()}
    for node in graph.walk():
        if inner := [each for subgraph in node.subgraphs for each in subgraph.nodes]:
            for port in (each for each in inner if each.role == "input"):
                feeds[port.id] += feeds[node.id]
            feeds[node.id] = [each.id for each in inner if each.role == "output"]
    return feeds


def wire(feeds: Edges, starts: list[str], delays: Collection[str]) -> Wiring:
    """`delays` hold a signal for a step or more, so a cycle through one needs no other wait."""
    readers: dict[str, list[str]] = {id: [] for id in feeds}
    for id, sources in feeds.items():
        for source in sources:
            readers[source].append(id)
    order = _flow(readers, [*starts, *feeds])
    seen: set[str] = set()
    # Kosaraju's algorithm: against the edges, each search finds just one cycle, or one node.
    groups = [group for id in order if (group := list(_finished(feeds, [id], seen)))]
    late: set[tuple[str, str]] = set()
    for index, group in enumerate(groups):
        if len(group) == 1 and group[0] not in feeds[group[0]]:
            continue
        inside = set(group)
        onward = {id: [r for r in readers[id] if r in inside and r not in delays] for id in group}
        groups[index] = _flow(onward, [id for id in order if id in inside])
        place = {id: position for position, id in enumerate(groups[index])}
        for id in group:
            late |= {(s, id) for s in feeds[id] if id in delays or place.get(s, -1) >= place[id]}
    return Wiring(groups, late)


def _flow(readers: Edges, starts: Iterable[str]) -> list[str]:
    """Each node before its readers, but for the edges that lead back to where a path has been."""
    return list(_finished(readers, starts, set()))[::-1]


def _finished(edges: Edges, starts: Iterable[str], seen: set[str]) -> Iterator[str]:
    """A depth-first search, which gives each node once all that it leads to has been given."""
    path: list[tuple[str | None, Iterator[str]]] = [(None, iter(starts))]
    while path:
        following = next((id for id in path[-1][1] if id not in seen), None)
        if following is not None:
            seen.add(following)
            path.append((following, iter(edges[following])))
        elif (done := path.pop()[0]) is not None:
            yield done
