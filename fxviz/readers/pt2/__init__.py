"""Reads the JSON of a saved ExportedProgram, from a `.pt2` file or an ETRecord.

    contents = read_pt2(zipfile.ZipFile("model.pt2"))

Nothing here imports torch, loads a weight or runs any part of the file. The result is the graph
that the live program would give.

`archive` finds the programs in the zip and unpacks each within size limits. `program` builds the
nodes, and restores the `getitem` and `get_attr` nodes that saving drops. `values` reads arguments
and shapes, and `metadata` reads modules and source lines. A node that cannot be understood is kept,
with a warning.
"""
