"""All the results of a call, worked out from the few that printed text describes."""

from __future__ import annotations

from collections.abc import Callable

from ..model.parts import Value
from .formulas import OpCall, Shape, known_shape


def _tensor(dtype: str | None, shape: Shape) -> Value:
    return Value("tensor", dtype, shape)


def with_indices(call: OpCall) -> list[Value]:
    """Values and their positions. The text may give either."""
    known = next((value for value in call.outputs if value.shape is not None), None)
    dtype = getattr(call["input"], "dtype", None)
    return [_tensor(dtype, known_shape(known)), _tensor("int64", known_shape(known))]


def with_mask(call: OpCall) -> list[Value]:
    return [call.outputs[0], _tensor("bool", call.result)]


def with_statistics(sizes: Callable[[OpCall], Shape]) -> Callable[[OpCall], list[Value]]:
    """A normalised tensor, and then two statistics, which have these sizes."""

    def results(call: OpCall) -> list[Value]:
        if call.outputs[0].dtype not in ("float32", "float64"):
            raise ValueError("the device decides how wide the statistics are")
        return [call.outputs[0], *[_tensor(call.outputs[0].dtype, sizes(call))] * 2]

    return results


def with_log_sums(call: OpCall) -> list[Value]:
    """Attention, and a sum for each query that is at least as wide as a float32."""
    wide = call.outputs[0].dtype == "float64"
    return [call.outputs[0], _tensor("float64" if wide else "float32", call.result[:-1])]


def alike(call: OpCall) -> list[Value]:
    """Two results of one shape and dtype. The text may give either."""
    known = [value for value in call.outputs if value.shape is not None]
    return [known[0]] * 2


def with_weight(call: OpCall) -> list[Value]:
    """A loss, and the total weight of its targets."""
    return [call.outputs[0], _tensor(call.outputs[0].dtype, ())]


def pieces(call: OpCall) -> list[Value]:
    """The copied pieces of a tensor, which together are as large as it is."""
    return [_tensor(getattr(call["input"], "dtype", None), call.shape("input"))]


def masked(call: OpCall) -> list[Value]:
    """The gradients that the last argument asks for. The others are None."""
    mask = list(call.args.values())[-1]
    return [call.outputs[index] for index, wanted in enumerate(mask) if wanted]


def with_batch_statistics(call: OpCall) -> list[Value]:
    """Outside training, the device decides whether the statistics are empty."""
    if call["training"] is not True:
        raise ValueError("the statistics may be empty")
    return with_statistics(lambda call: call.result[1:2])(call)
