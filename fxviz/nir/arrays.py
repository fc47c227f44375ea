"""Arrays of any size, summarised a bounded piece at a time."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .hdf5 import Stored

# A numpy array, or a Stored one.
Array = Any

_PIECE = 1 << 20
_BINS = 32


def as_array(value: Any) -> Array | None:
    """`value` as an array of real numbers, if it is one."""
    if not isinstance(value, Stored):
        try:
            if hasattr(value, "detach"):
                value = value.detach().cpu()
            value = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            return None
    return value if value.dtype.kind in "biuf" else None


def opened(array: Array) -> Any:
    return array.open() if isinstance(array, Stored) else array


def slices(shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """Indices that cover a shape in row-major order, each of a bounded size."""
    if not math.prod(shape):
        return
    if not shape:
        yield ()
        return
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= _PIECE)
    step = _PIECE // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(i, i + 1) for i in outer), slice(start, start + step))


def pieces(array: Array) -> Iterator[Any]:
    source = opened(array)
    for index in slices(array.shape):
        yield np.asarray(source[index]).reshape(-1)


@dataclass(frozen=True)
class Summary:
    """`low`, `high` and `counts` are of the finite values. Without a range, `counts` is empty."""

    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float
    zeros: int
    nans: int
    infinities: int
    counts: tuple[int, ...]
    crc: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def digest(self) -> str:
        return f"{list(self.shape)} crc {self.crc:08x}"


@np.errstate(all="ignore")
def summarise(array: Array) -> Summary:
    low, high, zeros, nans, others, crc = math.inf, -math.inf, 0, 0, 0, 0
    for piece in pieces(array):
        # Adding zero turns -0.0 into 0.0, which is the same parameter.
        single = (piece.astype(np.float32) + np.float32(0)).astype("<f4", copy=False)
        finite = _finite(piece)
        if finite.size < piece.size:
            missing = np.isnan(piece)
            single[missing] = np.nan
            nans += int(np.count_nonzero(missing))
            others += piece.size - finite.size
        crc = zlib.crc32(single.data, crc)
        zeros += int(np.count_nonzero(piece == 0))
        if finite.size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    counts = _histogram(array, low, high) if low < high else ()
    shape = tuple(map(int, array.shape))
    return Summary(shape, array.dtype.name, low, high, zeros, nans, others - nans, counts, crc)


def count_taps(weight: Array) -> Any:
    """How many of a convolution's weights are not zero, at each place of its kernel."""
    counts, source = np.zeros(weight.shape[2:], np.int64), opened(weight)
    for index in slices(weight.shape) if len(weight.shape) > 2 else ():
        counts[index[2:]] += np.count_nonzero(source[index], axis=(0, 1))
    return counts


def _finite(piece: Any) -> Any:
    finite = np.isfinite(piece)
    return piece if finite.all() else piece[finite]


def _histogram(array: Array, low: float, high: float) -> tuple[int, ...]:
    # np.histogram refuses a range that is too narrow or too wide for its floats.
    scale = max(abs(low), abs(high))
    start, width = low / scale, high / scale - low / scale
    counts = np.zeros(_BINS, np.int64)
    for piece in pieces(array):
        places = (_finite(piece).astype(np.float64) / scale - start) * (_BINS / width)
        counts += np.bincount(places.astype(np.intp).clip(0, _BINS - 1), minlength=_BINS)
    return tuple(counts.tolist())
