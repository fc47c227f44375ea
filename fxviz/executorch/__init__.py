"""Reads ExecuTorch's programs and files into graphs that show what runs in which backend.

    doc = fxviz.load("model.pte")
    doc.add_etdump("run.etdp")

`live` reads program managers through the FX reader, and `memory_plan` adds where each tensor lives.
`etrecord` reads an ETRecord, and `handles` works out where its ops went. `flatbuffer` and `schemas`
decode ExecuTorch's formats. `pte/` reads a `.pte`, which `containers` also finds inside other
files, and a `.ptd`. `native` reads a `.ptn`, and `live_sizes` measures the files that a live
program would write. While a model is lowered, `passes` records each pass and `partitioners` records
why an op was refused. `vela` adds the estimates of Arm's compiler.

Each graph from after `to_executorch()` keeps its `instructions`. `etdump/` uses them to put a run's
times and outputs on nodes. `needs` lists the kernels and backends that it calls.

`host` runs a program in the runtime, in a child process, and `program` knows a method's inputs,
results and buffers. `profiling` uses them for times, and `ends` for a verdict. `blame` finds the
instruction that is wrong, and `bisection` the op inside a delegate. `lowering_again` gives them
a live program where the user's is an edge program or a file.
"""
