"""The entries of a method's table of values, which its instructions name by index."""

from __future__ import annotations

import math
from typing import Any

from ....schema.parts import Value

# By the runtime's number for it: a dtype, and the bytes in one element.
SCALAR_TYPES = {
    **{0: ("uint8", 1), 1: ("int8", 1), 2: ("int16", 2), 3: ("int32", 4), 4: ("int64", 8)},
    **{5: ("float16", 2), 6: ("float32", 4), 7: ("float64", 8), 8: ("complex32", 4)},
    **{9: ("complex64", 8), 10: ("complex128", 16), 11: ("bool", 1), 12: ("qint8", 1)},
    **{13: ("quint8", 1), 14: ("qint32", 4), 15: ("bfloat16", 2), 16: ("quint4x2", 1)},
    **{17: ("quint2x4", 1), 22: ("bits16", 2), 23: ("float8_e5m2", 1), 24: ("float8_e4m3fn", 1)},
    **{25: ("float8_e5m2fnuz", 1), 26: ("float8_e4m3fnuz", 1), 27: ("uint16", 2)},
    **{28: ("uint32", 4), 29: ("uint64", 8)},
}
_SCALARS = {"Int": int, "Double": float, "Bool": bool, "String": str}


def is_tensor(entry: Any) -> bool:
    return type(entry).__name__ == "Tensor"


def members(entry: Any) -> list[int] | None:
    """For a list of other entries, their indexes. -1 stands for None."""
    listed = type(entry).__name__ in ("TensorList", "OptionalTensorList", "IntList")
    return [int(item) for item in entry.items] if listed else None


def literal(entry: Any) -> Any:
    kind = type(entry).__name__
    if kind in _SCALARS:
        return _SCALARS[kind](getattr(entry, f"{kind.lower()}_val"))
    if kind in ("DoubleList", "BoolList"):
        return [_SCALARS[kind.removesuffix("List")](item) for item in entry.items]
    return None


def describe(entry: Any) -> Value:
    if not is_tensor(entry):
        # A number in the file is only what the slot holds before the method runs.
        kind = type(literal(entry)).__name__
        return Value("none", text="None") if kind == "NoneType" else Value(kind)
    sizes = [int(size) for size in entry.sizes]
    strides, step = [0] * len(sizes), 1
    for dimension in list(entry.dim_order)[::-1] if sizes else ():
        strides[dimension] = step
        step *= max(sizes[dimension], 1)
    return Value("tensor", _dtype(entry)[0], tuple(sizes), tuple(strides))


def address(entry: Any) -> tuple[int, int] | None:
    """The arena and offset of a tensor that the memory plan places."""
    planned = entry.allocation_info if is_tensor(entry) else None
    return (planned.memory_id, planned.memory_offset) if planned else None


def byte_count(tensor: Any) -> int:
    return math.prod(map(int, tensor.sizes)) * _dtype(tensor)[1]


def memory_row(index: int, entry: Any) -> tuple[str, str, str] | None:
    if (place := address(entry)) is None:
        return None
    size = f"{'at most ' if entry.shape_dynamism else ''}{byte_count(entry):,} B"
    return f"output {index}", f"arena {place[0]}, offset {place[1]:,}", size


def scratch_row(buffer: Any) -> tuple[str, str, str]:
    place = buffer.allocation
    return (
        "scratch",
        f"arena {place.memory_id}, offset {place.memory_offset:,}",
        f"{buffer.size:,} B",
    )


def _dtype(tensor: Any) -> tuple[str, int]:
    number = int(tensor.scalar_type)
    return SCALAR_TYPES.get(number, (f"dtype {number}", 1))
