"""The protocol by which a system tells a recorder what happens between its steps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ..matching.rewrites import Move
from ..schema.contents import Contents
from ..schema.errors import one_line, sentence
from ..schema.graph import Graph


class Listener:
    """Hears one kind of event for as long as a recorder is open.

    A listener runs inside the user's compiler, so it must never raise. It does its work under
    `reporting`, and the Document then warns that what it would have added may be missing.
    """

    # What is missing if it fails, such as "reasons for fallbacks".
    gives = "details"

    def __init__(self) -> None:
        self.warnings: list[str] = []
        # A count that grows whenever `extend` would give something new.
        self.heard = 0

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns an exception into a warning, once for each listener."""
        try:
            yield
        except Exception as error:
            if not self.warnings:
                self.warnings.append(
                    f"Some {self.gives} may be missing, since listening for them failed with "
                    f"{sentence(one_line(error))}"
                )

    def listening(self) -> contextlib.AbstractContextManager[None]:
        """Starts listening, and on leaving undoes all that it did to start."""
        return contextlib.nullcontext()

    def watch(self, graphs: Sequence[Graph]) -> None:
        """The live graphs behind these stages are the ones that passes will edit next."""

    def moves(self, keep: bool = False) -> list[Move]:
        """The uses that moved from one node to another. They are forgotten unless `keep`."""
        return []

    def drops_unmodified(self) -> bool:
        """Whether the manager now running a pass drops a module that is marked as not modified."""
        return False

    def describe(self, stage: Sequence[Graph], earlier: Sequence[Graph]) -> None:
        """Adds what was heard since the `earlier` stage to the one that has just been read."""

    def extend(self, contents: Contents) -> Contents:
        """The recorder's stages, with any graphs that only this listener saw."""
        return contents
