"""The protocol by which a system tells a recorder what happens between its steps."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ..matching.rewrites import Move
from ..model.contents import Contents
from ..model.errors import guarded
from ..model.graph import Graph
from ..model.released import Releaser

if TYPE_CHECKING:
    from .tracker import Tracker


class Fingerprint(Protocol):
    """A live graph's calls and weights at one moment: enough to tell whether it has changed."""

    # What to give a reader.
    source: Any
    # Whether its nodes name others that they were made from.
    has_history: bool

    @property
    def graph(self) -> Any:
        """The live graph, or its stand-in once it has been released and freed."""

    @property
    def owner(self) -> Any:
        """The module that holds the graph, if any does, or else the graph."""

    def same(self, other: Any) -> bool:
        """Whether both make the same calls with the same weights, whatever their nodes' names."""

    def kinship(self, earlier: Any) -> float:
        """How near it is to a graph that it may have come from. 0 is for no sign of that."""

    def clues_left(self) -> Iterable[Hashable]:
        """Keys of which any later graph that is its kin seeks at least one."""

    def clues_sought(self) -> Iterable[Hashable]:
        """The keys to look its own kin up by."""

    def release(self, release: Releaser) -> None:
        """Stop holding the live graph and its weights."""

    def stand_in(self, stage: Graph, base: Any) -> Graph:
        """A stage that was read from the same calls as `base`, but with this graph's live nodes."""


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

    def reporting(self) -> contextlib.AbstractContextManager[None]:
        """Turns an exception into a warning, once for each listener."""
        return guarded([] if self.warnings else self.warnings, self.gives)

    def listening(self) -> contextlib.AbstractContextManager[None]:
        """Starts listening, and on leaving undoes all that it did to start."""
        return contextlib.nullcontext()

    def watch(self, graphs: Sequence[Graph]) -> None:
        """The live graphs behind these stages are the ones that passes will edit next."""

    def report_to(self, tracker: Tracker) -> None:
        """With `passes=True`, this is what the passes that it hears are to be run through."""

    def print_of(self, source: Any, near: Fingerprint | None, hint: Any) -> Fingerprint | None:
        """`near`, the graph before, and `hint`, the pass, may know which inputs are weights."""
        return None

    def live_of(self, stage: Graph) -> Any:
        """What a stage was read from, in a form that `print_of` takes, or None."""
        return None

    def follow(self, print: Fingerprint | None) -> None:
        """As `watch`, for a live graph that may not be a stage."""

    def release(self, release: Releaser) -> None:
        """No pass is running, and no stage will be run, so stop holding the user's model."""

    def moves(self, keep: bool = False) -> list[Move]:
        """The uses that moved from one node to another. They are forgotten unless `keep`."""
        return []

    def drops_unmodified(self) -> bool:
        """Whether the manager now running a pass drops a module that is marked as not modified."""
        return False

    def describe(self, stage: Sequence[Graph], earlier: Sequence[Graph]) -> None:
        """Adds what was heard since the `earlier` stage to the one that has just been read."""

    def describe_part(self, stage: Graph) -> None:
        """As `describe`, for a stage that a pass has made of one partition."""

    def extend(self, contents: Contents) -> Contents:
        """The recorder's stages, with any graphs that only this listener saw."""
        return contents
