"""Steps NIR graphs and spiking torch models through time, and compares their spikes.

    doc = fxviz.compare(model, nir_graph, dt=1e-4)
    verdict = doc.run(spikes)       # Time first, then batch.

A NIR graph becomes a `simulator`, whose `dynamics` are NIR's equations by forward Euler. A torch
`model` is called as its library expects, from a fresh state. Both give a `Trace` (`stage`), which
has each layer's output at each step.

`run` makes a `Runner` of each, for the loop in `fxviz.verify`. `comparison` compares two traces and
finds the layer to blame, and `counts` measures firing rates and synaptic operations.
"""
