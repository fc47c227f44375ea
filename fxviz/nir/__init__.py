"""NIR graphs, live or in files, with their recordings and their conversions from torch.

A live graph and a file become the same tree of dicts, laid out as `nir.write` lays out a file, and
`build` describes only that tree. Neither `nir` nor torch is imported for this, so a graph that
`nir.read` refuses still opens. `activity` attaches a simulator's recording, and `conversion/` links
a NIR graph with the module that it came from.
"""
