"""Where a stage stands in the outline of the passes that a recorder saw."""

from __future__ import annotations

from msgspec import Struct

from .privacy import Public, Sentences

# The kind of a stage that is one partition, as a backend's own passes have it.
PARTITION = "partition"


class IdlePass(Struct, frozen=True, omit_defaults=True):
    """A pass that ran and changed nothing, and so has no stage of its own."""

    name: Public[str]
    seconds: Public[float]
    phase: Public[tuple[str, ...]] = ()
    # Where it is defined, such as "/project/passes.py:42".
    where: str = ""


class MadeBy(Struct, frozen=True, omit_defaults=True):
    """The pass that made a stage. Its time is the stage's `seconds`, and its method the `path`."""

    # As upstream calls it. The stage's own name is made unique, and may differ.
    name: Public[str]
    # The calls that it ran inside, outermost first: ("to_edge_transform_and_lower", "transform").
    phase: Public[tuple[str, ...]] = ()
    # Where it is defined, such as "/project/passes.py:42".
    where: str = ""
    # The passes that changed nothing just before it and just after it, in the order in which they
    # ran. Each is listed on one stage only.
    idle_before: Public[tuple[IdlePass, ...]] = ()
    idle_after: Public[tuple[IdlePass, ...]] = ()
    # What the pass raised. The stage is then the graph as the pass got it.
    error: Sentences[str] = ""
