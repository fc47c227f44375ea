"""The activations that a forward graph saves for its backward graph."""

from __future__ import annotations

from math import prod

from ...schema.graph import Graph
from ...schema.overlay import Overlay
from ...schema.parts import Table, Value, bytes_per_element

_TITLE = "Saved for backward"


def add_saved(graph: Graph, backward_inputs: set[str]) -> None:
    """The partitioner gives a saved value the same name in both graphs."""
    returned = {id for node in graph.nodes if node.op == "output" for id in node.inputs}
    sizes: dict[str, int | float | str] = {}
    rows = []
    for node in graph.nodes:
        if node.op == "placeholder" or node.id not in returned or node.id not in backward_inputs:
            continue
        value = node.outputs[0] if node.outputs else Value("tensor")
        if value.kind != "tensor":
            continue
        size, shown = _bytes(value)
        if size is not None:
            sizes[node.id] = size
        shown += ", as a view" if node.look.view else ""
        node.blocks += (Table(_TITLE, (("Value", str(value)), ("Bytes", shown))),)
        rows.append((node.id, str(value), shown))
    if sizes:
        graph.overlays["saved_bytes"] = Overlay("saved_bytes", sizes, "B")
    if rows:
        rows.sort(key=lambda row: -int(sizes.get(row[0], 0)))
        ids = tuple(row[0] for row in rows)
        graph.summary[_TITLE] = Table(_TITLE, tuple(rows), ("Node", "Value", "Bytes"), ids)


def _bytes(value: Value) -> tuple[int | None, str]:
    """The size where it is a number, and as text, which may be a product of symbols."""
    if value.shape is None or value.dtype is None:
        return None, "unknown"
    size = prod(n for n in value.shape if isinstance(n, int)) * bytes_per_element(value.dtype)
    if size >= 2**63:
        return None, "unknown"
    symbols = [n if n.isidentifier() else f"({n})" for n in value.shape if isinstance(n, str)]
    return None if symbols else size, " × ".join([f"{size:,}", *symbols])
