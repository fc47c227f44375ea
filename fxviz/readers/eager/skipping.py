"""Skips a run's costly ops, and gives the model fake tensors in place of their results.

A run has an allowance of work, which grows with each op by about what tracing that op would cost.
An op that fits it is computed, so masks, positions and a small model have their real values. Any
other is skipped, and so is each op that needs its result.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Sequence
from itertools import zip_longest
from math import prod, sqrt
from typing import Any, NoReturn

import torch
from torch import Tensor, fx

from ...fx.compat import FakeTensor, FakeTensorMode
from ...fx.isolation import quiet_failures
from ...fx.state import traced_safely
from .compat import become
from .storages import TensorRecord, TensorTable

# Work is in FLOPs. One core does these in about 40 ms and 1 ms.
_FIRST_ALLOWANCE, _ALLOWANCE_PER_OP = 2e9, 5e7
# Moving one element through memory takes as long as this many FLOPs.
_PER_ELEMENT = 48


class NeedsValues(BaseException):
    """Stops a run that needs a skipped value. It is no Exception, so the model cannot catch it."""


def _matmul(a: Tensor, b: Tensor, *_: Any) -> float:
    rows, columns = a.shape[-2] if a.ndim > 1 else 1, b.shape[-1] if b.ndim > 1 else 1
    return 2 * max(a.numel() * columns, b.numel() * rows)


def _transposed(x: Tensor, weight: Tensor, *_: Any) -> float:
    return _convolution(x, weight)


def _convolution(x: Tensor, weight: Tensor, bias: Any = None, stride: Any = (), *_: Any) -> float:
    return 2 * x.numel() / x.shape[1 - weight.ndim] * weight.numel() / prod(stride)


def _recurrence(x: Tensor, *rest: Any) -> float:
    weights = [each for each in rest if isinstance(each, list)][-1]
    return 2 * prod(x.shape[:-1]) * sum(map(Tensor.numel, weights))


# The FLOPs of an op, roughly, from its positional arguments.
_FLOPS: dict[str, Callable[..., float]] = {
    "linear": lambda x, weight, *_: 2 * x.numel() * weight.shape[0],
    "scaled_dot_product_attention": lambda q, k, *_: 4 * q.numel() * k.shape[-2],
    "repeat": lambda x, times, *_: _PER_ELEMENT * x.numel() * prod(map(int, times)),
    **dict.fromkeys(("matmul", "mm", "bmm"), _matmul),
    "addmm": lambda bias, *rest: _matmul(*rest),
    "baddbmm": lambda bias, *rest: _matmul(*rest),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution", "_convolution"), _convolution),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), _transposed),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrence),
}
# These have no formula here, and are taken to cost what a product of square matrices does.
_CUBIC = ("einsum", "tensordot", "bilinear", "cdist", "linalg_", "inverse", "matrix_", "svd")


def _work(op: Any, name: str, args: Sequence[Any], tensors: list[Tensor]) -> float:
    """Estimate an op's FLOPs and memory traffic from its arguments alone."""
    if name == "embedding":  # It reads only the rows that it returns.
        return _PER_ELEMENT * tensors[1].numel() * tensors[0].shape[-1]
    if not tensors or name.startswith("new_"):
        return _PER_ELEMENT * prod(next((each for each in args if isinstance(each, list)), ()))
    counts = list(map(torch.numel, tensors))
    elements = max(counts)
    if name in _FLOPS:
        return _FLOPS[name](*args) + _PER_ELEMENT * elements
    if name.startswith(_CUBIC) or op.namespace != "aten":
        return 2 * elements * sqrt(elements) + _PER_ELEMENT * elements
    if prod(counts) > _ALLOWANCE_PER_OP and torch.Tag.pointwise in op.tags:
        elements = prod(map(max, zip_longest(*(t.shape[::-1] for t in tensors), fillvalue=1)))
    return _PER_ELEMENT * elements


