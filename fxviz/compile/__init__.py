"""Reads what `torch.compile` did: the graphs of each compile, its kernels, breaks and recompiles.

torch's structured trace records go in, from a `TORCH_TRACE` log or from this process. Graphs, the
changes between them and a summary of each compile come out:

    doc = fxviz.load("trace_folder")
    doc.compiles

`logs` and `scan` split a log into records, and `listener` receives the same records from a running
compile. `builder` groups them by compile, `stages` orders each compile's graphs, and `assemble`
makes the Document's contents. A logged graph is parsed when it is first used, and reading a log
does not import torch.

`reasons/` explains graph breaks, recompiles and failures, `kernels/` maps ops to Inductor's
kernels, `live/` reads the real GraphModules of a running compile, and `checking/` holds the
compiled code against the eager model.
"""
