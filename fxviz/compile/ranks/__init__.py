"""Groups the ranks of a trace that agree, and finds where each other group first differs.

Each compile stores a digest of its graphs' collectives and shapes, which is made from their text.
A digest leaves out what differs in a healthy job: devices, constants, addresses and times. Ranks
are grouped by their digests, and a graph is parsed only to explain two that differ.

`groups` makes the digests and the groups, `hangs` compares collectives, and `findings` the rest.
"""
