"""Finds which nodes of one graph became which nodes of the next.

Two graphs go in. A Change comes out, whose links say what was kept, modified, replaced, removed or
added:

    change = match(before, after)

`linking.match` tries evidence from the most to the least certain: the same live node, a weight's
name, torch's `from_node` (`ancestry`), equal computations (`structure`), and then rewrites, found
where uses moved (`rewrites`). `side` indexes each graph, and `pairs` holds the matches so far.
`respelling` then decides which links are real changes.

`pipeline` links successive stages, `checks` flags what a pass broke, and `outcome` copies each op's
delegation status along the links.
"""
