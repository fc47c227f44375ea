"""Reads the text that `print_readable()` writes. It is parsed, never run, and needs no torch.

Each statement is parsed alone, because real text is often not valid Python as a whole: a class
is called `<lambda>`, an argument prints as `<function f at 0x...>`, or the end is cut off.
"""

from .graph import fill_graph
from .listing import looks_like_graph
from .pasted import read_pasted

__all__ = ["fill_graph", "looks_like_graph", "read_pasted"]
