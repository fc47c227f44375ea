"""What a search for a pattern found, before any graph has been read.

Reading a graph takes longer than matching it, so nodes are given by their place in `Graph.nodes`,
and the graphs come from functions that are called only once someone wants a Node or a picture.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Literal, NamedTuple

from .graph import Graph

Cause = Literal["op", "argument", "operand_order", "extra_user", "overlap", "check"]


class Pattern(NamedTuple):
    name: str
    # How many ops it has.
    size: int
    read: Callable[[], Graph]


class Hit(NamedTuple):
    """A match of the pattern with this index."""

    pattern: int
    nodes: tuple[int, ...]


class Near(NamedTuple):
    """A near miss of the pattern with this index, and its first difference."""

    pattern: int
    nodes: tuple[int, ...]
    node: int
    cause: Cause
    text: str
    # The names of the pattern's nodes that stand for `nodes` and `node`.
    agreeing: tuple[str, ...]
    differing: str
    # How many differences there are after the first.
    more: int
    # Equal for misses that one change to the pattern would mend.
    kind: Hashable


class Findings(NamedTuple):
    read: Callable[[], Graph]
    patterns: list[Pattern]
    hits: list[Hit]
    # Nearest first.
    misses: list[Near]
    warnings: list[str]
