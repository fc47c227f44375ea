"""Finds the first collective on which two ranks' graphs differ, which is where a job hangs."""

from __future__ import annotations

from itertools import zip_longest

from ..model.arguments import format_argument, map_refs
from ..model.graph import Graph, Node
from ..model.parts import Note, Text


def _collectives(graph: Graph) -> list[Node]:
    return [n for n in graph.walk() if "c10d" in n.target and "wait_tensor" not in n.target]


def _describe(node: Node | None) -> str:
    if node is None:
        return "nothing"
    by_id = node.graph.root.by_id
    shaped = map_refs(
        list(node.args.values()),
        lambda ref: Text(
            ", ".join(map(str, by_id[ref.node].outputs)) if ref.node in by_id else "?"
        ),
    )
    return f"{node.look.label}({format_argument(shaped)[1:-1]})"


def first_difference(before: Graph, after: Graph) -> str | None:
    """Add a note to the first two collectives that differ, and return a warning about them."""
    for number, pair in enumerate(zip_longest(_collectives(before), _collectives(after)), 1):
        old, new = map(_describe, pair)
        if old != new:
            where = " and ".join(repr(node.id) for node in pair if node)
            text = (
                f"Collective {number} is the first that differs: {old} in {before.name!r}, and "
                f"{new} in {after.name!r}. See {where}."
            )
            for node in filter(None, pair):
                node.notes += (Note("Collectives differ", text),)
            return text
    return None
