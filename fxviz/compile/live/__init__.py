"""Reads the compiles of this process from their real GraphModules, and not from their text.

The trace's records still say which graph is which, so a live compile has the names and paths of a
logged one. While torch compiles, `capture` reads each module as it is logged, with what `frames`
and `inputs` find of the call, and `inductor` and `patterns` add a stage for each pass, for which
`caches` gets past torch's caches. When a Document is asked for, `finishing` makes its graphs of
these: `gradients` ties backward ops to forward ones, `running` lets each stage take the user's
inputs, and `links` joins the stages.

An analysis that needs a live compile reads `Logged.live` and `Logged.call` while it runs, and adds
to the finished graphs in `assemble`. Those that listen are imported before torch is.
"""
