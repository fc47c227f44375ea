"""The delegates in a program that ExecuTorch saved. Each is a whole program, inside a string."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from ...schema.graph import Graph
from ..fx.partitions import border_table, mark_call, mark_fallbacks
from .values import Json, variant


class Lowered(NamedTuple):
    name: str
    backend: str
    graph: Json
    signature: Json


def lowered_module(label: str, inputs: Sequence[Json]) -> Lowered | None:
    """What a saved call runs, if it calls a delegate. Its weights stay as the text they are."""
    if label != "executorch_call_delegate":
        return None
    kind, text = variant(inputs[0]["arg"])
    if kind != "as_string":
        return None
    saved = json.loads(text)
    module = saved["original_module"]["graph_module"]
    return Lowered(
        str(inputs[0]["name"]), str(saved["backend_id"]), module["graph"], module["signature"]
    )


def mark_partitions(graph: Graph) -> None:
    """Gives each op its status, if the graph calls any delegate."""
    calls = [node for node in graph.walk() if node.backend and node.subgraphs]
    # Outer calls come first, so the innermost backend wins.
    for call, backend in [(call, call.backend) for call in calls]:
        mark_call(call, call.subgraphs[0], backend, True)
        call.blocks += (border_table(call),)
    if calls:
        mark_fallbacks(graph.walk())
