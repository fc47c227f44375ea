"""Works out the shapes that a node takes and gives, and the synapses that its weight makes.

NIR's shapes have no batch or time dimension.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .fields import PRIMITIVES, Fields

Shape = tuple[int, ...]
Shapes = tuple[Shape | None, Shape | None]


def shapes_of(fields: Fields, arriving: Shape | None) -> Shapes:
    """Return a node's input and output shapes. Use `arriving` if its fields fix no input shape.

    Raise ValueError if the fields are inconsistent.
    """
    kind, settings = fields.type, fields.settings
    if kind in ("Input", "Output", "Identity"):
        shape = _declared(settings, "shape") or arriving
        return shape, shape
    if kind == "Flatten":
        shape = _declared(settings, "input_type") or arriving
        return shape, _flatten(shape, settings) if shape else None
    if kind in ("SumPool2d", "AvgPool2d"):
        return arriving, _pool(arriving, settings) if arriving else None
    if kind not in PRIMITIVES:
        return arriving, None
    if "weight" not in PRIMITIVES[kind].parameters:
        return _elementwise(fields, arriving)
    if "weight" not in fields.parameters:
        return arriving, None
    weight = fields.parameters["weight"].shape
    if kind in ("Conv1d", "Conv2d"):
        return _convolve(weight, 1 if kind == "Conv1d" else 2, settings, arriving)
    if len(weight) < 2:
        raise ValueError(f"Its weight is {list(weight)}, which is not a matrix.")
    return (*weight[:-2], weight[-1]), weight[:-1]


def bias_problem(fields: Fields) -> str | None:
    weight, bias = fields.parameters.get("weight"), fields.parameters.get("bias")
    if weight is None or bias is None or len(weight.shape) < 2 or fields.type not in PRIMITIVES:
        return None
    outputs = weight.shape[-2 if fields.type == "Affine" else 0]
    if bias.size in (1, outputs, math.prod(weight.shape[:-1])):
        return None
    return f"Its bias is {list(bias.shape)}, but its weight has {outputs} outputs."


def scalar_problem(fields: Fields, shape: Shape | None) -> str | None:
    """Say which parameters are one number for a whole layer, which `nir` does not broadcast."""
    names = PRIMITIVES[fields.type].parameters if fields.type in PRIMITIVES else ()
    # `w_in` is the one parameter that `nir` does broadcast.
    scalars = [name for name in names if name in fields.scalars and name != "w_in"]
    if not shape or not scalars or "weight" in names:
        return None
    return (
        f"It has one number for {', '.join(scalars)}, but the layer is {list(shape)}, so nir.read "
        f"will refuse this graph. Store np.full({list(shape)}, value) for each."
    )


def _elementwise(fields: Fields, arriving: Shape | None) -> Shapes:
    names = PRIMITIVES[fields.type].parameters
    own = {n: p.shape for n, p in fields.parameters.items() if n in names and p.shape}
    if len(set(own.values())) > 1:
        listed = ", ".join(f"{name} is {list(shape)}" for name, shape in own.items())
        raise ValueError(f"Its parameters differ in shape: {listed}.")
    shape = next(iter(own.values()), arriving)
    return shape, shape


def _integers(name: str, value: Any, count: int | None = None) -> Shape:
    values = value if isinstance(value, tuple) else (value,) * (count or 1)
    whole = all(isinstance(v, int | float) and float(v).is_integer() for v in values)
    if not whole or len(values) != (count or len(values)):
        raise ValueError(f"Its {name} is {value!r}, which is not a valid size.")
    return tuple(map(int, values))


def _declared(settings: dict[str, Any], name: str, count: int | None = None) -> Shape | None:
    return _integers(name, settings[name], count) if name in settings else None


def _flatten(shape: Shape, settings: dict[str, Any]) -> Shape:
    (start,) = _integers("start_dim", settings.get("start_dim", 1), 1)
    (end,) = _integers("end_dim", settings.get("end_dim", -1), 1)
    first, last = (i + len(shape) if i < 0 else i for i in (start, end))
    # One past the end is allowed, as in `nir`: exporters often still count a batch dimension.
    if not 0 <= first <= last + 1 <= len(shape) + 1:
        raise ValueError(f"{list(shape)} has no dimensions {start} to {end}.")
    return (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])


class Window(NamedTuple):
    """How a convolution or a pool slides, with an entry for each dimension."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    # The total for both sides. If it is odd, the larger half comes after the input.
    padding: Shape


