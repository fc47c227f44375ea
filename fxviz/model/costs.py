"""A graph's modules and memory, as stored for the page. A node is its place in `walk()`."""

from __future__ import annotations

from msgspec import Struct

from .privacy import Public


class ModuleRow(Struct, array_like=True):
    """The members of one record of `graph.modules()`."""

    module: Public[str]
    module_class: Public[str | None]
    parameters: Public[int | None]
    weight_bytes: Public[int | None]
    flops: Public[float | None]
    activation_bytes: Public[int | None]
    time_ms: Public[float | None]
    at_least: Public[tuple[str, ...]]


class ModuleTable(Struct):
    rows: Public[list[ModuleRow]]
    notes: Public[list[str]]


class Slot(Struct, array_like=True):
    """A tensor in a memory plan, from the node at `start` to the one at `end`."""

    node: Public[int]
    arena: Public[int]
    offset: Public[int]
    bytes: Public[int]
    start: Public[int]
    end: Public[int]


class MemoryUse(Struct):
    peak_bytes: Public[int | None]
    planned_bytes: Public[int | None]
    # Each op by its distance from the one before, and the bytes that are alive there.
    steps: Public[list[int]]
    live: Public[list[int]]
    # The nodes that are alive at the peak, with their bytes.
    alive: Public[list[tuple[int, int]]]
    plan: Public[list[Slot]]
    notes: Public[list[str]]
