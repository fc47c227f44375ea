"""Reads the text that `print_readable()` writes. It is parsed, never run, and needs no torch.

Each statement is parsed alone, because real text is often not valid Python as a whole: a class
is called `<lambda>`, an argument prints as `<function f at 0x...>`, or the end is cut off.

`pasted.py` strips a log's prefixes, and `listing.py` splits the text into classes and statements.
`graph.py` hands each statement to a GraphBuilder, with the help of `inputs.py`, `statements.py`,
`arguments.py`, `targets.py` and `values.py`. Three modules infer what text does not state: which
inputs are weights (`roles.py`), the outputs of an op that has several (`picks.py`), and which
values a nested class is called with (`bodies.py`). Text has no schemas, so positional arguments
are `arg0`, `arg1` and so on, and `ops/` finds by position those that FLOPs need.
"""
