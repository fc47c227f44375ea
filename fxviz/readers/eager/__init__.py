"""Gets a graph from anything that can be called: by export, by symbolic tracing, or by running it.

`capture` chooses among the three. The tracers are torch's, and live in `fx/`. Running is ours:

- `run` makes one real call under two of torch's modes, and puts everything back afterwards.
- `tape` turns each op that the modes see into a node of an `fx.Graph`.
- `memory` knows which node made each tensor, and which writes have reached it since.
- `places` knows which module and which line are running.
- `failures` says in words why a tracer or the model failed, and marks the node.

The result is an ordinary FX graph, which the FX reader then reads like any other.
"""
