"""What is kept of a log: its compiles, and their graphs as compressed text."""

from __future__ import annotations

import hashlib
import zlib
from dataclasses import dataclass, field

from ...schema.outline import Event


class Payloads:
    """Packs texts. Ranks and recompiles repeat theirs, so equal ones share their bytes."""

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
class Logged:
    """One graph of the log."""

    kind: str
    text: bytes
    # The names of its placeholders, with spaces between.
    inputs: str
    cut: bool
    # What Inductor logged after a post-grad graph: code by record kind, and provenance maps.
    code: dict[str, bytes] = field(default_factory=dict)
    maps: bytes | None = None
    maps_nodes: bool = False


@dataclass(eq=False)
class Compile:
    """One attempt at one compile. Several share a path after `torch._dynamo.reset()`."""

    rank: int | None
    id: str
    attempt: int = 0
    started: bool = False
    title: str = ""
    where: str = ""
    graphs: list[Logged] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    hits: set[str] = field(default_factory=set)
    earlier: Compile | None = None
    # The graph that the next code and maps belong to.
    lowering: Logged | None = None

    @property
    def path(self) -> tuple[str, ...]:
        id = f"{self.id}_{self.attempt}" if self.attempt else self.id
        return (id,) if self.rank is None else (f"rank {self.rank}", id)
