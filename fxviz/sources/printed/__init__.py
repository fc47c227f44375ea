"""Reads the text that `print_readable()` writes. It is parsed, never run, and needs no torch.

Each statement is parsed alone, because real text is often not valid Python as a whole: a class
is called `<lambda>`, an argument prints as `<function f at 0x...>`, or the end is cut off.
"""
