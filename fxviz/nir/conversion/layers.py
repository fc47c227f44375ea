"""Compares a `torch.nn` layer with a NIR node: its kind, stride, padding and weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import summarise
from ..build import range_text
from ..fields import Fields
from ..libraries import stock_class
from ..shapes import Shape, Window, window_of


class Setting(NamedTuple):
    name: str
    model: str
    nir: str
    differs: bool = False


class UncheckedError(Exception):
    """A module cannot be compared with its NIR node. The message is a sentence that says why."""


def compare_text(name: str, model: str, nir: str) -> Setting:
    return Setting(name, model, nir, model != nir)


def to_numpy(value: Any, dtype: Any = np.float64) -> Any:
    """Convert a number, tensor or array to a numpy array."""
    if hasattr(value, "detach"):
        if value.is_meta:
            raise UncheckedError("Its tensors are on the meta device, and have no values.")
        value = value.detach().cpu()
        # numpy has no bfloat16.
        value = value.float() if value.element_size() < 4 else value
    return np.asarray(value, dtype)


def format_values(value: Any) -> str:
    """Format values as one number if all are equal, or else as a range, to six digits."""
    array = to_numpy(value)
    if not array.size or np.isnan(array).any():
        return "undefined"
    return range_text(*(float(f"{end:.6g}") + 0.0 for end in (array.min(), array.max())))


def aligned(first: Any, second: Any) -> tuple[Any, Any] | None:
    """Broadcast two arrays to one value per neuron, or return None if their shapes clash."""
    a, b = (np.asarray(each.flat[0]) if _is_uniform(each) else each for each in (first, second))
    if a.size == b.size and a.ndim != b.ndim:
        return a.ravel(), b.ravel()
    try:
        a, b = np.broadcast_arrays(a, b)
    except ValueError:
        return None
    return a, b


def _is_uniform(array: Any) -> bool:
    return bool(array.size and (array == array.flat[0]).all())


def compare_numbers(name: str, model: Any, nir: Any, same: Any) -> Setting:
    """Compare a numeric setting. `same` takes both arrays and says which neurons agree."""
    mine, theirs = to_numpy(model), to_numpy(nir)
    texts = format_values(mine), format_values(theirs)
    pair = aligned(mine, theirs)
    if pair is None:
        shapes = (f"{text} {list(a.shape)}" for text, a in zip(texts, (mine, theirs), strict=True))
        return Setting(name, next(shapes), next(shapes), True)
    agree = np.asarray(same(*pair))
    if agree.all():
        return Setting(name, *texts)
    if agree.any() or texts[0] == texts[1]:
        # Ranges can hide a difference, so show the first neuron that differs.
        first = int(np.flatnonzero(~agree)[0])
        a, b = (f"{each.flat[first]:.7g}" for each in pair)
        others = int((~agree).sum()) - 1
        where = f" at neuron {first:,}" + (f" (and {others:,} more differ)" if others else "")
        return Setting(name, a + where * (agree.size > 1), b, True)
    return Setting(name, *texts, True)


# What each layer computes, by its class name in torch or in NIR.
_KINDS = {
    "Linear": "matrix product",
    "Affine": "matrix product",
    "Conv1d": "1-D convolution",
    "Conv2d": "2-D convolution",
    "AvgPool2d": "average pooling",
    "SumPool2d": "sum pooling",
    "MaxPool2d": "max pooling",
    "Flatten": "flattening",
    "Identity": "identity",
    "Dropout": "identity",
}
_POOLS = ("AvgPool2d", "SumPool2d", "MaxPool2d", "LPPool2d")
_WINDOW = ("stride", "padding", "dilation")


def torch_layer(module: Any) -> str | None:
    """Return the module's class name in `torch.nn`, or None if fxviz cannot compare that class."""
    name = stock_class(module, "torch.nn.modules")
    return name if name in _KINDS or name in _POOLS else None


def kind_of(fields: Fields) -> str:
    return _KINDS.get(fields.type, fields.type)


def compare_layer(module: Any, fields: Fields, arriving: Shape | None) -> list[Setting]:
    """Compare each setting of a layer. `arriving` is the shape of the NIR node's input."""
    name = torch_layer(module) or ""
    rows = [compare_text("kind", _module_kind(module, name), kind_of(fields))]
    try:
        if name in _POOLS and fields.type in _POOLS:
            rows += _pool(module, fields, arriving)
        elif name.startswith("Conv") and name == fields.type:
            rows += _convolution(module, fields)
    except ValueError as error:
        raise UncheckedError(f"The NIR node's settings are invalid. {error}") from None
    if hasattr(module, "weight") and not rows[0].differs:
        rows += compare_weights(module.weight, module.bias, fields)
    return rows


