"""Reads the compiles of this process from their real GraphModules, and not from their text.

A running `torch.compile` goes in, and stages that can be run again come out:

    with fxviz.record() as rec:
        torch.compile(model)(x)

The trace records still say which graph is which, so a live compile has the same names and paths as
a logged one. While torch compiles, `capture` reads each module as it is logged and `inputs` records
the user's call. `inductor` and `patterns` add a stage for each pass, and `caches` makes torch skip
its caches so that the passes run. `backends` keeps what the backend made.

When the Document is built, `finishing` completes the graphs: `modules` gives backward ops their
modules, and `running` lets each stage take the user's inputs. `links` links the stages.

The modules that listen are imported before torch is, so they must not import it at the top.
"""
