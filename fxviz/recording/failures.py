"""Finds the node at which a pass raised, from the variables in the error's traceback."""

from __future__ import annotations

import traceback
from collections.abc import Iterator

from ..matching.checks import PASS_FAILED
from ..model.graph import Graph, Node
from ..model.parts import Note
from ..model.privacy import public

# What FX's interpreters, and most passes, call the node that they are working on.
_USUAL_NAMES = ("node", "n")


def mark_failure(graph: Graph, error: BaseException) -> None:
    """Put a note on the node that a pass was working on, if that can be told."""
    causes = [error]
    # A manager wraps what its passes raise.
    while (cause := causes[0].__cause__) and cause not in causes:
        causes.insert(0, cause)
    for each in causes:
        if node := next(_nodes(graph, each), None):
            last = traceback.extract_tb(each.__traceback__)[-1]
            text = public("The pass was at this node when it raised, in ")
            node.notes += (Note(PASS_FAILED, text + f"{last.filename}:{last.lineno}.", "error"),)
            return


def _nodes(graph: Graph, error: BaseException) -> Iterator[Node]:
    """Yield the nodes that the pass may have been working on, the likeliest first."""
    from torch import fx

    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][::-1]
    held = [{k: v for k, v in f.f_locals.items() if type(v) is fx.Node} for f in frames]
    usual = [each[name] for each in held for name in _USUAL_NAMES if name in each]
    only = [node for each in held if len(each) == 1 for node in each.values()]
    for live in (*usual, *only):
        # The pass may have worked on a copy, whose nodes have the same names.
        if (node := graph.by_id.get(live.name)) and node.op == live.op:
            yield node
