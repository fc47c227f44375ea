"""Links a NIR graph with the FX graph that it came from or became, or with another NIR graph."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from ...model.arguments import format_argument
from ...model.change import Change, Link, LinkKind
from ...model.graph import Graph, Node
from ...model.parts import Table
from ...model.privacy import public
from .leaves import fold_modules
from .losses import Flow, Loss, Pairs, find_losses, flag, getitem_of, is_add, pair_nodes
from .meaning import Layer, compare_layers

_TITLE = "Differs in"


class _FlatGraph:
    """A NIR graph with its nesting removed, since frameworks nest recurrent layers differently."""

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
    """Link the nodes that two NIR graphs share, and add a table of differences to each that
    changed.
    """
    old, new = _FlatGraph(before), _FlatGraph(after)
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
    """Return a parameter's range and shape from the inspector, which say more than its checksum."""
    tables = (b for b in node.blocks if isinstance(b, Table) and b.title == "Parameters")
    return next((" ".join(r[1:]) for table in tables for r in table.rows if r[0] == parameter), "")


def _content(node: Node) -> Hashable:
    return node.target, frozenset(_fields(node).items())


def _pair(old: _FlatGraph, new: _FlatGraph) -> dict[Node, Node]:
    """Pair the nodes that are unmistakable, then their neighbours, using stronger keys first."""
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
    """Pair the nested graphs that hold paired nodes, and their Inputs and Outputs."""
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


# FX nodes, and the NIR nodes that they stand for.
Group = tuple[list[Node], list[Node]]


def link_nir(before: Graph, after: Graph) -> tuple[Change, list[str]]:
    """Link two graphs, of which one or both are NIR. Return the Change and any warnings."""
    if before.kind == after.kind == "nir":
        return _with_unpaired(before, after, link_exports(before, after)), []
    fx, nir = (after, before) if before.kind == "nir" else (before, after)
    losses: list[Loss] = []
    layers: list[Layer] = []
    groups = list(_groups(fx, nir, losses, layers))
    links = []
    for mine, theirs in groups:
        kind: LinkKind = "kept" if len(mine) == 1 and theirs[0].role else "replaced"
        olds, news = (mine, theirs) if fx is before else (theirs, mine)
        links.append(Link(kind, _ids(before, olds), _ids(after, news), "structure"))
        # NIR keeps no source, so a node takes that of the call which it was converted from.
        calls = sorted(mine, key=lambda node: node.op != "call_module")
        for node in theirs if fx is before else ():
            node.source = node.source or calls[0].source
    change = _with_unpaired(before, after, links)
    computes = any(node.role is None for node in nir.nodes)
    if computes and all(theirs[0].role for _, theirs in groups):
        return change, [
            public(
                "No module call matches a NIR node, so the conversion was not checked. "
                "Pass the nn.Module that was converted, or its symbolic trace."
            )
        ]
    return change, flag([*losses, *compare_layers(fx, nir, layers)])


def _ids(graph: Graph, nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(sorted((node.id for node in nodes), key=graph.positions.__getitem__))


def _with_unpaired(before: Graph, after: Graph, links: list[Link]) -> Change:
    olds = {id for link in links for id in link.before}
    news = {id for link in links for id in link.after}
    removed = [Link("removed", (id,), (), "structure") for id in before.by_id if id not in olds]
    added = [Link("added", (), (id,), "structure") for id in after.by_id if id not in news]
    return Change(before, after, [*links, *removed, *added])


def _groups(fx: Graph, nir: Graph, losses: list[Loss], layers: list[Layer]) -> Iterator[Group]:
    folded, inlined = fold_modules(fx, nir)
    pairs = pair_nodes(folded, nir)
    flow = Flow(folded, pairs, stepped=len(set(pairs.values())) < len(pairs))
    losses += [(fx.root[node.id], text) for node, text in find_losses(flow, nir, pairs)]
    for id, partners in pairs.items():
        call = flow.nodes[id]
        if call.op == "call_module" and not (call.subgraphs and partners[0].subgraphs):
            layers.append(Layer(fx.root[id], call.target, call.look.label, partners, id in inlined))
    members: dict[tuple[Node, ...], list[Node]] = {}
    for id, unit in _owners(flow, pairs).items():
        members.setdefault(pairs[unit], []).extend(inlined.get(id) or [fx.root[id]])
    for theirs, mine in members.items():
        bodies = [body for node in mine for body in node.subgraphs]
        nested = [body for node in theirs for body in node.subgraphs]
        if len(bodies) == len(nested) == 1:
            yield mine, list(theirs)
            yield from _groups(bodies[0], nested[0], losses, layers)
        else:
            yield [*mine, *_inside(bodies)], [*theirs, *_inside(nested)]


def _inside(graphs: list[Graph]) -> list[Node]:
    return [node for graph in graphs for node in graph.walk()]


def _owners(flow: Flow, pairs: Pairs) -> dict[str, str]:
    """Map each FX node to a unit: a `getitem` to the unit that it reads, and a sum to its user."""
    owners = {id: id for id in pairs}
    for node in flow.nodes.values():
        pick = getitem_of(node)
        if pick and pick[0] in pairs and flow.nodes[pick[0]].op == "call_module":
            owners[node.id] = pick[0]
    for node in flow.nodes.values():
        if is_add(node) and len(flow.feeds(node)) > 1 and len(flow.signals[node.id]) > 1:
            for reader in _readers(flow, node):
                edges = {id for target in pairs[reader] for id in target.inputs}
                terms = flow.signals[node.id]
                if all(any(source.id in edges for source in pairs[id]) for id in terms):
                    owners[node.id] = reader
                    break
    return owners


def _readers(flow: Flow, node: Node) -> Iterator[str]:
    """Yield the units that a node's signal goes into, nearest first."""
    queue, seen = list(node.users), set(node.users)
    for id in queue:
        if id in flow.units:
            yield id
        elif flow.signals[id]:
            queue += [user for user in flow.nodes[id].users if user not in seen]
            seen.update(flow.nodes[id].users)
