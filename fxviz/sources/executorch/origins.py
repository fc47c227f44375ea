"""Links a saved program to a later one, by the ancestors that `from_node` names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...schema.change import Change, Evidence, Link, LinkKind
from ...schema.graph import Graph, Node
from ...schema.parts import Ref

_Group = tuple[list[Node], list[Node]]


def link_origins(before: Graph, after: Graph, parents: dict[str, list[str]]) -> Change:
    """`parents` gives, for ids of `after`, the ids in `before` that they came from."""
    links: list[Link] = []
    ends = [
        {node.id: node for node in graph.nodes if node.op in ("placeholder", "output")}
        for graph in (before, after)
    ]
    links += _paired(*ends)
    for old, new in _groups(before, after, parents):
        if len(old) == len(new) == 1 and not (old[0].subgraphs or new[0].subgraphs):
            links.append(_link(old, new, "from_node"))
            links += _paired(_picks(old[0]), _picks(new[0]))
        else:
            whole = [[part for node in side for part in _parts(node)] for side in (old, new)]
            links.append(_link(whole[0], whole[1], "from_node"))
    return Change(before, after, links)


def _groups(before: Graph, after: Graph, parents: dict[str, list[str]]) -> list[_Group]:
    """The calls of both graphs, in sets that ancestry connects."""
    group_of: dict[str, _Group] = {node.id: ([node], []) for node in _calls(before)}
    added: list[_Group] = []
    for node in _calls(after):
        found = {id(group_of[p]): group_of[p] for p in parents.get(node.id, ()) if p in group_of}
        if not found:
            added.append(([], [node]))
            continue
        first, *others = found.values()
        for old, new in others:
            first[0].extend(old)
            first[1].extend(new)
            group_of.update(dict.fromkeys((member.id for member in old), first))
        first[1].append(node)
    return [*{id(group): group for group in group_of.values()}.values(), *added]


def _calls(graph: Graph) -> list[Node]:
    return [n for n in graph.nodes if n.op == "call_function" and n.look.form != "pick"]


def _picks(node: Node) -> dict[Any, Node]:
    users = (node.graph[id] for id in node.users)
    return {user.refs[0][1].output: user for user in users if user.look.form == "pick"}


def _parts(node: Node) -> Iterator[Node]:
    """A call, and the nodes that have no saved ancestry but belong to it."""
    used = (node.graph[id] for id in node.inputs)
    yield from (body for body in used if body.look.form == "body" and body.users[0] == node.id)
    yield node
    for subgraph in node.subgraphs:
        yield from subgraph.walk()
    yield from _picks(node).values()


def _paired(old: dict[Any, Node], new: dict[Any, Node]) -> Iterator[Link]:
    for key in {**old, **new}:
        sides = [[side[key]] if key in side else [] for side in (old, new)]
        yield _link(sides[0], sides[1], "structure")


def _link(old: list[Node], new: list[Node], evidence: Evidence) -> Link:
    kind: LinkKind = "replaced" if old and new else "removed" if old else "added"
    if [node.target for node in old] == [node.target for node in new]:
        pairs = zip(old, new, strict=True)
        same = all(a.outputs == b.outputs and _shape(a.args) == _shape(b.args) for a, b in pairs)
        kind = "kept" if same else "modified"
    return Link(kind, tuple(n.id for n in old), tuple(n.id for n in new), evidence)


def _shape(value: Any) -> Any:
    """Arguments without the names of the nodes in them, which lowering changes."""
    if isinstance(value, dict):
        return {key: _shape(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shape(item) for item in value]
    return Ref if isinstance(value, Ref) else repr(value)
