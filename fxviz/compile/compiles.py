"""Defines what is kept of a trace: each attempt at a compile, with its graphs and its events."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..matching.rewrites import Move
from ..model.errors import shortened
from ..model.frames import innermost_frame, place_of
from ..model.graph import Graph
from ..model.masking import without_values
from ..model.outline import Event, EventKind, Guard, IdlePass, Lookup, MadeBy
from ..model.parts import Frame
from ..model.privacy import edited

if TYPE_CHECKING:
    from .kernels.scheduling import Schedule
    from .live.backends import BackendCall
    from .live.inputs import CompiledCall
    from .live.patterns import Firing

_LONGEST_MESSAGE = 2000


class Payloads:
    """Compresses text. Ranks and recompiles repeat their text, so equal texts share their bytes."""

    def __init__(self) -> None:
        self._packed: dict[bytes, bytes] = {}

    def pack(self, text: str) -> bytes:
        data = text.encode(errors="replace")
        key = hashlib.sha256(data).digest()
        if key not in self._packed:
            self._packed[key] = zlib.compress(data, 1)
        return self._packed[key]


def unpack(packed: bytes) -> str:
    return zlib.decompress(packed).decode()


@dataclass(eq=False)
class InductorPass:
    """The graph after one of Inductor's passes, which only a live compile can record."""

    graph: Graph
    made_by: MadeBy
    seconds: float | None = None
    moves: list[Move] = field(default_factory=list)
    firings: list[Firing] = field(default_factory=list)
    # The passes straight after it that changed nothing.
    idle: list[IdlePass] = field(default_factory=list)


@dataclass(eq=False)
class LoggedGraph:
    """One graph that torch logged, with the generated code and passes that belong to it."""

    kind: str
    text: bytes
    # The names of its placeholders, with spaces between.
    inputs: str
    cut: bool
    # What Inductor logged after a post-grad graph: code by record kind, and provenance maps.
    code: dict[str, bytes] = field(default_factory=dict)
    maps: bytes | None = None
    maps_nodes: bool = False
    # For one of the submodules that DDP's optimiser cuts a graph into, that submodule's name.
    piece: str = ""
    # Its key in Inductor's cache, and for a compile of this process, what the scheduler did.
    cache_key: str = ""
    schedule: Schedule | None = None
    # For a compile of this process: the graph as read from its module, and the user's call.
    live: Graph | None = None
    call: CompiledCall | None = None
    backend_call: BackendCall | None = None
    # `idle` has the leading passes that changed nothing, and `steps` starts at the first change.
    idle: list[IdlePass] = field(default_factory=list)
    steps: list[InductorPass] = field(default_factory=list)

    def live_graphs(self) -> list[Graph]:
        return [self.live, *(step.graph for step in self.steps)] if self.live else []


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
    graph: LoggedGraph | None = None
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
        self.set_text(self.text)

    def set_text(self, text: str) -> None:
        if self.kind in ("failure", "graph break"):  # These quote errors.
            text = edited(text, without_values)
        self.text = edited(text, lambda each: shortened(each.strip(), _LONGEST_MESSAGE))

    def to_record(self) -> Event:
        frame = innermost_frame(self.frames)
        code = frame.code if frame else ""
        return Event(self.kind, self.text, place_of(frame), code, caller=self.caller)


@dataclass
class Requirements:
    """What a compile's guards require of a call."""

    # The value that each subject must have, such as "8" for "x.size()[0]".
    values: dict[str, str] = field(default_factory=dict)
    # Conditions on symbolic sizes, such as "5 <= x.size()[0] <= 15".
    conditions: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Diagnostics:
    """The events, cache lookups and times of one attempt at a compile."""

    events: list[NodeEvent] = field(default_factory=list)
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
    # The compressed text of its guards, which is parsed only if a recompile is compared with it.
    guard_tree: bytes = b""
    requirements: Requirements | None = None

    def first(self, kind: EventKind) -> NodeEvent | None:
        return next((each for each in self.events if each.kind == kind), None)


@dataclass(eq=False)
class CompileAttempt:
    """One attempt at one compile. Several share a path after `torch._dynamo.reset()`."""

    rank: int | None
    id: str
    attempt: int = 0
    started: bool = False
    title: str = ""
    where: str = ""
    graphs: list[LoggedGraph] = field(default_factory=list)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    earlier: CompileAttempt | None = None
    # The next attempt, if Dynamo restarted.
    later: CompileAttempt | None = None
    # The graph that the next code and maps belong to.
    lowering: LoggedGraph | None = None

    @property
    def has_backward(self) -> bool:
        return any(graph.kind == "aot_backward_graph" for graph in self.graphs)

    @property
    def path(self) -> tuple[str, ...]:
        id = f"{self.id}_{self.attempt}" if self.attempt else self.id
        return (id,) if self.rank is None else (f"rank {self.rank}", id)


@dataclass
class Record:
    """One decoded trace record."""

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

    def partial_graph(self) -> LoggedGraph | None:
        """Return the graph that had been traced when that exception was raised."""
        return None
