"""A graph's nodes as a pandas data frame."""

from __future__ import annotations

import importlib
from typing import Any

from ..schema.contents import unique_name
from ..schema.errors import FxvizError
from ..schema.graph import Graph

_MEMBERS = (
    *("id", "name", "op", "target", "role", "module", "module_class", "args", "inputs", "users"),
    *("outputs", "source", "subgraphs", "status", "backend", "partition", "reason", "meta"),
)


def to_dataframe(graph: Graph) -> Any:
    """Make a table with a row for each node at any depth, in the order of `walk()`.

    Returns:
        A `pandas.DataFrame`. It has a column for each member of a Node, `dtype` and `shape` for
        the first output, and a column for each overlay. An overlay whose name is taken gets a
        number, as in `status (2)`.

    Raises:
        FxvizError: If pandas is not installed.
    """
    try:
        pandas = importlib.import_module("pandas")
    except ImportError as error:
        raise FxvizError(
            "to_dataframe() needs pandas, which is not installed. Run: pip install pandas"
        ) from error
    nodes = list(graph.walk())
    columns = {name: [_copy(getattr(node, name)) for node in nodes] for name in _MEMBERS}
    for name in ("dtype", "shape"):
        columns[name] = [getattr(n.outputs[0], name) if n.outputs else None for n in nodes]
    for name, overlay in graph.root.overlays.items():
        values = [overlay.values.get(node.id) for node in nodes]
        kind = None if overlay.combine == "count" else "float64"
        columns[unique_name(name, columns)] = pandas.Series(values, dtype=kind)
    return pandas.DataFrame(columns)


def _copy(member: Any) -> Any:
    """Nodes share their lists, so an edit to a cell must not reach them."""
    return member.copy() if isinstance(member, list | dict) else member
