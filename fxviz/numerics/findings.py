"""Turns the trials of one stage, one for each batch, into overlays."""

from __future__ import annotations

from collections.abc import Callable
from operator import add
from typing import Any

from ..schema.overlay import Combine, Overlay
from .trial import Reading, Trial

# For each overlay: how batches are merged, how a closed group combines nodes, and its unit.
_OVERLAYS: dict[str, tuple[Callable[[Any, Any], Any], Combine, str]] = {
    "nan_count": (add, "sum", ""),
    "min": (min, "min", ""),
    "max": (max, "max", ""),
    "eager_ms": (min, "sum", "ms"),
    "weight_min": (min, "min", ""),
    "weight_max": (max, "max", ""),
    "weight_rms": (max, "max", ""),
    "local_error": (max, "max", ""),
    "max_abs_error": (max, "max", ""),
}


class Findings:
    """Numbers by overlay and node id. It holds no tensor."""

    def __init__(self) -> None:
        self.values: dict[str, dict[str, Any]] = {name: {} for name in _OVERLAYS}

    def add(self, trial: Trial, result_error: float | None) -> None:
        found = trial.numbers = {name: trial.numbers.get(name, {}).copy() for name in _OVERLAYS}
        reused = trial.reused
        for values in found.values():
            for id in set(values) - reused:
                del values[id]
        errors, local_errors, times = (
            found["max_abs_error"],
            found["local_error"],
            found["eager_ms"],
        )
        for id, reading in trial.readings.items():
            if id in reused:
                continue
            node, sample = reading.node, reading.actual
            if not sample.form or node.look.form in ("weight", "check"):
                continue
            # A value that only passes through a node is counted where it was made.
            if not (node.subgraphs and node.subgraphs[0].kind != "subgraph") and not node.outer:
                for name, number in sample.statistics.items():
                    if name != "nan_count" or node.look.form != "pick":
                        found[name][id] = number
            if reading.seconds is not None and node.op.startswith("call") and not node.subgraphs:
                times[id] = 1000 * reading.seconds
            if reading.expected:
                errors[id] = sample.error(reading.expected)
                if reading.isolated:
                    local_errors[id] = reading.isolated.error(reading.expected)
                if node.look.form == "dequantize":
                    _share_with_quantise(trial, reading, found)
        if result_error is not None:
            errors[trial.graph.nodes[-1].id] = result_error
        for name, values in found.items():
            known, merge = self.values[name], _OVERLAYS[name][0]
            both = {id: merge(old, values[id]) for id, old in known.items() if id in values}
            known |= values
            known |= both

    def add_weights(self, id: str, statistics: list[dict[str, float]]) -> None:
        """For an op, the statistics of each of the weights that it reads."""
        if known := [each for each in statistics if "min" in each]:
            self.values["weight_min"][id] = min(each["min"] for each in known)
            self.values["weight_max"][id] = max(each["max"] for each in known)
            self.values["weight_rms"][id] = max(known, key=lambda each: each["count"])["rms"]

    def overlays(self, tolerance: float) -> list[Overlay]:
        alarms = {"nan_count": 0, "max_abs_error": tolerance}
        return [
            Overlay(name, self.values[name], unit, combine, alarms.get(name))
            for name, (_, combine, unit) in _OVERLAYS.items()
        ]


def _share_with_quantise(trial: Trial, reading: Reading, found: dict[str, dict[str, Any]]) -> None:
    """A quantise node's integers mean what its dequantise node makes of them."""
    source = trial.source_of(reading.step.inputs[0]) if reading.step.inputs else None
    if source and source.node.look.form == "quantize" and source.expected is None:
        for name in ("max_abs_error", "local_error"):
            if reading.node.id in found[name]:
                found[name][source.node.id] = found[name][reading.node.id]
