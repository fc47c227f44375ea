"""Names the slowest kernel, once a profile or an ETDump has put times on the nodes."""

from __future__ import annotations

from collections.abc import Iterator

from ..matching.outcome import partition_names
from ..model.contents import Contents
from ..model.finding import Finding, user_frame
from ..model.graph import Graph, Node
from ..model.parts import Overlay
from ..model.privacy import public
from ..report import Quantity, listed

_MEASURED, _AT_MOST = "time_ms", "time_at_most_ms"


def time_findings(contents: Contents) -> Iterator[Finding]:
    times = _times(contents)
    total = sum(time for time, _, _ in times)
    if not total > 0:
        return
    time, node, overlay = max(times, key=lambda each: each[0])
    graph = node.graph.root
    nodes = [graph[id] for id in overlay.shared.get(node.id, (node.id,))]
    measured = graph.overlays.get(_MEASURED)
    # An op may have a timed kernel and an untimed one, such as a copy into another layout.
    is_bound = not measured or measured.values.get(node.id) != time
    title = (
        f"The slowest kernel is {_name(node)}, with {'at most ' * is_bound}{Quantity(time, 'ms')} "
        f"of the {Quantity(total, 'ms')} that kernels took ({Quantity(time / total, 'share')})."
    )
    inside = [each for body in node.subgraphs for each in body.walk() if each.look.form == "op"]
    ops = list(dict.fromkeys(each.look.label for each in inside or nodes))
    detail = f"It computes {listed(ops, most=5)}."
    if modules := [repr(name) for name in dict.fromkeys(n.module for n in inside or nodes) if name]:
        detail += f" It is in {listed(modules, most=2)}."
    source = user_frame(inside or nodes)
    yield Finding("time", "info", public(title), public(detail), "", graph, nodes, source)


def _times(contents: Contents) -> list[tuple[float, Node, Overlay]]:
    """List the times of the last timed stage of each method or compile."""
    last: dict[object, tuple[Graph, Overlay]] = {}
    for graph in contents.graphs:
        overlays = graph.overlays if graph.loaded and _MEASURED not in graph.user_overlays else {}
        if overlay := overlays.get(_AT_MOST) or overlays.get(_MEASURED):
            # A compile's forward and backward graphs both run.
            last[graph if contents.outline else graph.path] = graph, overlay
    return [
        (float(time), graph[id], overlay)
        for graph, overlay in last.values()
        for id, time in overlay.values.items()
        if not isinstance(time, str)
    ]


def _name(node: Node) -> str:
    if node.kernel:
        return node.kernel.name
    partition = partition_names(node.graph.root).get(node.id)
    return f"the partition {partition}" if partition else f"{node.look.label} at {node.id!r}"
