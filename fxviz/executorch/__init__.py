"""ExecuTorch: its live programs, its files, its partitioners' reasons and its runtime's dumps.

`live` reads program managers through the FX reader, and `delegates` and `memory_plan` add what
lowering decided. `etrecord` reads saved graphs, with `handles` to tell what became of each op, and
`pte/` reads a program's instructions, which `containers` finds in other files. `reasons` listens to
partitioners. Each emitted stage keeps its `instructions`, which `branches` completes for control
flow, and by which `etdump/` puts a run's times and outputs on nodes.
"""
