"""Says which ops are quantised, and which layers quantisation hurt.

`precision` marks each op of a graph as quantised or left in float, with no run. During a run,
`noise` measures each quantised layer against the float stage before it, and `layers` ranks them.

    doc = fxviz.compare(float_model, quantised_model, example_inputs=(x,))
    doc.run(x)
    worst = doc.quantization()[0]
    worst.module, worst.local_sqnr_db, worst.clipped
"""
