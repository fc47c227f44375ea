"""NIR graphs, live or in files.

Both become the same tree of dicts, laid out as `nir.write` lays out a file, and only that tree
is described. Neither `nir` nor torch is imported, so a graph that `nir.read` refuses still opens.
"""
