"""Writes some of a graph's nodes as a script that needs only torch.

`pieces` decides which nodes the script has, on one side of a rewrite or on both, and which of
their inputs the sides share. `script` writes them out, with `spelling` for each call and literal.
It all works from the nodes' records, so a graph from a file can be extracted too. Such a file may
be anyone's: its names become plain identifiers, its strings literals, and its calls operators.
"""
