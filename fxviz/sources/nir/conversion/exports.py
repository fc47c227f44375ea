"""Links two NIR graphs by structure and parameters, since frameworks name nodes differently."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from ....schema.arguments import format_argument
from ....schema.change import Link, LinkKind
from ....schema.graph import Graph, Node
from ....schema.parts import Table

_TITLE = "Differs in"


class _Side:
    """A graph without its nesting: one framework nests a recurrent layer, and another does not."""

    def __init__(self, graph: Graph) -> None:
        self.by_id = graph.by_id
        self.nodes = [n for n in graph.walk() if not (n.subgraphs or (n.role and n.graph.caller))]
        self.sources = {node: list(self._sources(node, frozenset())) for node in self.nodes}
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node, sources in self.sources.items():
            for source in sources:
                self.users[source].append(node)

    def _sources(self, node: Node, seen: frozenset[Node]) -> Iterator[Node]:
        if node in seen:
            return
        seen |= {node}
        if node.role == "input" and node.graph.caller:
            yield from self._sources(node.graph.caller, seen)
        for source in filter(None, (self.by_id.get(ref.node) for _, ref in node.refs)):
            if source.subgraphs:
                for end in source.subgraphs[0].nodes:
                    yield from self._sources(end, seen) if end.role == "output" else ()
            elif source.role and source.graph.caller:
                yield from self._sources(source, seen)
            else:
                yield source


def link_exports(before: Graph, after: Graph) -> list[Link]:
    """Links for the nodes that both have. A node that differs gets a table that says how."""
    old, new = _Side(before), _Side(after)
    pairs = _pair(old, new)
    links = []
    for first, second in pairs.items():
        rows = _differences(first, second)
        was = Counter(pairs[source] for source in old.sources[first] if source in pairs)
        if was != Counter(new.sources[second]) or was.total() != len(old.sources[first]):
            rows.append(("inputs", _listed(old.sources[first]), _listed(new.sources[second])))
        second.blocks = tuple(block for block in second.blocks if block.title != _TITLE)
        if rows:
            table = Table(_TITLE, tuple(rows), ("", "before", "after"))
            second.blocks = (table, *second.blocks)
        kind: LinkKind = "modified" if rows else "kept"
        kind = kind if first.target == second.target else "replaced"
        links.append(Link(kind, (first.id,), (second.id,), "structure"))
    return links + [Link("kept", (a.id,), (b.id,), "structure") for a, b in _nesting(pairs)]


def _listed(nodes: list[Node]) -> str:
    return ", ".join(node.id for node in nodes) or "none"


def _fields(node: Node) -> dict[str, str]:
    fields = {name: format_argument(value) for name, value in node.args.items() if name != "input"}
    if node.role and node.outputs:
        fields["shape"] = str(node.outputs[0].shape)
    return node.meta | fields


def _differences(first: Node, second: Node) -> list[tuple[str, ...]]:
    mine, theirs = ({"type": node.target} | _fields(node) for node in (first, second))
    rows: list[tuple[str, ...]] = []
    for name in mine | theirs:
        values = (mine.get(name, "none"), theirs.get(name, "none"))
        if values[0] != values[1]:
            ranges = (_range(first, name) or values[0], _range(second, name) or values[1])
            alike = ranges[0] == ranges[1]
            rows.append(
                (name, ranges[0], f"{ranges[1]}, with other values" if alike else ranges[1])
            )
    return rows


def _range(node: Node, parameter: str) -> str:
    """A parameter as the inspector gives it, which says more than its digest."""
    tables = (b for b in node.blocks if isinstance(b, Table) and b.title == "Parameters")
    return next((" ".join(r[1:]) for table in tables for r in table.rows if r[0] == parameter), "")


def _content(node: Node) -> Hashable:
    return node.target, frozenset(_fields(node).items())


def _pair(old: _Side, new: _Side) -> dict[Node, Node]:
    """Start from what is unmistakable, and spread along the edges. Weaker keys wait their turn."""
    pairs: dict[Node, Node] = {}
    taken: set[Node] = set()
    contents = {node: _content(node) for node in (*old.nodes, *new.nodes)}
    keys: list[Callable[[Node], Hashable]] = [
        contents.__getitem__,
        lambda node: (contents[node], node.name),
        lambda node: node.target,
        lambda node: (node.target, node.name),
        lambda node: (node.role, node.look.family),
    ]

    def join(
        olds: Iterable[Node], news: Iterable[Node], key: Callable[[Node], Hashable], ties: bool
    ) -> list[Node]:
        found: dict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, nodes in enumerate((olds, news)):
            for node in dict.fromkeys(nodes):
                if node not in (taken if side else pairs):
                    found[key(node)][side].append(node)
        for firsts, seconds in found.values():
            if firsts and seconds and (ties or len(firsts) == len(seconds) == 1):
                pairs[firsts[0]] = seconds[0]
                taken.add(seconds[0])
        return [firsts[0] for firsts, _ in found.values() if firsts and firsts[0] in pairs]

    def spread(strength: int) -> None:
        queue = deque(pairs)
        while queue:
            node = queue.popleft()
            for mine, theirs in ((old.users, new.users), (old.sources, new.sources)):
                for key in keys[:strength]:
                    queue += join(mine[node], theirs[pairs[node]], key, False)

    join(old.nodes, new.nodes, lambda node: node.role or node, False)
    # Equal neurons are common, and equal weights are not.
    join(old.nodes, new.nodes, lambda node: node.meta.get("weight") or node, False)
    for strength in range(1, len(keys) + 1):
        spread(strength)
    for key, ties in ((keys[1], False), (keys[0], True), (keys[3], False)):
        while join(old.nodes, new.nodes, key, ties):
            spread(len(keys))
    if len(old.nodes) == len(new.nodes) == 1:
        join(old.nodes, new.nodes, lambda node: None, False)
    return pairs


def _nesting(pairs: dict[Node, Node]) -> Iterator[tuple[Node, Node]]:
    """The nested graphs that hold paired nodes, with their Inputs and Outputs."""
    olds, news = set(), set()
    for first, second in pairs.items():
        while (a := first.graph.caller) and (b := second.graph.caller):
            if a in olds or b in news:
                break
            olds.add(a)
            news.add(b)
            yield a, b
            for role in ("input", "output"):
                mine, theirs = ([n for n in x.graph if n.role == role] for x in (first, second))
                yield from zip(mine, theirs, strict=False)
            first, second = a, b
