"""Runs the stages of a pipeline on the same inputs, and says whether they kept the numbers.

    verdict = fxviz.compare(exported, edited).run(x)
    print(verdict)
    # not ok: first in 'edited', at 'mul' (aten.mul.Tensor).
    #   edited: Its result is off by 0.5.

`runner` has the loop that every kind of program shares: it calls each `Runner` on each batch,
compares it with its reference, and has its `record` word the verdict. Only what a runner returns
and writes decides whether it agrees (`results`, with the measures in `distance`). A difference that
the `tolerance` does not allow at once gets a second look (`judging`), and one that a step makes on
purpose is measured (`lossy`). `ends` has the runners of the eager model and of a built program.

`run` makes a runner of each FX stage that `selection` picks. A `StageRun` compares each node with
its counterpart in the reference (`counterparts`). It computes a changed node twice: from its real
inputs, and from the reference's, which gives the error that the node itself adds. From those
errors, `blame` finds the node that caused a wrong result. `capture` places a fault of the first
stage, and `steps` says which kind of step made a later one.

`reproducer` and `spelling` write `pieces` of stages as a script for a bug report. `shrinking` looks
for the smallest that shows a fault, among the scripts of `fault_script` and `excerpt`.
"""
