"""Reads NIR graphs, from live objects or from HDF5 files, into fxviz graphs.

    doc = fxviz.load("network.nir")
    doc.add_recording({"lif1": spikes}, dt=1e-3)

`live` and `hdf5` turn either source into the same tree of dicts, laid out as `nir.write` lays out a
file. `build` makes a Graph of that tree. Neither `nir` nor torch is imported for this, so a graph
that `nir.read` refuses still opens.

`recordings` attaches spikes and voltages to nodes, `conversion/` compares a NIR graph with the
module that it came from, and `simulation/` runs it.
"""