def window_of(kernel: Any, rank: int, settings: Mapping[str, Any]) -> Window:
    """Build a Window from a node's settings. Raise ValueError if they are not whole numbers."""
    sizes = _integers("kernel_size", kernel, rank)
    stride, dilation = (_integers(n, settings.get(n, 1), rank) for n in ("stride", "dilation"))
    padding = settings.get("padding", 0)
    if padding == "same":
        both = tuple(step * (size - 1) for step, size in zip(dilation, sizes, strict=True))
    else:
        each = _integers("padding", 0 if padding == "valid" else padding, rank)
        both = tuple(2 * side for side in each)
    return Window(sizes, stride, dilation, both)


def _output_sizes(sizes: Shape, kernel: Shape, settings: dict[str, Any]) -> Shape:
    if settings.get("padding") == "same":
        return sizes
    _, strides, dilations, pads = window_of(kernel, len(sizes), settings)
    if min(strides) < 1:
        raise ValueError(f"Its stride is {list(strides)}, but must be at least 1.")
    result = tuple(
        (size + pad - dilation * (k - 1) - 1) // stride + 1
        for size, k, pad, stride, dilation in zip(
            sizes, kernel, pads, strides, dilations, strict=True
        )
    )
    if min(result) < 1:
        raise ValueError(f"Its window of {list(kernel)} does not fit in {list(sizes)}.")
    return result


def _pool(shape: Shape, settings: dict[str, Any]) -> Shape:
    if len(shape) < 2:
        raise ValueError(f"It pools over two dimensions, but gets {list(shape)}.")
    kernel = _integers("kernel_size", settings.get("kernel_size"), 2)
    return (*shape[:-2], *_output_sizes(shape[-2:], kernel, settings))


def _convolve(weight: Shape, rank: int, settings: dict[str, Any], arriving: Shape | None) -> Shapes:
    if len(weight) != rank + 2:
        raise ValueError(f"Its weight is {list(weight)}, but needs {rank + 2} dimensions.")
    sizes = _declared(settings, "input_shape", rank)
    if sizes is None:
        if arriving is None:
            return None, None
        if len(arriving) <= rank:
            raise ValueError(f"It takes {rank + 1} dimensions, but gets {list(arriving)}.")
        sizes = arriving[-rank:]
    (groups,) = _integers("groups", settings.get("groups", 1), 1)
    return (weight[1] * groups, *sizes), (weight[0], *_output_sizes(sizes, weight[2:], settings))


def connections(fields: Fields, shapes: Shapes) -> tuple[int, int] | None:
    """Count all connections and the non-zero ones, or return None if the input size is unknown.

    A convolution connects each output with the inputs under its kernel. Padding does not count.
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
    along = [_reads_per_position(*axis) for axis in zip(takes[1:], gives[1:], *window, strict=True)]
    uses = functools.reduce(np.multiply.outer, along)
    return int(uses.sum()) * weight.shape[0] * weight.shape[1], int((uses * fields.taps).sum())


def _reads_per_position(
    inputs: int, outputs: int, kernel: int, stride: int, dilation: int, padding: int
) -> np.ndarray:
    """Count the outputs that read a real input at each kernel position along one dimension."""
    counts = []
    for place in range(kernel):
        # Output `o` reads the input at `o * stride + offset`.
        offset, step = place * dilation - padding // 2, max(stride, 1)
        first, last = max(-(offset // step), 0), min((inputs - 1 - offset) // step, outputs - 1)
        counts.append(max(last - first + 1, 0))
    return np.array(counts, object)
