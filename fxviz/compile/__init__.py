"""Reads `TORCH_TRACE` logs: every graph of `torch.compile`, and what happened to each compile.

`lines` and `scan` cut a log into records, `builder` sorts them into compiles, and `stages` joins
each compile's graphs. No graph is parsed until it is used. `listener` hears the same records from
this process, and `live/` then reads the real graphs. Reading a log imports no torch.
"""
