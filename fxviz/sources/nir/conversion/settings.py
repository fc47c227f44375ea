"""One setting of a layer, as the model has it and as its NIR node has it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..blocks import range_text


class Setting(NamedTuple):
    name: str
    model: str
    nir: str
    differs: bool = False


class UncheckedError(Exception):
    """Why a module cannot be compared with its NIR node, as a whole sentence."""


def worded(name: str, model: str, nir: str) -> Setting:
    return Setting(name, model, nir, model != nir)


def numbers(value: Any, dtype: Any = np.float64) -> Any:
    """A number, tensor or array as an array."""
    if hasattr(value, "detach"):
        if value.is_meta:
            raise UncheckedError("Its tensors are on the meta device, and have no values.")
        value = value.detach().cpu()
        # numpy has no bfloat16.
        value = value.float() if value.element_size() < 4 else value
    return np.asarray(value, dtype)


def shown(value: Any) -> str:
    """One value if it is uniform, or else a range. Digits past float32's are left out."""
    array = numbers(value)
    if not array.size or np.isnan(array).any():
        return "undefined"
    return range_text(*(float(f"{end:.6g}") + 0.0 for end in (array.min(), array.max())))


def aligned(first: Any, second: Any) -> tuple[Any, Any] | None:
    """Both with one value for each neuron, or None if they are not for the same neurons."""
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


def measured(name: str, model: Any, nir: Any, same: Any) -> Setting:
    """`same` takes both arrays, and says for each neuron whether they agree."""
    mine, theirs = numbers(model), numbers(nir)
    texts = shown(mine), shown(theirs)
    pair = aligned(mine, theirs)
    if pair is None:
        shapes = (f"{text} {list(a.shape)}" for text, a in zip(texts, (mine, theirs), strict=True))
        return Setting(name, next(shapes), next(shapes), True)
    agree = np.asarray(same(*pair))
    if agree.all():
        return Setting(name, *texts)
    if agree.any() or texts[0] == texts[1]:
        # Ranges can hide what differs, so this gives the first neuron that does.
        first = int(np.flatnonzero(~agree)[0])
        a, b = (f"{each.flat[first]:.7g}" for each in pair)
        others = int((~agree).sum()) - 1
        where = f" at neuron {first:,}" + (f" (and {others:,} more differ)" if others else "")
        return Setting(name, a + where * (agree.size > 1), b, True)
    return Setting(name, *texts, True)
