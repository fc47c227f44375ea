"""Turns what the user passed into graphs.

A `Reader` says whether it takes a source, and reads it. A path reaches it as a `File`:

    with opened("model.pt2") as file:
        if Pt2File().takes(file):
            contents = Pt2File().read(file, Request())

`builtin.py` has the readers, and the folders do their work: `eager/` captures a module or a
function, `printed/` parses printed graphs, and `pt2/` reads what `torch.export.save` wrote.
ExecuTorch, NIR and `torch.compile` each have a `readers.py` in their own package.
`fxviz/registry.py` lists them all, in the order in which they are asked.
"""
