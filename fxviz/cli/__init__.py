"""The `fxviz` command. It calls only the public face, and prints bad input as one line."""

from .commands import main

__all__ = ["main"]
