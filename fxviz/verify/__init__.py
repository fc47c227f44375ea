"""Runs the stages of a pipeline side by side, and says whether they kept the numbers.

`run` takes each stage through a `trial`, which holds each node's value as a `Sample` and compares
it with its counterpart in the reference stage (`counterparts`). A trial computes each node twice
where it must: from its real inputs, and from the reference's, which gives the error that the node
itself adds. Calls that an earlier trial has made are not made again.

`results` compares what a stage returns and writes, and that alone decides whether it agrees. If it
does not, `blame` finds the node that caused it. `findings` turns trials into overlays, and
`quantization` ranks layers by their noise.
"""
