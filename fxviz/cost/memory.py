"""Finds a program's peak memory from the lifetimes of its tensors, and words the result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

from ..model.errors import FxvizError
from ..model.graph import Graph, Node
from ..model.parts import OPS, Table
from ..report import Name, Quantity, Report, Reported, Rows, counted
from .tensors import Sizes, Tensor, tensors_of
from .weights import UNMARKED_WEIGHTS, hides_weights

_MOST_LISTED = 8


@dataclass(repr=False)
class Memory(Reported):
    """The most bytes of inputs and results that are alive at once, in program order.

    Attributes:
        peak_bytes: Those bytes, without views and weights. It is None if a size is symbolic and has
            no value, or if none is known.
        node: The first op at which they are reached.
        alive: The inputs and ops whose tensors are alive there, largest first.
        alive_bytes: The bytes of each of those, by its id.
        live_bytes: The bytes that are alive at each op, by its id.
        planned_bytes: The size of the arenas in an ExecuTorch program's memory plan, or None.
        notes: What was assumed, and what could not be counted.
    """

    peak_bytes: int | None
    node: Node | None
    alive: list[Node]
    alive_bytes: dict[str, int]
    live_bytes: dict[str, int]
    planned_bytes: int | None
    notes: list[str]

    def report(self) -> Report:
        if self.peak_bytes is None or not self.node:
            return Report("The peak memory is not known.", self.notes)
        where = (", in ", Name(self.node.module)) if self.node.module else ""
        peak = Quantity(self.peak_bytes, "B")
        title = ("Inputs and results peak at ", peak, ", at ", Name(self.node.id), where, ".")
        rows = [
            (Name(n.id), Name(n.module), _shapes(n), Quantity(self.alive_bytes[n.id], "B"))
            for n in self.alive[:_MOST_LISTED]
        ]
        if rest := [self.alive_bytes[node.id] for node in self.alive[_MOST_LISTED:]]:
            rows.append((Name(f"{len(rest):,} more"), Name(""), "", Quantity(sum(rest), "B")))
        table = Rows(rows, ("alive", "module", "value", "size"), figures_from=3)
        return Report(title, [table, *self.notes])


def _shapes(node: Node) -> str:
    return ", ".join(map(str, node.outputs[:3])) + ", ..." * (len(node.outputs) > 3)


def live_bytes(graph: Graph, tensors: Iterable[Tensor], open_partitions: bool) -> dict[str, int]:
    """Add up the tensors that are alive at each op."""
    changes = [0] * (len(graph.by_id) + 1)
    for tensor in tensors:
        changes[tensor.start] += tensor.bytes or 0
        changes[tensor.end + 1] -= tensor.bytes or 0
    return {
        node.id: total
        for node, total in zip(graph.by_id.values(), accumulate(changes), strict=False)
        if node.look.form in OPS and (open_partitions or node.graph.kind != "partition")
    }


def memory_of(graph: Graph, given: Mapping[str, int] | None = None) -> Memory:
    if graph.root.kind == "nir":
        raise FxvizError(f"{graph.name!r} is a NIR graph, which has no program order to follow.")
    sizes = Sizes(graph, given)
    return memory_from(graph, sizes, tensors_of(graph, sizes))


def memory_from(graph: Graph, sizes: Sizes, opened: list[Tensor]) -> Memory:
    """Find the peak, given the graph's tensors with those inside its partitions."""
    has_partitions = any(n.subgraphs and n.subgraphs[0].kind == "partition" for n in graph.nodes)
    tensors = tensors_of(graph, sizes, open_partitions=False) if has_partitions else opened
    planned = planned_bytes(graph)
    notes = [] if planned is None else [f"The memory plan reserves {Quantity(planned, 'B')}."]
    notes += sizes.notes()
    unknown = [tensor for tensor in tensors if tensor.bytes is None]
    if any(map(is_symbolic, unknown)):
        return Memory(None, None, [], {}, {}, planned, [*notes, symbolic_note(graph)])
    if len(unknown) == len(tensors):
        return Memory(None, None, [], {}, {}, planned, [*notes, "The graph gives no sizes."])
    if unknown:
        notes.append(f"This leaves out {counted(len(unknown), 'result')} of unknown size.")
    if any(tensor.node.meta.get("shape", "").startswith("dynamic") for tensor in tensors):
        notes.append("Dynamic sizes are counted at their upper bounds.")
    if failure := failure_note(tensor.node for tensor in unknown):
        notes.append(failure)
    if hides_weights(graph):
        notes.append(f"{UNMARKED_WEIGHTS} They all count as inputs.")
    # A graph with no op holds only its inputs.
    totals = live_bytes(graph, tensors, not has_partitions) or {
        graph.nodes[0].id: sum(tensor.bytes or 0 for tensor in tensors)
    }
    at = max(totals, key=totals.__getitem__)
    if has_partitions:
        inside = Quantity(max(live_bytes(graph, opened, True).values()), "B")
        notes.append(
            "A delegate keeps its inner results in memory of its own, which is left out. "
            f"With those, and no op fused, the peak would be {inside}."
        )
    place, alive = graph.positions[at], Counter[str]()
    for tensor in tensors:
        if tensor.bytes and tensor.start <= place <= tensor.end:
            alive[tensor.node.id] += tensor.bytes
    largest = dict(alive.most_common())
    notes.append(
        "Weights are left out, and so is the scratch memory of kernels, such as a convolution's."
        + " Eager mode also keeps a tensor while a Python variable holds it." * (planned is None)
    )
    nodes = [graph.by_id[id] for id in largest]
    return Memory(totals[at], graph.by_id[at], nodes, largest, totals, planned, notes)


def is_symbolic(tensor: Tensor) -> bool:
    """Return whether a tensor's bytes are unknown because a symbolic size has no value."""
    shapes = (value.shape or () for value in tensor.node.outputs[tensor.output :][:1])
    return tensor.bytes is None and any(str in map(type, shape) for shape in shapes)


def failure_note(nodes: Iterable[Node]) -> str:
    """Say that the model raised while its graph was made, or else return nothing."""
    for node in nodes:
        if not node.outputs and any(note.severity == "error" for note in node.notes):
            return f"The model failed at {node.id!r}, and what follows is not counted."
    return ""


def symbolic_note(graph: Graph) -> str:
    """Say that symbolic sizes kept something from being counted, and how to give them."""
    unbounded = (name for name, (_, most) in graph.root.ranges.items() if most is None)
    name = next(filter(str.isidentifier, unbounded), "s0")
    return f'A symbolic size has no example and no bound. Give it one, as in sizes={{"{name}": 8}}.'


def planned_bytes(graph: Graph) -> int | None:
    plan = graph.summary.get("Memory plan")
    if not isinstance(plan, Table) or not plan.figures:
        return None
    rows = zip(plan.rows, plan.figures, strict=False)
    return int(sum(size for row, size in rows if row[0].startswith("arena")))
