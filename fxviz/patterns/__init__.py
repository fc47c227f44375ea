"""Finds where a pattern matches a live FX graph, and where it nearly does.

    why = fxviz.explain(lambda x, y: torch.relu(x + y), gm)
    why.matches, why.misses

Matches come only from upstream's matchers: `rewriter` runs the one behind `replace_pattern`, and
`inductor` runs Inductor's. Those say only yes or no, so each module also converts its pattern to
the tree of `pattern_tree`. `alignment` fits that tree to a place in the graph with the fewest
edits, and `differences` describes the edits. `search` chooses the places and ranks them, and
`report` shows the results.
"""
