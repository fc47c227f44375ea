"""Keeps a stage for each step of a pipeline, while the pipeline runs.

`recorder` reads the watched graph at each step and links it to the stage before. `passes` wraps a
user's passes so that they take those steps. What happens in between, such as a hook firing or a
partitioner's refusal, reaches the recorder through each system's `Listener`, which may overhear
`calls` or `logs`.
"""
