"""`Document.run` for a Document that has a NIR stage: every stage is stepped through time.

Readers leave on each graph what a run needs (`origins`). A NIR graph becomes a `simulator`, whose
`wiring` gives the order of its nodes and whose `dynamics` are NIR's equations by forward Euler. A
torch `model` is called as its library expects, from a fresh state. Both give a `Trace`, which has
each layer's output at each step.

`comparison` holds a stage's trace against the reference's and finds the layer to blame, `evidence`
draws the two, `counts` gives firing rates and synaptic operations, and `run` makes the verdict.
Importing this package or `origins` imports neither torch nor numpy.
"""
