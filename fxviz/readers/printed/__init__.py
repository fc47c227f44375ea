"""Reads graphs from the text that torch prints. It is parsed, never run, and needs no torch.

`pasted.py` takes any text. `prefixes.py` strips what a terminal or launcher added, and then each
graph becomes a `Listing`: code in `listing.py`, and the forms with a row for each node in
`rows.py`. `folders.py` finds the files of a `TORCH_COMPILE_DEBUG` folder.

`graph.py` hands a listing's nodes to a GraphBuilder. Each statement is parsed alone, because real
text is often not valid Python as a whole: a class is called `<lambda>`, an argument prints as
`<function f at 0x...>`, or the end is cut off. `plain.py` reads the usual statement quickly, and
`statements.py` and `arguments.py` read any. `inputs.py`, `targets.py`, `values.py` and
`runnable.py` read the other parts. Three modules infer what text does not state: which inputs are
weights (`roles.py`), the outputs of an op that has several (`picks.py`), and which values a nested
class is called with (`bodies.py`). Text has no schemas, so positional arguments are `arg0`, `arg1`
and so on, and `ops/` finds by position those that FLOPs need.
"""
