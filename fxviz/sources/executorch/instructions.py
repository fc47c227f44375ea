"""What the ExecuTorch runtime executes for a graph. An ETDump names these by their index."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from ...schema.graph import Graph

# What lowering adds to the name of an op, without making it another op.
_DRESSING = re.compile(r"^_+|^et_(?=view)|_dim_order|_copy$|_+$")


class Instruction(Struct, frozen=True):
    # "unknown" where the source does not say, as an ETRecord does not for one with no debug handle.
    kind: Literal["kernel", "delegate", "other", "unknown"]
    # A kernel as the runtime names it, such as "cumsum.out", or a delegate's backend. May be "".
    name: str
    # The ids of the nodes whose work it does: one, or several that share it, or none.
    nodes: tuple[str, ...]
    # For a delegate: the nodes behind each of the debug ids that it may log.
    inner: dict[int | str, tuple[str, ...]] = {}
    # False where it does only some of its nodes' work, so that its result is none of theirs.
    is_exact: bool = True


@dataclass
class Emitted:
    """What is kept of a stage from after `to_executorch()`, for a dump that comes later."""

    instructions: list[Instruction]
    # The ExecutorchProgramManager, if the stage is live.
    manager: Any = None
    # Whether every instruction is listed, with its name. An ETRecord's are not.
    is_complete: bool = True
    # The tensors that the runtime logged, by node id.
    logged: dict[str, Any] = field(default_factory=dict)


def mark_emitted(graph: Graph, instructions: list[Instruction], manager: Any = None) -> None:
    graph.extras[Emitted], graph.keeps_decisions = Emitted(instructions, manager), True


def op_name(kernel: str) -> str:
    """The same for an op and for the kernel that runs it: `permute` for `permute_copy.out`."""
    return _DRESSING.sub("", kernel.rpartition("::")[2].partition(".")[0])


def is_emitted(graph: Graph) -> bool:
    return Emitted in graph.extras


def emitted(graph: Graph) -> Emitted:
    """For a graph that `is_emitted`."""
    record: Emitted = graph.extras[Emitted]
    return record
