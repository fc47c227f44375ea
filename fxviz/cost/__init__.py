"""Counts each op's FLOPs and bytes from its shapes, without running the graph.

A Graph goes in, and gains the overlays `flops` and `bytes`. The formulas are in `ops/`.

    add_costs(graph)
    graph.overlays["flops"].values["linear"]
"""
