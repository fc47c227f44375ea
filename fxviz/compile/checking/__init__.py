"""Checks what `torch.compile` really runs against the eager model, and places a fault.

    verdict = fxviz.check(model, torch.compile(model), (x,))

`whole` makes the user's call in a fork, so a healthy check costs one compile and leaves no trace.
If the results differ, it records a second compile, whose graphs are then checked one by one as
`Document.run` checks any recorded compile:

- `capture` runs Dynamo's graphs as eager ops, and holds the whole call against the eager function.
- The stages between are run as FX graphs, which finds a wrong decomposition or pass.
- `backend` holds the callable that the backend made against Dynamo's graph. `kernels` then finds
  Inductor's wrong kernel and the op in it, and for any other backend the graph is cut short.

`graphs` has what those share: running an FX graph for its values, and copying a part of one.
"""
