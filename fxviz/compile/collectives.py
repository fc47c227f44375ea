"""Finds the first collective on which two ranks' graphs differ, which is where a job hangs."""

from __future__ import annotations

from itertools import zip_longest

from ..model.arguments import format_argument, map_refs
from ..model.assembler import leaves
from ..model.graph import Graph, Node
from ..model.parts import Note, Ref, Text
from ..model.privacy import joined, public


def _collectives(graph: Graph) -> list[Node]:
    return [n for n in graph.walk() if "c10d" in n.target and "wait_tensor" not in n.target]


def _argument(value: object, graph: Graph) -> str:
    """Format an argument with shapes for its references. A string in it is the user's text."""

    def shapes(ref: Ref) -> Text:
        node = graph.by_id.get(ref.node)
        return Text(", ".join(map(str, node.outputs)) if node else "?")

    def is_users(leaf: object) -> bool:
        if isinstance(leaf, Ref) and (node := graph.by_id.get(leaf.node)):
            return any(output.text for output in node.outputs)
        return isinstance(leaf, str)

    text = format_argument(map_refs(value, shapes))
    return text if any(map(is_users, leaves(value))) else public(text)


def _describe(node: Node | None) -> str:
    if node is None:
        return public("nothing")
    arguments = joined(", ", (_argument(each, node.graph.root) for each in node.args.values()))
    return public(f"{node.look.label}(") + arguments + public(")")


def first_difference(before: Graph, after: Graph) -> str | None:
    """Add a note to the first two collectives that differ, and return a warning about them."""
    for number, pair in enumerate(zip_longest(_collectives(before), _collectives(after)), 1):
        old, new = map(_describe, pair)
        if old != new:
            where = " and ".join(repr(node.id) for node in pair if node)
            text = (
                public(f"Collective {number} is the first that differs: ")
                + (old + public(f" in {before.name!r}, and "))
                + (new + public(f" in {after.name!r}. See {where}."))
            )
            for node in filter(None, pair):
                node.notes += (Note("Collectives differ", text),)
            return text
    return None
