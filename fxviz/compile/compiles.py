"""Defines what is kept of a trace: each attempt at a compile, with its graphs and passes."""

from __future__ import annotations

import hashlib
import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..matching.rewrites import Move
from ..model.graph import Graph
from ..model.outline import IdlePass, MadeBy
from .reasons.events import CompileEvents

if TYPE_CHECKING:
    from .kernels.scheduling import Schedule
    from .live.inputs import CompiledCall
    from .live.patterns import Firing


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
class Logged:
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
    # `idle` has the leading passes that changed nothing, and `steps` starts at the first change.
    idle: list[IdlePass] = field(default_factory=list)
    steps: list[InductorPass] = field(default_factory=list)

    def live_graphs(self) -> list[Graph]:
        return [self.live, *(step.graph for step in self.steps)] if self.live else []


@dataclass(eq=False)
class CompileAttempt:
    """One attempt at one compile. Several share a path after `torch._dynamo.reset()`."""

    rank: int | None
    id: str
    attempt: int = 0
    started: bool = False
    title: str = ""
    where: str = ""
    graphs: list[Logged] = field(default_factory=list)
    story: CompileEvents = field(default_factory=CompileEvents)
    earlier: CompileAttempt | None = None
    # The next attempt, if Dynamo restarted.
    later: CompileAttempt | None = None
    # The graph that the next code and maps belong to.
    lowering: Logged | None = None

    @property
    def path(self) -> tuple[str, ...]:
        id = f"{self.id}_{self.attempt}" if self.attempt else self.id
        return (id,) if self.rank is None else (f"rank {self.rank}", id)
