"""Runs the loops that Inductor lowers ops to as eager ops, with no C++ compiler.

A lowering gives a function that computes one element, through a handler of scalar ops. Here each
index is a whole tensor of indexes, so one call computes every element. Only the common scalar ops
are known. That is enough, since a value from here is trusted only if the real kernel gave it too.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from . import compat

_SCALAR_OPS: dict[str, Callable[..., Any]] = {
    "truediv": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": torch.fmod,
    "and_": operator.and_,
    "or_": operator.or_,
    "fma": lambda a, b, c: a * b + c,
    "to_dtype": lambda x, dtype, *_, **__: x.to(dtype),
    "constant": lambda value, dtype: torch.tensor(value, dtype=dtype),
    "masked": lambda mask, body, other: torch.where(mask, body(), other),
}
_INDEX_OPS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "FloorDiv": operator.floordiv,
    "ModularIndexing": lambda index, step, size: index // step % size,
    "Identity": lambda index: index,
}
_REDUCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "sum": torch.sum,
    "max": torch.amax,
    "min": torch.amin,
    "prod": torch.prod,
}


class _Elements:
    """Inductor's handler of scalar ops, for all the elements of one loop at once."""

    def __init__(self, memory: Callable[[str], torch.Tensor], sizes: Sequence[Any]) -> None:
        self._memory, self.shape = memory, [int(size) for size in sizes]
        self.indexes = [compat.index_symbol(f"i{n}") for n in range(len(sizes))]
        grids = torch.meshgrid(*map(torch.arange, self.shape), indexing="ij") if sizes else ()
        self._values = dict(zip(self.indexes, grids, strict=True))

    def __getattr__(self, name: str) -> Any:
        return _SCALAR_OPS.get(name) or getattr(torch, name)

    def index_expr(self, index: Any, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        if isinstance(index, int) or index.is_Integer:
            value = torch.tensor(int(index))
        elif index.is_Symbol:
            value = self._values[index]
        else:
            value = _INDEX_OPS[type(index).__name__](*map(self.index_expr, index.args))
        return value.to(dtype)

    def load(self, name: str, index: Any) -> torch.Tensor:
        flat = self._memory(name)
        return flat[self.index_expr(index).clamp(0, len(flat) - 1)]  # A mask may hide the rest.


def lowered_results(
    module: fx.GraphModule, inputs: Sequence[torch.Tensor], table: dict[Any, Any]
) -> list[torch.Tensor | None]:
    """Give each result of a graph as its lowerings define it, or None where that is not known."""
    with compat.lowered(module, inputs, table) as lowering:
        given = dict(zip(lowering.graph_input_names, inputs, strict=True))

        @functools.cache
        def memory(name: str) -> torch.Tensor:
            if (value := given.get(name)) is None:
                buffer = lowering.get_buffer(name)
                found, strides = computed(buffer.data), list(map(int, buffer.get_stride()))
                value = found.new_empty_strided(found.shape, strides).copy_(found)
            span = 1 + sum(
                (n - 1) * step for n, step in zip(value.shape, value.stride(), strict=True)
            )
            return value.as_strided((span,), (1,))

        def computed(loop: Any) -> torch.Tensor:
            kept, reduced = list(loop.get_size()), list(loop.get_reduction_size())
            elements = _Elements(memory, kept + reduced)
            indexes = elements.indexes[: len(kept)], elements.indexes[len(kept) :]
            value: torch.Tensor = compat.run_loop(loop, indexes[: 1 + bool(reduced)], elements)
            value = value.expand(elements.shape)
            if reduced:
                value = _REDUCTIONS[loop.get_reduction_type()](value.flatten(len(kept)), -1)
            return value.to(loop.get_dtype())

        def result(output: Any) -> torch.Tensor | None:
            try:
                layout = output.get_layout()
                size, stride = (list(map(int, each)) for each in (layout.size, layout.stride))
                return memory(output.get_name()).as_strided(size, stride)
            except Exception:  # It is a library call, or has an op that is not known here.
                return None

        return [result(output) for output in lowering.graph_outputs]
