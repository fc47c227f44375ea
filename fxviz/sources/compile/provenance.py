"""Inductor's provenance maps: from pre-grad nodes to post-grad nodes, and on to kernels."""

from __future__ import annotations

import json

from ...schema.graph import Graph
from .compiles import unpack
from .records import items, printable


def node_pairs(maps: bytes, before: Graph, after: Graph) -> list[tuple[str, str]]:
    pairs = _pairs(maps, "preToPost", "postToPre")
    return [(old, new) for old, new in pairs if old in before.by_id and new in after.by_id]


def kernel_pairs(maps: bytes) -> list[tuple[str, str]]:
    """Each post-grad node's name, with that of a kernel that it is listed under."""
    return _pairs(maps, "postToCppCode", "cppCodeToPost")


def _pairs(maps: bytes, forward: str, backward: str) -> list[tuple[str, str]]:
    """The pairs of a map and of its inverse. Damaged maps have none."""
    try:
        decoded = json.loads(unpack(maps))
    except (ValueError, RecursionError):
        return []
    pairs = []
    for key in (forward, backward):
        table = decoded.get(key) if isinstance(decoded, dict) else None
        for name in table if isinstance(table, dict) else ():
            for other in items(table, name):
                if isinstance(other, str):
                    one, two = printable(name), printable(other)
                    pairs.append((one, two) if key == forward else (two, one))
    return list(dict.fromkeys(pairs))
