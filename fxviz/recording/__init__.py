"""Records a graph after each pass of a pipeline, while the pipeline runs.

    with fxviz.record(gm) as rec:
        my_pass(gm)
        rec.step("my_pass")  # keeps the graph as it is now
        rec.wrap(cleanup)(gm)  # keeps the graph after the pass, with its time

Live graphs go in. Stages come out, each linked to the stage that it was made from. With
`record(passes=True)`, the passes of torch, torchao and ExecuTorch are recorded with no `wrap`.

- `recorder` has the methods that users call.
- `passes` finds passes, by wrapping the user's or by patching upstream's, and gives each to the
  tracker.
- `tracker` runs a pass, and looks at its graph before and after.
- `fingerprint` says whether the pass changed the graph. It is much cheaper than reading a stage.
- `lineage`, with its `indexes`, finds the stage that a graph came from and adds the new stage.
- `listener` collects what a graph does not show, such as why a partitioner refused a node.
- `patching` intercepts calls in other libraries, and `patched` lists every one of them.
- `journal` writes the stages to a file as they come, so that they outlast a crash.
"""
