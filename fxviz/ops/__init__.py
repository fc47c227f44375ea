"""What an operator is, told from its name alone. Nothing here imports torch.

A file holds only an operator's name, so every fact comes from that name, for live graphs too.
That is why one model has the same kinds, FLOPs and bytes whatever it is read from.

- `table.py` has the facts: an `Operator` for each canonical name. Add a new operator there.
- `formulas.py` and `results.py` have the arithmetic that the table points to.
- `looks.py` turns the facts into how a call is drawn, and `builder.py` gives that to GraphBuilder.
- `costs.py` applies them to a whole graph, as the overlays `flops` and `bytes`.
- `precision.py` says which ops of a quantised graph compute in integers.
- `delegation.py` says which nodes a backend could take.
"""
