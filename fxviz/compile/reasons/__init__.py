"""Explains each compile: its graph breaks, recompiles, specialised sizes, failures and times.

Trace records go in. A `CompileSummary` for `doc.compiles` comes out, with notes on the nodes
concerned. For example, a `recompile_reasons` record becomes this note on the input `x`:

    x.size()[0]: 8 → 16

`reading` passes each record to `failures` or `guards`, and keeps the results in the compile's
`Diagnostics`. `nearest` ranks the earlier compiles that a recompile missed. `summary` joins the
attempts at a compile, and `notes` puts each event on its node once the graph is parsed. A log and a
live compile give the same records, but a live compile adds a `LiveContext`.
"""
