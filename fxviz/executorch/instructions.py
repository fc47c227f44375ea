"""Describes what the ExecuTorch runtime executes for a graph: its instructions and delegates."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from ..model.graph import Graph
from ..model.parts import Look, Table
from ..model.privacy import public
from ..ops.backends import backend_name, border_table, is_operator, mark_call, mark_fallbacks
from ..report import Quantity
from .flatbuffer import Blob

# The prefixes and suffixes that lowering adds to an op's name without changing the op.
_AFFIXES = re.compile(r"^_+|^et_(?=view)|_dim_order|_copy$|_+$")


class Instruction(Struct, frozen=True):
    # An ETRecord's instruction with no debug handle is "unknown".
    kind: Literal["kernel", "delegate", "other", "unknown"]
    # A kernel as the runtime names it, such as "cumsum.out", or a delegate's backend. May be "".
    name: str
    # The ids of the nodes that it runs. There may be one, several or none.
    nodes: tuple[str, ...]
    # For a delegate, maps each debug id that it may log to node ids.
    inner: dict[int | str, tuple[str, ...]] = {}
    # False if it does only part of its nodes' work, so that its result is not any node's result.
    is_exact: bool = True


UNLISTED = Instruction("unknown", "", ())


@dataclass
class Emitted:
    """The data that a stage from after `to_executorch()` keeps for matching an ETDump to it."""

    instructions: list[Instruction]
    # The ExecutorchProgramManager, if the stage is live.
    manager: Any = None
    # Whether every instruction is listed, with its name. An ETRecord's are not.
    is_complete: bool = True
    # The tensors that the runtime logged, by node id.
    logged: dict[str, Any] = field(default_factory=dict)
    # The inputs of that run if `profile` made it, as `(args, kwargs)`.
    profiled: Any = None
    # The inputs that a delegate logged in that run, by node id.
    logged_inputs: dict[str, Any] = field(default_factory=dict)
    # The method's part of its file, if the stage was read from a `.pte`.
    stored: StoredMethod | None = None


class StoredMethod(NamedTuple):
    file: Blob
    # ExecuTorch's ExecutionPlan, and the blob of each of its delegates.
    plan: Any
    blobs: list[Blob]
    # When the file had last been written.
    written_ns: int


class Edge(NamedTuple):
    """The EdgeProgramManager that a stage was read from."""

    manager: Any


def mark_emitted(graph: Graph, instructions: list[Instruction], manager: Any = None) -> None:
    graph.extras[Emitted], graph.keeps_decisions = Emitted(instructions, manager), True


def op_name(kernel: str) -> str:
    """Reduce an op's or a kernel's name to their shared stem: `permute_copy.out` to `permute`."""
    return _AFFIXES.sub("", kernel.rpartition("::")[2].partition(".")[0])


def is_emitted(graph: Graph) -> bool:
    return Emitted in graph.extras


def emitted(graph: Graph) -> Emitted:
    """Return the Emitted record of a graph for which `is_emitted` is true."""
    record: Emitted = graph.extras[Emitted]
    return record


def mark_delegates(graph: Graph) -> None:
    """Mark each delegate call with its backend, and the ops outside delegates as fallbacks.

    Do nothing if the graph calls no delegate or is already marked.
    """
    from ..fx.snapshot import snapshot_of

    calls = [n for n in graph.by_id.values() if n.subgraphs and n.subgraphs[0].kind == "partition"]
    if all(call.partition == call.id for call in calls):
        return
    for call in calls:  # Outer calls come first, so the innermost backend wins.
        module = snapshot_of(graph).attributes[call.refs[0][1].node]
        mark_call(call, call.subgraphs[0], str(module.backend_id), True)
        call.look = Look(
            "op", call.look.label, public(f"{Quantity(len(module.processed_bytes), 'B')} blob")
        )
        call.blocks += (delegate_table(module), border_table(call))
    mark_fallbacks(graph.by_id.values())


def mark_whole(graph: Graph, lowered: Any) -> None:
    """Mark every op of a graph as delegated, for a LoweredBackendModule that is shown alone."""
    backend, table = str(lowered.backend_id), delegate_table(lowered)
    for node in filter(is_operator, graph.walk()):
        node.status, node.backend = "delegated", backend
        node.partition, node.blocks = f"{backend_name(backend)} 1", (table,)


def delegate_table(lowered: Any) -> Table:
    rows = [public(("blob", f"{len(lowered.processed_bytes):,} bytes"))]
    for spec in lowered.compile_specs:
        value = bytes(spec.value)
        printable = value.isascii() and value.decode().isprintable()
        rows.append((str(spec.key), value[:200].decode() if printable else value[:32].hex(" ")))
    return Table("Delegate", tuple(rows))
