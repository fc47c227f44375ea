"""Live FX graphs: reading them, tracing them from a module, and running them again.

`sources.read_fx` is the way in. `graph` turns each `fx.Node` into a Node, and `snapshot` keeps its
call and weights as they were, which `interpreter` runs and `rebuild` makes a new module of. `hooks`
hears a pass's rewrites. `tracing` calls torch's tracers, under `state`, which puts back whatever
the model's Python changed. All but `system`, `frames` and `partitions` import torch.
"""
