"""Values per node: costs from shapes, the user's own numbers, and results of runs."""
