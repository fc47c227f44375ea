"""Describes operators from their names alone, without importing torch.

An operator's name goes in, and its kind, whether it is a view, and its FLOP formula come out:

    operator("addmm").kind  # "matrix product"

A file holds only an operator's name, so live graphs use the name too. One model therefore has the
same kinds, FLOPs and bytes whatever it is read from.

- `table.py` has an `Operator` for each canonical name. Add a new operator there.
- `formulas.py` has the arithmetic that the table refers to.
- `labels.py` decides how a call is drawn, and `builder.py` applies that as a graph is built.
- `backends.py` says which nodes a backend could take, and marks those that it took.
"""
