"""Computes statistics of arrays in chunks, so that a large array is never whole in memory."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .hdf5 import Stored

# A numpy array, or a `Stored` array that is still in its HDF5 file.
Array = Any

_CHUNK = 1 << 20
_BINS = 32


def as_array(value: Any) -> Array | None:
    """Convert `value` to an array of real numbers, or return None if it holds anything else."""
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
    """Yield indices that cover a shape in row-major order, about a million elements at a time."""
    if not math.prod(shape):
        return
    if not shape:
        yield ()
        return
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= _CHUNK)
    step = _CHUNK // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(i, i + 1) for i in outer), slice(start, start + step))


def chunks(array: Array) -> Iterator[Any]:
    source = opened(array)
    for index in slices(array.shape):
        yield np.asarray(source[index]).reshape(-1)


@dataclass(frozen=True)
class Summary:
    """Statistics and a checksum of one array.

    `low`, `high` and the histogram `counts` cover the finite values. `counts` is empty if those are
    all equal.
    """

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
    for chunk in chunks(array):
        # Adding zero turns -0.0 into 0.0, which is the same parameter.
        single = (chunk.astype(np.float32) + np.float32(0)).astype("<f4", copy=False)
        finite = _finite(chunk)
        if finite.size < chunk.size:
            missing = np.isnan(chunk)
            single[missing] = np.nan
            nans += int(np.count_nonzero(missing))
            others += chunk.size - finite.size
        crc = zlib.crc32(single.data, crc)
        zeros += int(np.count_nonzero(chunk == 0))
        if finite.size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    counts = _histogram(array, low, high) if low < high else ()
    shape = tuple(map(int, array.shape))
    return Summary(shape, array.dtype.name, low, high, zeros, nans, others - nans, counts, crc)


def count_taps(weight: Array) -> Any:
    """Count a convolution's non-zero weights at each position of its kernel."""
    counts, source = np.zeros(weight.shape[2:], np.int64), opened(weight)
    for index in slices(weight.shape) if len(weight.shape) > 2 else ():
        counts[index[2:]] += np.count_nonzero(source[index], axis=(0, 1))
    return counts


def _finite(chunk: Any) -> Any:
    finite = np.isfinite(chunk)
    return chunk if finite.all() else chunk[finite]


def _histogram(array: Array, low: float, high: float) -> tuple[int, ...]:
    # np.histogram refuses a range that is too narrow or too wide for its floats.
    scale = max(abs(low), abs(high))
    start, width = low / scale, high / scale - low / scale
    counts = np.zeros(_BINS, np.int64)
    for chunk in chunks(array):
        places = (_finite(chunk).astype(np.float64) / scale - start) * (_BINS / width)
        counts += np.bincount(places.astype(np.intp).clip(0, _BINS - 1), minlength=_BINS)
    return tuple(counts.tolist())
