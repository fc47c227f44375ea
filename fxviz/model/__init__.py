"""The records that every source becomes, and that all other packages share.

A `Contents` holds `Graph`s of `Node`s, and the `Change`s that link the nodes of one graph to those
of the next. A reader fills a graph through an `Assembler`:

    builder = Assembler(Graph("forward", "sketch"))
    builder.set_role(builder.add("x", "placeholder", "x"), "input")
    relu = builder.add("relu", "call_function", "aten.relu.default")
    builder.set_arguments(relu, {"self": Ref("x")})
    contents = Contents([builder.close()])

An analysis adds notes, tables and values per node through `Annotations`. `privacy.py` says which
stored text is the user's. Nothing here imports torch, or any other package of fxviz.
"""
