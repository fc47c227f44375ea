"""Finds the nodes that match a query, as the search box does, and lists nodes as a data frame."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from functools import cache, reduce
from typing import Any

from ..matching.linking import compose
from ..model.contents import unique_name
from ..model.errors import FxvizError
from ..model.graph import Graph, Node, StageLinks
from ..model.order import in_flow
from ..model.privacy import printable
from .filters import SearchedStage, predicate
from .terms import parse, unquoted


def search(graph: Graph, query: str) -> list[Node]:
    """Find nodes at any depth of a graph. `docs/search.md` describes the language.

    Args:
        graph: A stage, or a subgraph of one.
        query: Terms that must all hold, such as `"op:mm -is:fallback flops>1e6"`.

    Returns:
        The matches in the order of flow, after any node whose name is the whole query. With
        `is:removed` they are nodes of the baseline, since this graph no longer has them.

    Raises:
        FxvizError: If the query is malformed, or names an overlay that the graph lacks.
    """
    if not isinstance(query, str):
        kind = type(query).__name__
        raise FxvizError(f"The query is a {kind}. Pass text, such as 'op:mm is:fallback'.")
    name = query.strip()
    if not name:
        return []
    named = [node for node in graph.walk() if name in (node.id, node.name)]
    named.sort(key=lambda node: node.id != name)
    try:
        matches = _matches(graph, query)
    except FxvizError as error:
        if named:  # A node's name finds it, whatever characters it holds.
            return named
        raise FxvizError(printable(str(error))) from None
    return list(dict.fromkeys([*named, *matches]))


def _matches(graph: Graph, query: str) -> list[Node]:
    terms = parse(query)
    since = cache(lambda: _since_baseline(graph.root))
    words = {unquoted(t.pattern).lower() for t in terms if t.filter == "is" and not t.negated}
    stage = graph.root
    nodes: Iterable[Node] = in_flow(graph)
    if "removed" in words and (change := since()):
        stage = change.before
        nodes = (node for node in in_flow(stage) if node.id.startswith(graph.prefix))
    tests = [(predicate(term, SearchedStage(stage, since)), term.negated) for term in terms]
    return [node for node in nodes if all(test(node) != negated for test, negated in tests)]


def _since_baseline(graph: Graph) -> StageLinks | None:
    """Return the change that the viewer shows for a stage by default.

    That is the change from the stage before. A stage with partitions counts from the first stage,
    so that the user's own passes show too.
    """
    if graph.incoming is None:
        return None
    changes = [graph.incoming]
    if not graph.inherits_status and any(node.partition for node in graph.walk()):
        while earlier := changes[-1].before.incoming:
            changes.append(earlier)
    return reduce(compose, reversed(changes))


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
    """Copy a list or dict, so that editing the data frame cannot change the nodes."""
    return member.copy() if isinstance(member, list | dict) else member
