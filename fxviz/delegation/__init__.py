"""What was delegated, what fell back, and which fix would pay most.

`report` counts and ranks. It asks `merging` how many partitions there would be if a backend took
more ops, and `origins` which op of the user's each fallback came from. `summary` puts the same
figures in the Summary tab, and `gate` compares two lowerings for a build to fail on.
"""
