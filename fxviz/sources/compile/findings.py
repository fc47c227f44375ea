"""Adds to one graph of a compile, be it text or live, its kernels and what it holds in memory."""

from __future__ import annotations

from collections.abc import Mapping

from ...schema.graph import Graph
from .kernels.placing import add_kernels
from .memory import add_live_bytes
from .saved import add_saved, mark_recomputed, recomputed
from .stages import Stage


def add_findings(stage: Stage, graphs: Mapping[Stage, Graph]) -> None:
    graph, logged = graphs[stage], stage.logged
    if logged.code or logged.maps:
        add_kernels(graph, logged, stage.side == "backward")
    if stage.backward:
        add_saved(graph, set(stage.backward.inputs.split()))
    if logged.kind in ("aot_forward_graph", "aot_inference_graph"):
        add_live_bytes(graph)
    backward: Stage | None = stage
    while backward and (backward.logged.kind != "aot_backward_graph" or backward.step):
        backward = backward.parent
    if backward and backward.forward and (stage is backward or logged.code):
        forward = graphs[backward.forward]
        mark_recomputed(graph, recomputed(forward, graphs[backward]))
        if stage is backward:
            add_live_bytes(graph, forward)
