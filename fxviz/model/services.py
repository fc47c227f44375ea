"""What some of `Graph`'s public methods need from the layers above it.

Imports point down, so `Graph.search` cannot import the code that searches. The public face puts
each such function here when fxviz is imported.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .change import Change
    from .graph import Graph, Node


class Services:
    """Each is the body of the method of `Graph` that has its name."""

    search: Callable[[Graph, str], list[Node]]
    to_dataframe: Callable[[Graph], Any]
    extract: Callable[..., None]
    # And one for the codec: the change between the graphs of a compile and of its recompile.
    difference: Callable[[Graph, Graph], Change]


services = Services()
