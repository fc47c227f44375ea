"""Shows the memory plan of `to_executorch()`: each tensor's place and lifetime, and the peak."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from ..fx.snapshot import snapshot_of
from ..fx.values import leaves
from ..model.facts import Placement, facts_of
from ..model.graph import Graph, Node
from ..model.parts import Overlay
from ..report import Cell, Quantity, Rows


def add_memory_plan(graph: Graph) -> None:
    planned = _planned(graph)
    if not planned:
        return
    names = [node.name for node in graph.nodes]
    last = len(names) - 1
    changes = [0] * (last + 2)
    owner: Any = snapshot_of(graph).levels[""].owner
    sizes = owner.meta.get("non_const_buffer_sizes", ())
    arenas = {arena: size for arena, size in enumerate(sizes) if size}
    for node, specs in planned.items():
        rows: list[tuple[Cell, ...]] = []
        scratch = {id(each.spec): each.label for each in _scratch(graph, node)}
        for index, spec in enumerate(specs):
            start, end = (min(step, last) for step in spec.lifetime)
            changes[start] += spec.allocated_memory
            changes[end + 1] -= spec.allocated_memory
            where = (spec.mem_id, spec.mem_offset, spec.allocated_memory)
            lifetime = (graph.nodes[start].id, graph.nodes[end].id)
            facts_of(graph).plan.append(Placement(node.id, index, *where, lifetime))
            place = f"arena {spec.mem_id}, offset {spec.mem_offset:,}"
            what = f"scratch {scratch[id(spec)]}".rstrip() if id(spec) in scratch else "place"
            rows.append((what, place, Quantity(spec.allocated_memory, "B")))
            rows.append(("lifetime", f"{names[start]} to {names[end]}", f"{start} – {end}"))
        node.blocks += (Rows(rows, title="Memory").stored(),)

    totals = list(accumulate(changes))
    peak = totals.index(max(totals))
    alive = {
        node.id: sum(s.allocated_memory for s in specs if s.lifetime[0] <= peak <= s.lifetime[1])
        for node, specs in planned.items()
    }
    largest = sorted(((id, size) for id, size in alive.items() if size), key=lambda item: -item[1])
    graph.overlays["bytes_at_peak"] = Overlay("bytes_at_peak", dict(largest), "B")
    plan = [(f"arena {arena}", Quantity(size, "B")) for arena, size in sorted(arenas.items())]
    plan.append((f"peak, at {names[peak]}", Quantity(totals[peak], "B")))
    at_peak = [(id, Quantity(size, "B")) for id, size in largest]
    for table in (
        Rows(plan, title="Memory plan").stored([""] * len(arenas) + [names[peak]]),
        Rows(at_peak, title="Alive at the plan's peak").stored(id for id, _ in largest),
    ):
        graph.summary[table.title] = table


def _planned(graph: Graph) -> dict[Node, list[Any]]:
    """Map each node to the tensor specs that it produces.

    A spec is listed once, although the node's `alloc` and `getitem` share it.
    """
    seen: set[int] = set()
    result: dict[Node, list[Any]] = {}
    for node in graph.nodes:
        if node.look.form in ("scratch", "output") or node.target == "executorch.exir.memory.view":
            continue
        results = leaves(snapshot_of(graph).calls[node.id].meta.get("spec"))
        for spec in (*results, *(each.spec for each in _scratch(graph, node))):
            placed = getattr(spec, "mem_offset", None) is not None and None not in spec.lifetime
            if placed and id(spec) not in seen:
                seen.add(id(spec))
                result.setdefault(node, []).append(spec)
    return result


def _scratch(graph: Graph, node: Node) -> list[Any]:
    """List the buffers that a delegate needs only while it runs. ExecuTorch plans them from 1.6."""
    return list(snapshot_of(graph).calls[node.id].meta.get("delegate_scratch", ()))
