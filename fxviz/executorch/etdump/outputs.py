"""Puts the tensors that the runtime logged on their nodes, and compares them with eager ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ...fx.effects import NodePlan
from ...fx.interpreter import Compute, NodeFailure, runnable
from ...matching.linking import compose
from ...matching.side import Side
from ...model.annotations import Annotations
from ...model.errors import FxvizError, one_line
from ...model.graph import Graph, Node, StageLinks
from ...model.parts import Overlay, Table, Value
from ...model.privacy import public
from ...verify.distance import max_abs_error, sqnr_db, statistics, tensors_in
from ..instructions import Instruction, emitted
from ..pte.slots import SCALAR_TYPES
from .events import DumpedRun, Logged
from .fitting import has_shape

EAGER = "eager reference"
_TITLE = "Logged at run time"


def place_outputs(
    graph: Graph, instructions: dict[int, Instruction], run: DumpedRun, buffer: bytes, name: str
) -> dict[str, list[torch.Tensor]]:
    """Map node ids to their logged tensors.

    Raise FxvizError if the buffer does not fit the dump.
    """
    # Key by instruction and debug id, since either alone could merge different ops.
    events: dict[tuple[int, Any], list[Logged]] = defaultdict(list)
    for output in run.outputs:
        events[output.instruction, output.delegate_id] += output.tensors
    placed, side = {}, Side(graph)
    for (index, delegate_id), logged in events.items():
        own = instructions.get(index)
        if own is None or not own.is_exact:
            continue
        nodes = [
            graph.by_id[id]
            for id in (own.nodes if delegate_id is None else own.inner.get(delegate_id, ()))
        ]
        producers = nodes if len(nodes) == 1 else side.exits([node.id for node in nodes])
        # Where several nodes could have made a value, the dump does not say which did.
        if len(producers) != 1:
            continue
        expected = [value for value in producers[0].outputs if value.kind == "tensor"]
        if len(logged) < len(expected) or not expected:
            continue
        logged = logged[-len(expected) :]  # A delegate call logs its inputs first.
        if all(map(has_shape, logged, expected)) and all(each.offset >= 0 for each in logged):
            placed[producers[0].id] = [_tensor(each, buffer, name) for each in logged]
    return placed


def _tensor(logged: Logged, buffer: bytes, name: str) -> torch.Tensor:
    kind, _ = SCALAR_TYPES.get(logged.scalar_type, ("", 0))
    # A quantised type is logged as the integers that it holds.
    dtype = getattr(torch, kind.removeprefix("q"), None)
    negative = min((*logged.sizes, *logged.strides), default=0) < 0
    if dtype is None or kind.startswith("bits") or negative:
        raise FxvizError("The dump holds a tensor of an unknown kind. Run the program again.")
    count = math.prod(logged.sizes)
    end = logged.offset + count * dtype.itemsize
    if end > len(buffer):
        raise FxvizError(
            f"{name} has {len(buffer):,} bytes, and the dump needs {end:,}. It is truncated, or "
            "is of another run. Pass the debug buffer that was written with this dump."
        )
    if not count:
        return torch.empty(logged.sizes, dtype=dtype)
    flat = torch.frombuffer(bytearray(buffer[logged.offset : end]), dtype=dtype)
    try:
        return flat.as_strided(logged.sizes, logged.strides)
    except RuntimeError:
        return flat.view(logged.sizes)


def outputs_of(placed: dict[str, list[torch.Tensor]]) -> Annotations:
    nans = Overlay("runtime_nan_count", {}, alarm=0)
    result = Annotations("debug buffer", [nans])
    for id, tensors in placed.items():
        rows = []
        for tensor in tensors:
            found = statistics([tensor])
            span = f"{found['min']:.4g} … {found['max']:.4g}" if "min" in found else ""
            shape = Value("tensor", str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))
            rows.append((str(shape), span, f"{found['nan_count']:,} NaN"))
        result.blocks.append((id, public(Table(_TITLE, tuple(rows)))))
        nans.values[id] = statistics(tensors)["nan_count"]
    return result


def inputs_logged(
    graph: Graph, instructions: dict[int, Instruction], run: DumpedRun, buffer: bytes
) -> dict[str, torch.Tensor]:
    """Map the ids of the method's inputs to their tensors, where a delegate call logged them."""
    found: dict[str, torch.Tensor] = {}
    for index, own in instructions.items():
        if own.kind == "delegate" and len(own.nodes) == 1 and graph.snapshot:
            call = graph.by_id[own.nodes[0]]
            events = (o for o in run.outputs if o.instruction == index and o.delegate_id is None)
            logged = [tensor for event in events for tensor in event.tensors]
            operands = [graph.by_id[ref.node] for _, ref in call.refs[1:]]
            if len(logged) == len(operands) + len(call.outputs):
                found |= {
                    node.id: _tensor(each, buffer, "The debug buffer")
                    for node, each in zip(operands, logged, strict=False)
                    if node.role == "input" and each.offset >= 0
                }
    return found


