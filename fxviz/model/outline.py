"""What the navigator lists: the compiles of a trace, and the passes that a recorder saw."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from msgspec import Struct

from .arguments import public_literal
from .privacy import LEFT_OUT, Kept, Public, Sentences

EventKind = Literal[
    "graph break",
    "recompile",
    "failure",
    "abandoned",
    "cache hit",
    "note",
    "specialisation",
    "no graph",
]

_ATTEMPT = re.compile(r"_\d+$")
# A variable with its attributes and numbered items, as in "x.size()[0]", or a list of them.
_NAMES = re.compile(r"(?:[A-Za-z_]\w*\b|\[\d+\]|[.(), ])*")
_IF_NAMES = Kept(lambda text, _: text if _NAMES.fullmatch(text) else LEFT_OUT)
_IF_LITERAL = Kept(lambda text, _: public_literal(text))


class Guard(Struct, frozen=True, omit_defaults=True):
    """A condition of an earlier compile that a call did not meet. What is unknown is empty."""

    # That compile's id, and the name of its first graph.
    against: Public[str]
    text: Sentences[str]
    graph: Public[str] = ""
    # What it tests, such as "x.size()[0]", with its value then and now.
    subject: Annotated[str, _IF_NAMES] = ""
    old: Annotated[str, _IF_LITERAL] = ""
    new: Annotated[str, _IF_LITERAL] = ""
    where: str = ""
    code: str = ""


class Event(Struct, frozen=True, omit_defaults=True):
    kind: Public[EventKind]
    text: Sentences[str]
    # Such as "model.py:42", and that line's code where it is known.
    where: str = ""
    code: str = ""
    # The name of the graph that it is about. If it is about one node, that node has a note whose
    # first line is the first line of `text`. No id is stored, since the graph may be unread.
    graph: Public[str] = ""
    # For a recompile: a guard for each earlier compile, and the line that made the call.
    guards: Public[tuple[Guard, ...]] = ()
    caller: str = ""


class Lookup(Struct, frozen=True, omit_defaults=True):
    """What one cache of compiled graphs answered."""

    cache: Public[str]
    outcome: Public[Literal["hit", "miss", "bypass"]]
    reason: Sentences[str] = ""


class Digest(Struct, frozen=True, omit_defaults=True):
    """Hashes of what the ranks of a job should have in common in one graph."""

    collectives: Public[str] = ""
    shapes: Public[str] = ""
    # One for the name of each process group that its collectives use.
    groups: Public[tuple[str, ...]] = ()


class CompileSummary(Struct, omit_defaults=True):
    """One compile, with all its attempts."""

    id: Public[str]
    title: Public[str]
    where: str = ""
    events: Public[list[Event]] = []
    # The names of its graphs. Those of abandoned attempts are left out.
    graphs: Public[list[str]] = []
    # The seconds that each phase took. No phase holds another.
    phases: Public[list[tuple[str, float]]] = []
    caches: Public[list[Lookup]] = []
    # Its place among all compiles: by rank, and then as they began.
    order: Public[int] = 0
    # For a compile that has a rank: one for each of `graphs`.
    digests: Public[list[Digest]] = []


class Section(Struct):
    """One attempt at a compile, or one method's passes. Its graphs have the same `path`."""

    path: Public[tuple[str, ...]]
    # The function that was compiled, and where it is.
    title: Public[str]
    where: str = ""
    # The compiles whose last attempt this is. There are several if torch used an id again.
    accounts: Public[list[CompileSummary]] = []
    # Whether the compiler gave this attempt up, and started again.
    abandoned: Public[bool] = False


def compile_id(path: tuple[str, ...]) -> str:
    """Give the id of the compile that an attempt belongs to: "0/0" for "0/0_1"."""
    return _ATTEMPT.sub("", path[-1])


# The kind of a stage that is one partition, as a backend's own passes see it.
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
