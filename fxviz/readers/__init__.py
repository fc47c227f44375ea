"""One folder for each system that graphs come from, with all that fxviz knows about it.

A folder's `system.py` gives the registry a `System`: its readers, and its part in recording,
comparing and running. Its `compat.py` holds the private upstream names that it uses. Imports
point down this list, so that a folder in the first line can be deleted:

    nir/  executorch/  compile/
    printed/  archive/  eager/  patterns/  networkx.py  saved.py
    fx/
"""

from __future__ import annotations

from collections.abc import Sequence

from ..model.change import Change
from ..model.contents import Contents
from ..model.graph import Graph
from ..model.request import Request
from ..recording.journal import Heard
from ..recording.listener import Listener
from .reader import Reader


class System:
    """What one system adds to fxviz. Each method does nothing unless the system overrides it."""

    def __init__(self, *readers: Reader) -> None:
        self.readers = readers

    def describe(self, contents: Contents, request: Request) -> None:
        """Adds what this system knows to graphs that any reader has just made."""

    def listeners(self, request: Request, has_source: bool) -> Sequence[Listener]:
        """New listeners for one recorder. `has_source` is whether it was given a first stage."""
        return ()

    def replay(self, contents: Contents, heard: Sequence[Heard]) -> Contents:
        """A journal's stages, with the graphs that this system's listeners wrote to it."""
        return contents

    def link(self, before: Graph, after: Graph) -> tuple[Change, list[str]] | None:
        """A change and its warnings, for two graphs that the general matcher cannot link."""
        return None

    def check(self, change: Change) -> list[str]:
        """Warnings about two graphs that the user asked to compare."""
        return []

    def after_run(self, contents: Contents) -> None:
        """Called once `Document.run` has left its inputs in `contents.examples`."""