def replaced(value: Any, logged: list[torch.Tensor]) -> Any:
    """Put logged tensors in place of a node's own, and keep the strides that its users expect."""
    rest = iter(logged)

    def swap(own: Any) -> Any:
        new = next(rest, None) if torch.is_tensor(own) else None
        return own if new is None or new.shape != own.shape else torch.empty_like(own).copy_(new)

    return list(map(swap, value)) if isinstance(value, list | tuple) else swap(value)


def logged_on_live_stage(graph: Graph) -> Iterator[tuple[Graph, dict[str, str]]]:
    """Yield the graph and each earlier stage, if live, with the logged node for each of its own."""
    stage: Graph | None = graph
    change: StageLinks | None = None
    while stage:
        if stage.snapshot:
            yield stage, _counterparts(graph, stage, change)
        if stage.incoming:
            change = compose(stage.incoming, change) if change else stage.incoming
        stage = stage.incoming.before if stage.incoming else None


def _counterparts(graph: Graph, stage: Graph, change: StageLinks | None) -> dict[str, str]:
    wanted, old, new = {}, Side(stage), Side(graph)
    for id in emitted(graph).logged:
        link = change.by_after[id] if change else None
        counterparts = old.exits(link.before) if link else [graph.by_id[id]]
        if len(counterparts) == 1 and (not link or [n.id for n in new.exits(link.after)] == [id]):
            wanted[counterparts[0].id] = id
    return wanted


def compare_with_eager(
    graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], tolerance: float
) -> Annotations:
    """Compare the logged tensors with an eager run of the graph, or of the nearest earlier stage.

    If no stage can run, return a warning instead.
    """
    why = public("it was read from a file, which holds no weights")
    for stage, wanted in logged_on_live_stage(graph):
        try:
            return Annotations(EAGER, _measure(graph, stage, wanted, args, kwargs, tolerance))
        except NodeFailure as failure:
            why = public(f"{failure.node.id!r} failed with ") + one_line(failure.cause)
        except FxvizError as error:
            why = str(error)
    warning = public(f"ETDump: {graph.name!r} has no eager reference: ") + why
    return Annotations(EAGER, warnings=[warning])


def _measure(
    graph: Graph,
    stage: Graph,
    wanted: dict[str, str],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    tolerance: float,
) -> list[Overlay]:
    logged = emitted(graph).logged
    errors = Overlay("runtime_abs_error", {}, combine="max", alarm=tolerance)
    ratios = Overlay("sqnr_db", {}, "dB", "min")

    def observe(node: Node, step: NodePlan, inputs: list[Any], compute: Compute) -> Any:
        id, value = wanted.get(node.id), compute(inputs)
        expected = tensors_in(value)
        if id and len(expected) == len(actual := logged[id]):
            errors.values[id] = max(map(max_abs_error, actual, expected))
            ratios.values[id] = min(map(sqnr_db, actual, expected))
        return value

    runnable(stage).run(stage, args, kwargs, observe)
    return [errors, ratios]
