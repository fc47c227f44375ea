"""Reads graphs from the text that torch prints. The text is parsed, never run, and needs no torch.

    contents = read_pasted(Path("log.txt").read_text(), "log.txt")

`pasted` strips the prefixes that a terminal or logger added, and `folders` finds the files in a
`TORCH_COMPILE_DEBUG` folder. Each graph in the text then becomes a `Listing`: `listing` finds
printed code, and `rows` finds the forms with one row per node.

`graph` turns a Listing into nodes. It parses each statement alone, because real text is often not
valid Python as a whole: a class is called `<lambda>`, an argument prints as `<function f at
0x...>`, or the end is cut off. `statements`, `arguments`, `targets`, `values`, `inputs` and
`runnable` each parse one part of the text.

Text has no operator schemas, so positional arguments are named `arg0`, `arg1` and so on.
"""
