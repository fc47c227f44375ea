"""Finds which nodes of one graph became which of the next.

`linking.match` tries evidence from the surest down, and collects what it finds in `pairs`: the same
live node, a weight's name, a tracer's ancestry (`ancestry`), equal computations (`structure`), and
then rewrites that are grown from the places where uses moved (`rewrites`). `side` indexes one graph
for all of them. `checks` then flags what a pass broke, `outcome` carries delegation along the
links, and `pipeline` joins successive stages.
"""
