"""Puts a graph's modules and memory into the records that the page shows.

The page counts nothing itself, so its figures are always those of Python.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from ..model.costs import MemoryUse, ModuleRow, ModuleTable, Slot
from ..model.facts import facts_of
from ..model.graph import Graph
from .memory import memory_from
from .modules import modules_from
from .tensors import Sizes, tensors_of


def stored_costs(graph: Graph) -> tuple[ModuleTable, MemoryUse | None]:
    sizes, is_program = Sizes(graph), graph.kind != "nir"
    tensors = tensors_of(graph, sizes) if is_program else []
    modules = modules_from(graph, sizes, tensors)
    table = ModuleTable([ModuleRow(*row) for row in modules], modules.notes)
    if not tensors:
        return table, None
    memory, places = memory_from(graph, sizes, tensors), graph.positions
    ops = [places[id] for id in memory.live_bytes]
    return table, MemoryUse(
        memory.peak_bytes,
        memory.planned_bytes,
        [b - a for a, b in pairwise([0, *ops])],
        list(memory.live_bytes.values()),
        [(places[id], size) for id, size in memory.alive_bytes.items()],
        list(_plan(graph, sizes)),
        memory.notes,
    )


def _plan(graph: Graph, sizes: Sizes) -> Iterator[Slot]:
    """Give each placed tensor its lifetime. A file has none, so it is that of the tensor's uses."""
    plan, places = facts_of(graph).plan, graph.positions
    is_timed = all(placed.lifetime for placed in plan)
    tensors = [] if is_timed else tensors_of(graph, sizes, open_partitions=False)
    lives = {(tensor.node.id, tensor.output): (tensor.start, tensor.end) for tensor in tensors}
    for placed in plan:
        # A mutable buffer, such as a KV cache, is kept throughout.
        start, end = lives.get((placed.node, placed.output), (0, len(places) - 1))
        if placed.lifetime:
            start, end = (places[id] for id in placed.lifetime)
        yield Slot(places[placed.node], placed.arena, placed.offset, placed.bytes, start, end)
