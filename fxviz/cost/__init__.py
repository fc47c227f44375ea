"""Counts what a graph costs from its shapes, without running it.

A Graph gains the overlays `flops` and `bytes`, whose formulas are in `ops/`. `weights.py` lists its
weights, and `tensors.py` its results with their lifetimes. `modules.py` adds all these up for each
module, and `memory.py` finds the peak. `page.py` stores both for the viewer. `size.py` reports what
fills a program's files, and `times.py` finds its slowest op or kernel.

    add_costs(graph)
    graph.overlays["flops"].values["linear"]
    modules_of(graph)[0].parameters, memory_of(graph).peak_bytes
"""
