"""What the ExecuTorch runtime executes for a graph. An ETDump names these by their index."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct


class Instruction(Struct, frozen=True):
    # "unknown" where the source does not say, as an ETRecord does not for all but delegates.
    kind: Literal["kernel", "delegate", "other", "unknown"]
    # A kernel as the runtime names it, such as "cumsum.out", or a delegate's backend. May be "".
    name: str
    # The ids of the nodes whose work it does: one, or several that share it, or none.
    nodes: tuple[str, ...]
    # For a delegate: the nodes behind each of the debug ids that it may log.
    inner: dict[int | str, tuple[str, ...]] = {}
