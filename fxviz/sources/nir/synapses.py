"""Counts the connections that a node's weight makes."""

from __future__ import annotations

import functools

import numpy as np

from .fields import Fields
from .shapes import Shapes, window_of


def connections(fields: Fields, shapes: Shapes) -> tuple[int, int] | None:
    """All connections, and those whose weight is not zero. None if the input's size is unknown.

    A convolution connects each output with the inputs under its kernel. Padding is no input.
    """
    weight = fields.parameters["weight"]
    if fields.taps is None:
        return weight.size, weight.size - weight.zeros
    takes, gives = shapes
    if takes is None or gives is None:
        return None
    try:
        window = window_of(weight.shape[2:], len(weight.shape) - 2, fields.settings)
    except ValueError:
        return None
    along = [_uses(*axis) for axis in zip(takes[1:], gives[1:], *window, strict=True)]
    uses = functools.reduce(np.multiply.outer, along)
    return int(uses.sum()) * weight.shape[0] * weight.shape[1], int((uses * fields.taps).sum())


def _uses(
    inputs: int, outputs: int, kernel: int, stride: int, dilation: int, padding: int
) -> np.ndarray:
    """For each place of the kernel along one dimension, how many outputs read an input there."""
    counts = []
    for place in range(kernel):
        # Output `o` reads the input at `o * stride + offset`.
        offset, step = place * dilation - padding // 2, max(stride, 1)
        first, last = max(-(offset // step), 0), min((inputs - 1 - offset) // step, outputs - 1)
        counts.append(max(last - first + 1, 0))
    return np.array(counts, object)