def fixed_settings(module: Any) -> Iterator[Setting]:
    """Compare the settings that NIR has no field for, such as the padding mode."""
    if (mode := getattr(module, "padding_mode", "zeros")) != "zeros" and _is_padded(module):
        yield compare_text("padding mode", mode, "zeros")
    plain = getattr(module, "count_include_pad", True) or module.divisor_override
    if not plain and _is_padded(module):
        yield compare_text("padding in the average", "left out", "counted")


def _is_padded(module: Any) -> bool:
    return any(_window(module).padding)


def _module_kind(module: Any, name: str) -> str:
    if name == "LPPool2d":
        return _KINDS["SumPool2d"] if module.norm_type == 1 else f"L{module.norm_type:g} pooling"
    divisor = getattr(module, "divisor_override", None)
    if divisor and divisor != math.prod(_window(module).kernel):
        return _KINDS["SumPool2d"] + (f", divided by {divisor}" if divisor != 1 else "")
    return _KINDS[name]


def _window(module: Any) -> Window:
    """Read a module's window.

    A pool's stride defaults to its kernel.
    """
    settings = {name: _plain(getattr(module, name)) for name in _WINDOW if hasattr(module, name)}
    kernel = _plain(module.kernel_size)
    rank = module.weight.dim() - 2 if hasattr(module, "weight") else 2
    return window_of(kernel, rank, settings | {"stride": settings["stride"] or kernel})


def _plain(value: Any) -> Any:
    """Convert a size, which may be a list or a numpy integer, to an int or a tuple."""
    if value is None or isinstance(value, str):
        return value
    values = tuple(np.ravel(value).tolist())
    return values[0] if len(values) == 1 else values


def _windows(mine: Window, theirs: Window) -> Iterator[Setting]:
    for name in ("kernel", *_WINDOW):
        sizes = [getattr(window, name) for window in (mine, theirs)]
        if name == "padding":
            sizes = [[n // 2 if n % 2 == 0 else f"{n // 2}+{n // 2 + 1}" for n in s] for s in sizes]
        yield compare_text(name, *(" × ".join(map(str, each)) for each in sizes))


def _convolution(module: Any, fields: Fields) -> Iterator[Setting]:
    if "weight" not in fields.parameters:
        raise ValueError("It has no weight.")
    mine = _window(module)
    kernel = fields.parameters["weight"].shape[2:]
    yield from _windows(mine, window_of(kernel, len(mine.kernel), fields.settings))
    yield compare_text(
        "groups", str(module.groups), format_values(fields.settings.get("groups", 1))
    )
    yield from fixed_settings(module)


def _pool(module: Any, fields: Fields, arriving: Shape | None) -> Iterator[Setting]:
    mine, theirs = (
        _window(module),
        window_of(fields.settings.get("kernel_size"), 2, fields.settings),
    )
    yield from (row for row in _windows(mine, theirs) if row.name != "dilation" or row.differs)
    yield from fixed_settings(module)
    if module.ceil_mode and not (arriving and _fits(mine, arriving[-2:])):
        yield compare_text("last, partial window", "kept", "dropped")


def _fits(window: Window, sizes: Shape) -> bool:
    """Whether the last window ends where the input does."""
    axes = zip(sizes, window.kernel, window.stride, window.padding, strict=False)
    return all((size + padding - kernel) % stride == 0 for size, kernel, stride, padding in axes)


def compare_weights(weight: Any, bias: Any, fields: Fields) -> Iterator[Setting]:
    """Compare the weight and bias as float32. A missing bias equals a bias of zeros."""
    for name, tensor in (("weight", weight), ("bias", bias)):
        mine = None if tensor is None else summarise(to_numpy(tensor, np.float32))
        both = [mine, fields.parameters.get(name)]
        if name == "bias":
            both = [None if each is None or each.zeros == each.size else each for each in both]
        texts = [f"{format_values([s.low, s.high])} {list(s.shape)}" if s else "none" for s in both]
        differs = len({each and each.digest for each in both}) > 1
        other = ", with other values" if differs and texts[0] == texts[1] else ""
        yield Setting(name, texts[0], texts[1] + other, differs)
