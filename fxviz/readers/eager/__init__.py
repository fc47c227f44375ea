"""Gets a graph from a module or function, by export, by symbolic tracing or by running it.

    doc = fxviz.load(model, example_inputs=(x,), capture="run")

`capture` chooses among the three, and `tracing` calls torch's two tracers. The default is a run,
which works like this:

    run      calls the model once, and restores its state afterwards.
    modes    intercepts each op, and each value that Python reads from a tensor.
    skipping leaves out costly ops, and gives fake tensors for their results.
    wrappers gets past torch.compile, DDP, FSDP2 and DataParallel.
    tape     turns each op into a node of an `fx.Graph`.
    storages tracks the live tensors, and the in-place writes to their memory.
    places   tracks which module and which line are running.

The result is an ordinary FX graph, which the FX reader then reads like any other.
"""