def _can_be_faked(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter, FakeTensor)
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_plain and is_dense and not tensor.is_meta


def fake_like(tensor: Tensor, mode: FakeTensorMode, dtype: torch.dtype | None = None) -> FakeTensor:
    shape, stride = tensor.shape, tensor.stride()
    bare = torch.empty_strided(shape, stride, dtype=dtype or tensor.dtype, device="meta")
    return FakeTensor(mode, bare, tensor.device)


class Skipper:
    """Chooses which ops of one run to skip, and works out the shapes of their results."""

    def __init__(self) -> None:
        self.has_skipped = self.has_given_up = False
        self._allowance = _FIRST_ALLOWANCE
        self._mode = FakeTensorMode(allow_fallback_kernels=False)

    def skips(
        self, op: Any, name: str, args: Any, tensors: list[Tensor], lacks_values: bool
    ) -> bool:
        """Decide on an op that is not a view. If it is to be computed, charge its work."""
        self._allowance += _ALLOWANCE_PER_OP
        if lacks_values:
            return True
        try:
            work = _work(op, name, args, tensors)
        except Exception:  # Its tensors are nested, or the op itself will say what is wrong.
            return False
        if work <= self._allowance:
            self._allowance -= work
            return False
        # Other ranks wait for a collective.
        return "c10d" not in op.namespace and all(map(_can_be_faked, tensors))

    def give_up(self) -> NoReturn:
        """Stop the run. A bare `except` in the model may catch that, so remember it too."""
        self.has_given_up = True
        raise NeedsValues from None

    def call(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Call an op on fake tensors. Raise NeedsValues if that cannot give its results' shapes."""
        # By the id() of each stand-in: the stand-in, and the tensor that it stands for.
        given: dict[int, tuple[Tensor, Tensor]] = {}

        def fake(value: Any) -> Any:
            if not isinstance(value, Tensor) or getattr(value, "fake_mode", None) is self._mode:
                return value
            if not _can_be_faked(value):
                self.give_up()
            made = fake_like(value, self._mode)
            given[id(made)] = made, value
            return made

        args, kwargs = fx.node.map_aggregate((args, kwargs), fake)
        try:
            with quiet_failures(), self._mode:
                result = op(*args, **kwargs)
        except Exception:
            self.give_up()
        if any(made.shape != value.shape for made, value in given.values()):
            self.give_up()  # It resizes its `out`.
        if isinstance(result, list | tuple):
            return type(result)(given.get(id(each), (None, each))[1] for each in result)
        return given.get(id(result), (None, result))[1]


def compute_kept(
    memory: TensorTable, graph: fx.Graph, owner: torch.nn.Module, inputs: Sequence[Any]
) -> None:
    """Give its real value to each skipped result that outlived the run, as in an `lru_cache`."""
    if memory.without_values():
        gc.collect()
    kept = memory.without_values()
    if not kept:
        return
    interpreter = _PartialInterpreter(owner, graph, [record for _, record in kept])
    # If it fails, the model's own call would have raised before it had these values to keep.
    with contextlib.suppress(Exception), traced_safely(), torch.no_grad():
        interpreter.run(*inputs)
        for tensor, record in kept:
            become(tensor, interpreter.values[record.node].clone())


class _PartialInterpreter(fx.Interpreter):
    """Runs only the nodes that some tensors depend on."""

    def __init__(self, owner: torch.nn.Module, graph: fx.Graph, wanted: list[TensorRecord]) -> None:
        super().__init__(owner, graph=graph)
        self.values: dict[fx.Node, Any] = dict.fromkeys(record.node for record in wanted)
        self.needed = {*self.values, *(n for each in wanted for n, _ in each.block.writes)}
        for node in reversed(graph.nodes):
            if node in self.needed:
                self.needed.update(node.all_input_nodes)

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n) if n in self.needed or n.op == "placeholder" else None
        if n in self.values:
            self.values[n] = value
        return value
