"""Turns the values of one run's nodes into the numbers of the overlays."""

from __future__ import annotations

from typing import Any

from .distance import measure_together
from .record import OVERLAYS
from .stage_run import NodeResult, StageRun


def node_numbers(run: StageRun) -> dict[str, dict[str, Any]]:
    """Measure each node, by overlay and id. A reused node keeps the previous run's numbers."""
    numbers = run.numbers = {name: run.numbers.get(name, {}).copy() for name in OVERLAYS}
    for values in numbers.values():
        for id in set(values) - run.reused:
            del values[id]
    fresh = {id: result for id, result in run.results.items() if id not in run.reused}
    measure_together((each.actual, each.expected) for each in fresh.values() if each.expected)
    for id, result in fresh.items():
        node, sample = result.node, result.actual
        if not sample.form or node.look.form in ("weight", "check"):
            continue
        # A value that only passes through a node is counted where it was made.
        if not (node.subgraphs and node.subgraphs[0].kind != "subgraph") and not node.outer:
            for name, number in sample.statistics.items():
                if name != "nan_count" or node.look.form != "pick":
                    numbers[name][id] = number
        if result.seconds is not None and node.op.startswith("call") and not node.subgraphs:
            numbers["eager_ms"][id] = 1000 * result.seconds
        if result.expected:
            numbers["max_abs_error"][id] = sample.error(result.expected)
            if result.isolated:
                numbers["local_error"][id] = result.isolated.error(result.expected)
            if node.look.form == "dequantize":
                _share_with_quantise(run, result, numbers)
    return numbers


def _share_with_quantise(
    run: StageRun, dequantise: NodeResult, numbers: dict[str, dict[str, Any]]
) -> None:
    """Give a quantise node the errors of its dequantise node, as integers have no counterpart."""
    source = run.source_of(dequantise.plan.inputs[0]) if dequantise.plan.inputs else None
    if source and source.node.look.form == "quantize" and source.expected is None:
        for name in ("max_abs_error", "local_error"):
            if dequantise.node.id in numbers[name]:
                numbers[name][source.node.id] = numbers[name][dequantise.node.id]
