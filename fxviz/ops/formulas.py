"""The FLOPs of a call, and the results that printed text leaves out, from shapes alone.

A formula counts a multiply and an add for each term of a product. It raises one of `NOT_KNOWN`
where a size is unknown or symbolic, or where another library's op only shares the name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

from ..schema.assembler import leaves
from ..schema.parts import Value

Shape = tuple[int, ...]
NOT_KNOWN = (LookupError, ValueError, TypeError)


def static_shape(value: Any) -> Shape | None:
    """The sizes of a tensor, if each is a number."""
    shape: Any = value.shape if isinstance(value, Value) else None
    return None if shape is None or str in map(type, shape) else shape


class Call:
    """One call, with a Value wherever an argument is a node's output.

    `names` are the operator's parameters in order. Printed text only numbers its arguments, and
    Python functions rename them, so an argument is found by its name or else by its place.
    """

    def __init__(
        self, names: Sequence[str], args: Mapping[str, Any], outputs: Sequence[Value]
    ) -> None:
        self.args, self.outputs = args, outputs
        self._named = named = dict(args)
        for name, key in zip(names, args, strict=False):
            if name not in args and key not in names:
                named[name] = args[key]

    def __getitem__(self, name: str) -> Any:
        return self._named[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self._named.get(name, default)

    def shape(self, name: str) -> Shape:
        return _shape(self[name])

    @property
    def result(self) -> Shape:
        return _shape(self.outputs[0])


def _shape(value: Any) -> Shape:
    if (shape := static_shape(value)) is None:
        raise ValueError("a size is not known")
    return shape


def product(left: str) -> Callable[[Call], int]:
    """A matrix product, in which each result sums over the last size of the argument `left`."""
    return lambda call: 2 * prod(call.result) * call.shape(left)[-1]


def convolution(call: Call) -> int:
    if call.get("transposed"):
        return transposed_convolution(call)
    return 2 * prod(call.result) * prod(call.shape("weight")[1:])


def transposed_convolution(call: Call) -> int:
    return 2 * prod(call.shape("input")) * prod(call.shape("weight")[1:])


def convolution_backward(call: Call) -> int:
    """The input's gradient and the weight's each cost what the forward call does."""
    wanted = sum(map(bool, call["output_mask"][:2]))
    positions = call.shape("input" if call["transposed"] else "grad_output")
    return 2 * wanted * prod(positions) * prod(call.shape("weight")[1:])


def attention(call: Call) -> int:
    query, key, value = map(call.shape, ("query", "key", "value"))
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def attention_backward(call: Call) -> int:
    query, key, value = map(call.shape, ("query", "key", "value"))
    return 2 * prod(query[:-1]) * key[-2] * (3 * query[-1] + 2 * value[-1])


def recurrent(*weights: str) -> Callable[[Call], int]:
    """Each step of each sequence is multiplied once by every matrix among these arguments.

    With no names, the matrices are the last list among the arguments, or a module's own weights.
    """

    def count(call: Call) -> int:
        found: Sequence[Any] = [call[name] for name in weights]
        found = found or [v for key, v in call.args.items() if key.startswith("weight_")]
        found = found or [v for v in call.args.values() if isinstance(v, list | tuple)][-1]
        matrices = [shape for shape in map(_shape, leaves(found)) if len(shape) == 2]
        return 2 * prod(call.shape("input")[:-1]) * sum(map(prod, matrices))

    return count


def einsum(call: Call) -> int:
    """Operands are contracted in pairs: from left to right, or as the argument `path` says."""
    equation, *rest = leaves(list(call.args.values()))
    if not isinstance(equation, str):
        raise TypeError("the subscripts are given as lists")
    terms, arrow, result = equation.replace(" ", "").partition("->")
    shapes = [_shape(value) for value in rest if isinstance(value, Value)]
    operands = [_subscripts(*pair) for pair in zip(terms.split(","), shapes, strict=True)]
    sizes = {label: size for operand in operands for label, size in operand.items()}
    kept: set[str | int] = set(result) if arrow else {c for c in terms if terms.count(c) == 1}
    if "..." in result or not arrow:
        kept |= {label for label in sizes if isinstance(label, int)}
    pending, path, total = [set(operand) for operand in operands], list(call.get("path") or ()), 0
    while len(pending) > 1:
        first, second = sorted((path.pop(0), path.pop(0))) if path else (0, 1)
        right, left = pending.pop(second), pending.pop(first)
        needed = kept.union(*pending)
        made, summed = (left | right) & needed, (left & right) - needed
        # With nothing to sum it is an elementwise product, and those are not counted.
        total += 2 * prod(sizes[label] for label in made | summed) if summed else 0
        pending.insert(len(pending) if call.get("path") else 0, made)
    return total


def _subscripts(term: str, shape: Shape) -> dict[str | int, int]:
    """Sizes by letter, without those that broadcast. An ellipsis is numbered from its end."""
    before, dots, after = term.partition("...")
    hidden = range(len(shape) - len(before) - len(after) if dots else 0, 0, -1)
    labels: list[str | int] = [*before, *hidden, *after]
    return {label: size for label, size in zip(labels, shape, strict=True) if size != 1}


def _tensor(dtype: str | None, shape: Shape) -> Value:
    return Value("tensor", dtype, shape)


def with_indices(call: Call) -> list[Value]:
    """Values and their positions. The text may give either."""
    known = next((value for value in call.outputs if value.shape is not None), None)
    dtype = getattr(call["input"], "dtype", None)
    return [_tensor(dtype, _shape(known)), _tensor("int64", _shape(known))]


def with_mask(call: Call) -> list[Value]:
    return [call.outputs[0], _tensor("bool", call.result)]


def with_statistics(sizes: Callable[[Call], Shape]) -> Callable[[Call], list[Value]]:
    """A normalised tensor, and then two statistics, which have these sizes."""

    def results(call: Call) -> list[Value]:
        if call.outputs[0].dtype not in ("float32", "float64"):
            raise ValueError("the device decides how wide the statistics are")
        return [call.outputs[0], *[_tensor(call.outputs[0].dtype, sizes(call))] * 2]

    return results


def with_log_sums(call: Call) -> list[Value]:
    """Attention, and a sum for each query that is at least as wide as a float32."""
    wide = call.outputs[0].dtype == "float64"
    return [call.outputs[0], _tensor("float64" if wide else "float32", call.result[:-1])]


def alike(call: Call) -> list[Value]:
    """Two results of one shape and dtype. The text may give either."""
    known = [value for value in call.outputs if value.shape is not None]
    return [known[0]] * 2


def with_weight(call: Call) -> list[Value]:
    """A loss, and the total weight of its targets."""
    return [call.outputs[0], _tensor(call.outputs[0].dtype, ())]


def pieces(call: Call) -> list[Value]:
    """The copied pieces of a tensor, which together are as large as it is."""
    return [_tensor(getattr(call["input"], "dtype", None), call.shape("input"))]


def masked(call: Call) -> list[Value]:
    """The gradients that the last argument asks for. The others are None."""
    mask = list(call.args.values())[-1]
    return [call.outputs[index] for index, wanted in enumerate(mask) if wanted]


def with_batch_statistics(call: Call) -> list[Value]:
    """Outside training, the device decides whether the statistics are empty."""
    if call["training"] is not True:
        raise ValueError("the statistics may be empty")
    return with_statistics(lambda call: call.result[1:2])(call)
