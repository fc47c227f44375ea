"""Finds which kernel computes each op of a graph that Inductor lowered, and how long it took.

A post-grad graph and its generated code go in. The nodes gain their kernels and code, and a profile
adds the overlay `time_ms`:

    doc = fxviz.load("trace_folder")
    doc.add_profile("profile.json")

`program` reads the generated code as a list of kernel calls, and `placing` assigns the graph's ops
to those calls. It uses what `scheduling` recorded of a live compile, or a log's provenance maps, or
else what `buffers` infers from the buffers that each call reads and writes.

`profiles` reads a profiler's events, `fitting` matches them to the calls, and `times` adds the
times to the graphs.
"""
