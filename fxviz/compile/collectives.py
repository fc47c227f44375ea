"""Finds the first collective on which two ranks' graphs differ, which is where a job hangs."""

from __future__ import annotations

from itertools import zip_longest

from ..model.arguments import format_argument, map_refs
from ..model.assembler import leaves
from ..model.graph import Graph, Node
from ..model.parts import Note, Text
from ..model.privacy import joined, public


def _collectives(graph: Graph) -> list[Node]:
    return [n for n in graph.walk() if "c10d" in n.target and "wait_tensor" not in n.target]


def _has_text(argument: object) -> bool:
    return any(isinstance(leaf, str) for leaf in leaves(argument))


def _describe(node: Node | None) -> str:
    if node is None:
        return public("nothing")
    by_id = node.graph.root.by_id
    shaped = map_refs(
        list(node.args.values()),
        lambda ref: Text(
            ", ".join(map(str, by_id[ref.node].outputs)) if ref.node in by_id else "?"
        ),
    )
    # A string argument, such as a group's name, is the user's text.
    texts = (
        (format_argument(each), _has_text(raw))
        for each, raw in zip(shaped, node.args.values(), strict=True)
    )
    arguments = joined(", ", (text if is_users else public(text) for text, is_users in texts))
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
