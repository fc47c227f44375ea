"""Reads the JSON of a saved ExportedProgram, as a `.pt2` and an ETRecord hold it.

Nothing here imports torch, reads a weight or runs any part of the file. The aim is the graph that
the live program would give, although saving drops its `getitem` and `get_attr` nodes.

`pt2.py` finds the programs in the zip, and `members.py` unpacks each within bounds. `program.py`
hands its nodes to a GraphBuilder and puts back those that were dropped. It leaves targets to
`calls.py`, arguments and shapes to `values.py` and `symbols.py`, and modules and source lines to
`context.py`. `lowered.py` opens the delegates of a program that ExecuTorch saved. A node that
cannot be understood is kept with a warning. A limit refuses the file.
"""
