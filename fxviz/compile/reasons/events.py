"""Defines the events that explain one attempt at a compile, and the records they are read from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...model.errors import shortened
from ...model.masking import without_values
from ...model.outline import Event, EventKind, Guard, Lookup
from ...model.parts import Frame
from ...model.privacy import edited
from ..locations import place_of, users_frame

if TYPE_CHECKING:
    from ..compiles import CompileAttempt, Logged
    from .nearest import GuardTree

_LONGEST = 2000


@dataclass(eq=False)
class FailedGuard:
    """The first check of one earlier compile that a call did not pass."""

    guard: Guard
    earlier: CompileAttempt | None
    # Its index in torch's list, which starts with the most recently used compile.
    logged_at: int
    # The stack that made the guard. A range has one for its lower bound, and one for its upper.
    stacks: list[list[Frame]]
    # The first line that reads its subject, for a guard with no line of its own.
    first_use: Frame | None = None


@dataclass(eq=False)
class NodeEvent:
    """An event of a compile, with the details that identify its node."""

    kind: EventKind
    text: str
    # The frames that were being traced, outermost first.
    frames: list[Frame] = field(default_factory=list)
    # The graph that it is about, if that is not the one that its kind implies.
    graph: Logged | None = None
    # Its node's name or operator, where a record gives one.
    name: str = ""
    target: str = ""
    # The input that it is about, as Dynamo spells it: `L['x'].size()[0]`.
    source: str = ""
    # For a size: its value or expression, and torch's functions under the op that needed it.
    value: str = ""
    inside: tuple[str, ...] = ()
    # For a violated constraint: the specialisation that fixed the size.
    cause: NodeEvent | None = None
    # For a recompile: a guard for each earlier compile, the nearest first.
    guards: list[FailedGuard] = field(default_factory=list)
    caller: str = ""
    # The new value of each guard's subject, as far as the recompile's records have given it.
    values: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.say(self.text)

    def say(self, text: str) -> None:
        if self.kind in ("failure", "graph break"):  # These quote errors.
            text = edited(text, without_values)
        self.text = edited(text, lambda each: shortened(each.strip(), _LONGEST))

    def event(self) -> Event:
        frame = users_frame(self.frames)
        code = frame.code if frame else ""
        return Event(self.kind, self.text, place_of(frame), code, caller=self.caller)


@dataclass(eq=False)
class CompileEvents:
    findings: list[NodeEvent] = field(default_factory=list)
    caches: list[Lookup] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=dict)
    # Whether the record that closes a compile was seen.
    finished: bool = False
    failed: bool = False
    # Whether the tracer that failed was inside another, which has yet to log the same failure.
    nested: bool = False
    # Why Dynamo left the whole function to eager mode after a graph break.
    skipped: str = ""
    # Outside `torch.compile`: the user's frames, and then the function of torch that they called.
    entry: list[Frame] = field(default_factory=list)
    guard_tree: GuardTree | None = None

    def first(self, kind: EventKind) -> NodeEvent | None:
        return next((each for each in self.findings if each.kind == kind), None)


@dataclass
class Record:
    kind: str
    body: Any
    payload: str
    # Converts a logged stack, whose file names are numbers, to frames.
    frames: Callable[[Any], list[Frame]]
    # The stack that logged it, which torch gives only outside `torch.compile`.
    stack: list[Any]


class LiveContext:
    """Gives facts that only the compiling process has. This base class, used for logs, has none."""

    def caller(self) -> list[Frame]:
        """Return the stack of the call that is being compiled."""
        return []

    def running(self) -> str:
        """Return the name of the node that Dynamo is running on fake tensors."""
        return ""

    def error(self) -> tuple[str, list[Frame]]:
        """Return the message and frames of the exception that is being handled."""
        return "", []

    def partial_graph(self) -> Logged | None:
        """Return the graph that had been traced when that exception was raised."""
        return None
