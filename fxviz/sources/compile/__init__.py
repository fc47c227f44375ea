"""Reads `TORCH_TRACE` logs: every graph of `torch.compile`, and what happened to each compile.

`lines` and `scan` cut a log into records, `builder` sorts them into compiles, and `stages` joins
each compile's graphs. No graph is parsed until it is used. Nothing here imports torch.
"""
