"""The order in which lists and reports give a graph's nodes.

An FX graph is in program order, where each node follows its inputs. Other graphs may be in any
order, such as by name, so their nodes are sorted by the flow of their edges. So does the page.
"""

from __future__ import annotations

from collections.abc import Iterator

from .graph import Graph, Node

_FX_OPS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")


def in_flow(graph: Graph) -> Iterator[Node]:
    """Like `graph.walk()`, but with each node after its inputs, unless the edge closes a cycle."""
    if _is_program(graph):
        yield from graph.walk()
        return
    for node in _sorted(graph.nodes):
        yield node
        for subgraph in node.subgraphs:
            yield from in_flow(subgraph)


def flow_positions(graph: Graph) -> dict[str, int]:
    """Each node's place in `in_flow(graph)`."""
    if _is_program(graph):
        return graph.positions
    return {node.id: place for place, node in enumerate(in_flow(graph))}


def _is_program(graph: Graph) -> bool:
    """Whether a graph is FX, and so in order already. Its first node is enough to tell."""
    return not graph.nodes or graph.nodes[0].op in _FX_OPS


def _sorted(nodes: list[Node]) -> list[Node]:
    """Sort nodes topologically, by a depth-first search that also copes with cycles."""
    # An edge to or from a node of a nested graph counts for the node that holds it.
    inside = [[node, *(n for graph in node.subgraphs for n in graph.walk())] for node in nodes]
    place = {node.id: index for index, members in enumerate(inside) for node in members}
    users: list[list[int]] = [[] for _ in nodes]
    for index, members in enumerate(inside):
        for source in {place.get(id, index) for node in members for id in node.inputs} - {index}:
            users[source].append(index)
    if all(user > source for source, own in enumerate(users) for user in own):
        return nodes
    fed = {user for own in users for user in own}
    waiting = [iter(own) for own in users]
    seen: set[int] = set()
    finished = []
    for root in sorted(range(len(nodes)), key=fed.__contains__):
        stack = [] if root in seen else [root]
        seen.add(root)
        while stack:
            user = next((each for each in waiting[stack[-1]] if each not in seen), None)
            if user is None:
                finished.append(nodes[stack.pop()])
            else:
                seen.add(user)
                stack.append(user)
    return finished[::-1]
