"""Reads live FX graphs, and keeps enough of each to run it again later.

A GraphModule, an `fx.Graph` or an ExportedProgram goes in, and a Graph with a snapshot comes out:

    graph = read_fx(torch.fx.symbolic_trace(model), Request())

`sources.read_fx` is the entry point. `graph` turns each `fx.Node` into a Node, using `targets`,
`values`, `origins`, `bodies` and `text` for its parts. `snapshot` keeps each call and weight as it
was, so that later passes cannot change them. `interpreter` runs a snapshot, and `rebuild` makes a
new GraphModule from one.

Running a model must not change it. `state` restores the model's Python objects, and `isolation`
restores tensors, random generators and modes such as autocast.
"""
