"""Finds where a pattern matches a live FX graph, and where it nearly does.

Matches come from upstream's matchers alone: `rewriter` runs the one behind `replace_pattern`, and
`inductor` runs Inductor's. Those only say yes or no, so each also restates its pattern as a tree
of `wanted.Want`. `alignment` lays that tree over a place in the graph with the fewest edits,
`differences` puts the edits into words, and `search` picks the places and ranks them. `subject`
holds the graph as it was, and `levels` notices a pattern that is written in other ops altogether.
"""
