"""Explains the quantise and dequantise ops that are left outside a backend.

A quantiser puts them round the user's ops, and they go wherever those go. So each says what it
converts for, and none is a fix of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..model.graph import Graph, Node
from ..ops.backends import backend_name, is_conversion

_AT_BORDER, _BETWEEN = "It is at a partition's border, where it", "It is off the backend because it"
_ENDS = {"input": "an input", "weight": "a weight", "output": "an output"}


def explain_conversions(graph: Graph) -> None:
    """Put why each conversion is there before any reason that the backend gave for it."""
    if not any(node.partition for node in graph.by_id.values()):
        return
    for node in graph.by_id.values():
        reason = node.reason or ""
        is_explained = _AT_BORDER in reason or _BETWEEN in reason
        if node.status == "fallback" and is_conversion(node) and not is_explained:
            sides = [_beyond([node], step)[1] for step in (_source, _users)]
            source, target = (" and ".join(dict.fromkeys(map(_name, side))) for side in sides)
            result = "the result of " * any(each.look.form not in _ENDS for each in sides[0])
            start = _AT_BORDER if any(n.partition for side in sides for n in side) else _BETWEEN
            verb = "quantises" if node.look.form == "quantize" else "dequantises"
            own = f"{start} {verb} {result}{source or 'a value'} for {target or 'no op'}."
            node.reason = f"{own} {reason}".strip()


def with_conversions(nodes: list[Node]) -> list[Node]:
    """Add the conversions next to some fallbacks, which a backend would take along with them."""
    return [*nodes, *_beyond(nodes, _sources)[0], *_beyond(nodes, _users)[0]]


def _beyond(
    start: list[Node], step: Callable[[Node], Iterable[Node]]
) -> tuple[list[Node], list[Node]]:
    """Walk past conversions that fell back. List those, and the nodes at which the walk ends."""
    passed: list[Node] = []
    ends: list[Node] = []
    seen, waiting = set(start), start[:]
    while waiting:
        for node in step(waiting.pop()):
            if node not in seen:
                seen.add(node)
                is_passed = node.status == "fallback" and is_conversion(node)
                if is_passed or node.look.form == "pick":
                    waiting.append(node)
                    passed += [node] * is_passed
                elif node.look.form != "check":
                    ends.append(node)
    return passed, ends


def _sources(node: Node) -> list[Node]:
    nodes = node.graph.root.by_id
    found = [nodes[id] for id in node.inputs if id in nodes]
    # In a planned graph, a `getitem` reads the memory that its op wrote into.
    if node.look.form == "pick" and found and found[0].look.form == "scratch":
        return [nodes[found[0].users[0]]]
    return found


def _source(node: Node) -> list[Node]:
    """Give what a conversion converts, without its scales."""
    return _sources(node)[:1]


def _users(node: Node) -> list[Node]:
    nodes = node.graph.root.by_id
    written = [each for each in _sources(node) if each.look.form == "scratch"]
    picks = (id for each in written for id in each.users if nodes[id].look.form == "pick")
    return [nodes[id] for id in (*node.users, *picks) if id in nodes]


def _name(node: Node) -> str:
    if node.backend and node.status != "partial":
        return backend_name(node.backend)
    return _ENDS.get(node.look.form, node.look.label)
