"""Links a NIR graph with the FX graph that it came from or became."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ....schema.change import Change, Link, LinkKind
from ....schema.graph import Graph, Node
from .exports import link_exports
from .flow import Flow, is_add, picked
from .inlined import fold_modules
from .losses import Loss, find_losses, flag
from .meaning import Layer, compare_layers
from .pairs import Pairs, pair_nodes

# FX nodes, and the NIR nodes that they stand for.
Group = tuple[list[Node], list[Node]]


def link_nir(before: Graph, after: Graph) -> tuple[Change, list[str]]:
    """The change between two graphs of which one or both are NIR, and warnings of what it lost."""
    if before.kind == after.kind == "nir":
        return _completed(before, after, link_exports(before, after)), []
    fx, nir = (after, before) if before.kind == "nir" else (before, after)
    losses: list[Loss] = []
    layers: list[Layer] = []
    groups = list(_groups(fx, nir, losses, layers))
    links = []
    for mine, theirs in groups:
        kind: LinkKind = "kept" if len(mine) == 1 and theirs[0].role else "replaced"
        olds, news = (mine, theirs) if fx is before else (theirs, mine)
        links.append(Link(kind, _ids(before, olds), _ids(after, news), "structure"))
    change = _completed(before, after, links)
    computes = any(node.role is None for node in nir.nodes)
    if computes and all(theirs[0].role for _, theirs in groups):
        return change, [
            "No module call matches a NIR node, so the conversion was not checked. "
            "Pass the nn.Module that was converted, or its symbolic trace."
        ]
    return change, flag([*losses, *compare_layers(fx, nir, layers)])


def _ids(graph: Graph, nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(sorted((node.id for node in nodes), key=graph.positions.__getitem__))


def _completed(before: Graph, after: Graph, links: list[Link]) -> Change:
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
    """The unit that each FX node belongs to: a pick to its source, and a sum to its reader."""
    owners = {id: id for id in pairs}
    for node in flow.nodes.values():
        pick = picked(node)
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
    """The units that a node's signal goes into, nearest first."""
    queue, seen = list(node.users), set(node.users)
    for id in queue:
        if id in flow.units:
            yield id
        elif flow.signals[id]:
            queue += [user for user in flow.nodes[id].users if user not in seen]
            seen.update(flow.nodes[id].users)
