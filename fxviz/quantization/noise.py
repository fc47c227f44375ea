"""Measures each quantised layer's own noise, and all the noise that has built up by then.

A layer is an op that reads quantised weights, or whose output goes through a quantise and
dequantise pair. Its own noise is what its weights and its pair add to the reference's inputs.
Powers are summed over batches, and turned into decibels at the end.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from ..model.annotations import Annotations
from ..model.parts import Combine, Overlay, Table
from ..model.privacy import public
from ..verify.distance import Sample, is_packed, widened
from ..verify.stage_run import NodeResult, StageRun
from .precision import is_narrow

_OVERLAYS: dict[str, tuple[str, Combine]] = {
    "clipped": ("", "max"),
    "scale": ("", "max"),
    "zero_point": ("", "mean"),
    "range_used": ("", "max"),
    "total_sqnr_db": ("dB", "min"),
    "local_sqnr_db": ("dB", "min"),
}


@dataclass
class _LayerTotals:
    signal: float = 0
    local_noise: float = 0
    total_noise: float = 0
    values: int = 0
    clipped: int = 0
    # The reference's range, and the range that the integers can stand for.
    low: float = math.inf
    high: float = -math.inf
    limits: tuple[float, float] | None = None
    scale: float | None = None
    zero_point: float | None = None

    def numbers(self) -> dict[str, float | None]:
        width = self.limits[1] - self.limits[0] if self.limits else 0
        return {
            "local_sqnr_db": _decibels(self.signal, self.local_noise),
            "total_sqnr_db": _decibels(self.signal, self.total_noise),
            "clipped": self.clipped / self.values if self.values else 0.0,
            "scale": self.scale,
            "zero_point": self.zero_point,
            "range_used": (self.high - self.low) / width if width else None,
        }

    def table(self) -> Table:
        rows = [("float range", f"{self.low:.4g} … {self.high:.4g}")]
        if self.limits:
            rows.append(("quantised range", f"{self.limits[0]:.4g} … {self.limits[1]:.4g}"))
        return public(Table("Quantisation", tuple(rows)))


class Noise:
    """The `RunAnalysis` of one stage. It keeps each layer under the id of the layer's op."""

    def __init__(self) -> None:
        self.layers: dict[str, _LayerTotals] = {}

    def add(self, run: StageRun) -> None:
        if "quantization" not in run.graph.overlays:
            return
        # For each layer, the node that has its output as the next layer gets it.
        outputs: dict[str, NodeResult] = {}
        # The nodes that a quantised weight has reached, and that are not yet a layer's output.
        reached: set[str] = set()
        for id, result in run.results.items():
            pair = run.pair_of(result)
            if pair and result.expected and not run.is_requantised(result):
                outputs[pair[0].node.id] = result
            elif result.is_weight and _is_quantised(result):
                reached.add(id)  # It may be stored so, or be quantised in the graph.
            elif reached and reached.intersection(run.makers(result)):
                if result.expected is None or result.is_weight:
                    reached.add(id)
                elif result.local_error:
                    outputs[id] = result
        for id, result in outputs.items():
            if (
                result.expected
                and result.isolated
                and result.expected.shapes == result.actual.shapes
            ):
                layer = self.layers.setdefault(id, _LayerTotals())
                _add_powers(layer, result.expected, result.isolated, result.actual)
                if pair := run.pair_of(result):
                    _add_clipping(layer, run, *pair)

    def annotate(self, found: Annotations) -> None:
        numbers = {id: layer.numbers() for id, layer in self.layers.items()}
        for name, (unit, combine) in _OVERLAYS.items():
            known = ((id, each[name]) for id, each in numbers.items())
            values: dict[str, int | float | str] = {id: v for id, v in known if v is not None}
            found.overlays.append(Overlay(name, values, unit, combine))
        found.blocks += [(id, layer.table()) for id, layer in self.layers.items()]


def _is_quantised(weight: NodeResult) -> bool:
    data = weight.actual.data
    return isinstance(data, torch.Tensor) and (
        is_packed(data) or is_narrow(str(data.dtype).removeprefix("torch."))
    )


def _add_powers(layer: _LayerTotals, expected: Sample, isolated: Sample, actual: Sample) -> None:
    for wanted, alone, real in zip(
        expected.tensors, isolated.tensors, actual.tensors, strict=False
    ):
        signal = widened(wanted)
        layer.signal += float(signal.square().sum())
        layer.local_noise += float((widened(alone) - signal).square().sum())
        layer.total_noise += float((widened(real) - signal).square().sum())
    layer.low = min(layer.low, expected.statistics.get("min", math.inf))
    layer.high = max(layer.high, expected.statistics.get("max", -math.inf))


def _add_clipping(
    layer: _LayerTotals, run: StageRun, maker: NodeResult, quantise: NodeResult
) -> None:
    """Count the values that round to a step outside the range, each with its own scale."""
    scales = run.argument(quantise, "scale", "scales")
    zeros = run.argument(quantise, "zero_point", "zero_points")
    fits = maker.actual.shapes == quantise.actual.shapes and len(maker.actual.tensors) == 1
    if scales is None or not fits or not maker.actual.tensors[0].numel():
        return
    values, args = maker.actual.tensors[0].cpu(), quantise.node.args
    # The quantise ops work in float32 at least, and multiply by the scale's inverse.
    wide = torch.promote_types(values.dtype, torch.float32)
    block = _block(args, values.shape, scales)
    steps = (values.to(wide) * _spread(1 / scales.double(), block, values.shape).to(wide)).round()
    if zeros is not None:
        steps += _spread(zeros, block, values.shape)
    dtype = quantise.actual.tensors[0].dtype
    whole = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    ends = (run.argument(quantise, "quant_min"), run.argument(quantise, "quant_max"))
    low, high = (
        float(default if end is None else end)
        for end, default in zip(ends, (whole.min, whole.max), strict=True)
    )
    layer.clipped += int(((steps < low) | (steps > high)).sum())
    layer.values += steps.numel()
    layer.scale = float(scales.max())
    if scales.numel() == 1:
        layer.zero_point = zero = 0 if zeros is None else int(zeros)
        layer.limits = (low - zero) * layer.scale, (high - zero) * layer.scale


def _block(args: dict[str, Any], shape: torch.Size, scales: torch.Tensor) -> list[int]:
    """Find the shape of the values that share a scale: a channel, a group, a token or a block."""
    if scales.numel() == 1:
        return list(shape)
    if "axis" in args:
        return [1 if dim == args["axis"] % len(shape) else n for dim, n in enumerate(shape)]
    if block := args.get("block_size"):
        # A size that is a node's value is a dynamic dimension, which a block takes whole.
        return [n if isinstance(n, int) else whole for n, whole in zip(block, shape, strict=True)]
    if scales.dim() == len(shape):
        return [n // count for n, count in zip(shape, scales.shape, strict=True)]
    return [1] * (len(shape) - 1) + [math.prod(shape) // scales.numel()]


def _spread(numbers: torch.Tensor, block: list[int], shape: torch.Size) -> torch.Tensor:
    """Repeat each block's number, so that the result broadcasts to `shape`."""
    if numbers.numel() == 1:
        return numbers.cpu().reshape(())
    numbers = numbers.cpu().reshape([n // size for n, size in zip(shape, block, strict=True)])
    for dim, size in enumerate(block):
        if 1 < size < shape[dim]:
            numbers = numbers.repeat_interleave(size, dim)
    return numbers


def _decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    ratio = signal / noise
    return 10 * math.log10(ratio) if ratio > 0 else -math.inf
