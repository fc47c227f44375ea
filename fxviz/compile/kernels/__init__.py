"""Which kernel computes each op of a graph that Inductor lowered, and how long each one took.

Inductor's generated code is the record of what runs. `program` reads it as a list of kernel calls,
and `placing` puts the graph's ops on those calls. Its evidence is what `scheduling` heard of a live
compile, or what a log says, or else what `buffers` infers by following the program's memory.
`profiles` reads a profiler's events, `fitting` finds the calls among them, and `times` adds the
result to the graphs.
"""
