"""Finds why the runtime's results are not those of the program's own graph.

The causes are tried in this order, and each is confirmed by a second run:

1. An input lies in memory otherwise than the program expects.
2. A buffer reaches the runtime without its starting values.
3. An instruction is wrong. The runtime logs what each one makes, which changes nothing in the
   program. The graph is run on those values, so that each instruction's own error shows.
   `bisection` then looks inside a delegate.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from ..fx.effects import NodePlan
from ..fx.interpreter import Compute, NodeFailure, RunOutput, runnable
from ..fx.nesting import cloned
from ..model.errors import FxvizError
from ..model.graph import Graph, Node
from ..model.privacy import public
from ..ops.backends import backend_name
from ..verify.distance import Sample, tensors_in
from ..verify.runner import Batch, FaultStep
from .bisection import Partition, deviation, relaid
from .etdump.events import parse_etdump
from .etdump.outputs import place_outputs, replaced
from .instructions import emitted
from .program import Program, buffer_nodes

# How many suspects get a run of their own.
_MOST_SUSPECTS = 8


class Cause(NamedTuple):
    """A node of a live program, and what goes wrong there."""

    node: Node | None
    step: FaultStep
    text: str = ""
    # The runtime's value and the graph's.
    values: tuple[Any, Any] | None = None


class Replay(NamedTuple):
    output: RunOutput | None
    # What the graph computed for each node that was asked for, before any value was put in.
    computed: dict[str, Any]


def replay(
    graph: Graph,
    batch: Batch,
    given: Mapping[str, list[torch.Tensor]],
    is_kept: Callable[[Node], bool] = lambda node: False,
) -> Replay:
    """Run a live graph, with the runtime's tensors in place of some nodes' own."""
    computed = {}

    def evaluate(node: Node, plan: NodePlan, inputs: list[Any], compute: Compute) -> Any:
        value = compute(inputs)
        if is_kept(node):
            computed[node.id] = cloned(value) if plan.exposed else value
        return replaced(value, given[node.id]) if node.id in given else value

    try:
        return Replay(runnable(graph).run(graph, *batch, evaluate), computed)
    except NodeFailure:  # A wrong value may be one that a later op refuses, such as an index.
        return Replay(None, computed)


def unrounded(graph: Graph, batch: Batch) -> RunOutput | None:
    """Run a quantised graph without rounding its activations, to see how much noise that adds."""
    exact: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def evaluate(node: Node, plan: NodePlan, inputs: list[Any], compute: Compute) -> Any:
        value = compute(inputs)
        if node.look.form == "quantize":
            exact[id(value)] = value, inputs[0]  # It is held, so that its id stays its own.
        elif node.look.form == "dequantize" and id(inputs[0]) in exact and value.numel():
            return exact[id(inputs[0])][1].to(value.dtype).clamp(value.min(), value.max())
        return value

    try:
        return runnable(graph).run(graph, *batch, evaluate)
    except NodeFailure:
        return None


def is_quantised(graph: Graph) -> bool:
    return any(
        node.look.form == "quantize" or any((each.dtype or "")[:1] == "q" for each in node.outputs)
        for node in graph.walk()
    )


def layout_text(place: int, tensor: torch.Tensor, order: list[int]) -> str:
    rank = list(range(len(order)))
    if order == rank:
        wanted, mend = "contiguous", ".contiguous()"
    elif order == [0, 2, 3, 1]:
        wanted, mend = "channels-last", ".contiguous(memory_format=torch.channels_last)"
    else:
        wanted, mend = f"in the dim order {order}", ""
    return public(
        f"Input {place + 1} has another layout than the program was built for. Its strides are "
        f"{list(tensor.stride())}, and the runtime takes it to be {wanted}."
        + (f" Call {mend} on it." if mend else "")
    )


def wrong_layout(
    program: Program, inputs: list[Any], agrees_on: Callable[[list[Any]], bool]
) -> Cause | None:
    if not (orders := program.other_layouts(inputs)):
        return None
    if not agrees_on([relaid(x, orders[n]) if n in orders else x for n, x in enumerate(inputs)]):
        return None
    place = min(orders)
    nodes = [node for node in program.graph.nodes if node.role == "input"]
    text = layout_text(place, inputs[place], orders[place])
    return Cause(nodes[place], "load", text + public(" In that layout, the results agree."))


class Search:
    """The search for the cause of one wrong run.

    `live` is the graph of `program`, or of a second lowering that has the same instructions.
    `agrees` tells whether some results would have passed the check.
    """

    def __init__(
        self, program: Program, live: Program, batch: Batch, agrees: Callable[[RunOutput], bool]
    ) -> None:
        self.program, self.live, self.graph = program, live, live.graph
        self.batch, self.inputs, self.agrees = batch, program.inputs(batch), agrees

    def cause(self) -> Cause | None:
        return self._lost_state() or self._wrong_instruction()

    def _spoils(self, given: Mapping[str, list[torch.Tensor]]) -> bool:
        """Tell whether the graph's results go wrong too, once it is given these values."""
        output = replay(self.graph, self.batch, given).output
        return output is None or not self.agrees(output)

    def _lost_state(self) -> Cause | None:
        start = self.program.execute(self.inputs, 0) if self.program.buffers else None
        if not start or len(start.results) != len(self.live.buffers):
            return None
        nodes, weights = buffer_nodes(self.graph), runnable(self.graph).attributes
        for name, value in self.live.named_buffers(start.results, {}).items():
            node = nodes[name]
            if Sample(value).error(Sample(weights[node.id])) and self._spoils({node.id: [value]}):
                text = public(
                    f"The buffer {name!r} reaches the runtime without its starting values, since "
                    "the model writes to it. To keep them, emit with ExecutorchBackendConfig("
                    f"passes=[InitializedMutableBufferPass([{node.name!r}])])."
                )
                return Cause(_writer_of(node), "load", text, (value, weights[node.id]))
        return None

    def _logged(self) -> dict[str, list[torch.Tensor]]:
        execution = self.program.execute_logged(self.inputs)
        if execution.error or not execution.dumps[0][0]:
            return {}
        dump, buffer = execution.dumps[0]
        try:
            run = parse_etdump(dump, "The runtime's dump")[-1]
            instructions = dict(enumerate(emitted(self.graph).instructions))
            return place_outputs(self.graph, instructions, run, buffer, "The debug buffer")
        except FxvizError:
            return {}

    def _wrong_instruction(self) -> Cause | None:
        logged = self._logged()
        if not (found := wrong_node(self.graph, self.batch, logged, self.agrees)):
            return None
        node, values = found
        return self.inside(node, logged, values) if node.partition else kernel_cause(node, values)

    def inside(
        self, call: Node, logged: Mapping[str, list[torch.Tensor]], values: Any = None
    ) -> Cause:
        """Find the op to blame in a delegate whose result is wrong, or that failed."""
        backend = backend_name(call.backend or "")
        step: FaultStep = "delegate" if values else "load"
        does = "computes" if values else "fails at"
        if call.subgraphs:
            body = call.subgraphs[0]
            computed = replay(self.graph, self.batch, logged, lambda n: n.graph is body).computed
            index = next(i for i in range(len(self.live.steps)) if self.live.node_at(i) is call)
            partition = Partition(call, computed, is_quantised(body))
            if found := partition.culprit(self.program.blob(index)):
                how = f" wrongly{_by(found.values or values)}" if values else ""
                text = f"{backend} {does} {found.node.look.label}{how}. {found.proof}"
                return Cause(found.node, step, public(text), found.values or values)
        how = f" wrongly{_by(values)}" if values else ""
        text = f"{backend} {does} this partition{how}. No one op in it could be blamed."
        return Cause(call, step, public(text), values)


def wrong_node(
    graph: Graph,
    batch: Batch,
    logged: Mapping[str, list[torch.Tensor]],
    agrees: Callable[[RunOutput], bool],
) -> tuple[Node, tuple[Any, Any]] | None:
    """Find the first logged node whose own error spoils the results, with both its values."""
    computed = replay(graph, batch, logged, lambda node: node.id in logged).computed
    errors = {}
    for id, value in computed.items():
        node = graph[id]
        # A kernel may leave a result unwritten that nothing reads, such as a norm's statistics.
        read = {ref.output for user in node.users for _, ref in graph[user].refs if ref.node == id}
        pairs = list(zip(logged[id], tensors_in(value), strict=False))
        pairs = [pair for n, pair in enumerate(pairs) if n in read or None in read] or pairs
        is_noisy = node.look.form == "quantize" or any(map(is_quantised, node.subgraphs))
        found = [(deviation(*pair, is_noisy), pair) for pair in pairs]
        errors[id] = max(found, key=lambda each: each[0], default=(0.0, (None, None)))
    worst = sorted(errors, key=lambda id: -errors[id][0])[:_MOST_SUSPECTS]
    suspects = [id for id in errors if id in worst and errors[id][0] > 0]
    # A clear error is tried before one that rounding may explain.
    for id in sorted(suspects, key=lambda id: errors[id][0] <= 1):
        output = replay(graph, batch, {id: logged[id]}).output
        if output is None or not agrees(output):
            return graph[id], errors[id][1]
    return (graph[worst[0]], errors[worst[0]][1]) if worst and errors[worst[0]][0] > 1 else None


def kernel_cause(node: Node, values: tuple[Any, Any]) -> Cause:
    text = f"The runtime's kernel computes {node.look.label} wrongly{_by(values)}."
    if not values[0].is_contiguous():
        text += " Its result is not contiguous, which some kernels overlook."
    return Cause(node, "kernel", public(text), values)


def _by(values: tuple[Any, Any]) -> str:
    return f", by {Sample(values[0]).error(Sample(values[1])):.3g}"


def readers_of(node: Node) -> list[Node]:
    """List the ops that read a value, in order, also inside partitions."""
    held = {node.id} | {n.id for n in node.graph.root.walk() if n.outer and n.outer.node == node.id}
    return [n for n in node.graph.root.walk() if not n.subgraphs and held.intersection(n.inputs)]


def _writer_of(buffer: Node) -> Node:
    """Find the first op with a source line that uses a buffer."""
    return next((node for node in readers_of(buffer) if node.source), buffer)
