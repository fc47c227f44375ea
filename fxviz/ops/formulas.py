"""Computes a call's FLOPs and the shapes of its results, from its arguments' shapes alone.

A multiply and an add are counted for each term of a product. A formula raises one of `NOT_KNOWN`
where a size is unknown or symbolic, or where another library's op only shares the name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import isqrt, prod
from typing import Any

from ..model.assembler import leaves
from ..model.parts import Value, bytes_per_element

Shape = tuple[int, ...]
NOT_KNOWN = (LookupError, ValueError, TypeError)
_LONGEST_CHAIN = 100
# The dtypes whose shapes count values that share a byte. `torch.int4` spends a byte on each.
_PER_BYTE = {"quint4x2": 2, "quint2x4": 4, "qcint4": 2, "qbint4": 2}


@dataclass
class KnownCosts:
    """Costs that a reader leaves in `Graph.extras` where the nodes' shapes would mislead."""

    # By node id, in place of the table's count. None is unknown.
    flops: dict[str, int | None] = field(default_factory=dict)
    # The nodes whose sizes are only upper bounds, which get neither value.
    bounded: set[str] = field(default_factory=set)


def size_in_bytes(value: Value) -> int | None:
    """Return a tensor's size in bytes, or None if its shape or dtype is unknown."""
    if value.stored_bytes is not None or value.stored_dtype:
        return value.stored_bytes
    shape = static_shape(value)
    # A reader names a dtype that it does not know by its number, as in "dtype 40".
    if shape is None or not value.dtype or value.dtype.startswith("dtype "):
        return None
    if per_byte := _PER_BYTE.get(value.dtype):  # Each row starts at a whole byte.
        return prod(shape[:-1]) * -(-prod(shape[-1:]) // per_byte)
    return prod(shape) * bytes_per_element(value.dtype)


def static_shape(value: Any) -> Shape | None:
    """Return a tensor's shape, or None if any size is symbolic or unknown."""
    shape: Any = value.shape if isinstance(value, Value) else None
    return None if shape is None or str in map(type, shape) else shape


class OpCall:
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

    def __getitem__(self, name: str | int) -> Any:
        """Find an argument by its name, or by its place."""
        return list(self.args.values())[name] if isinstance(name, int) else self._named[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self._named.get(name, default)

    def shape(self, name: str | int) -> Shape:
        return known_shape(self[name])

    @property
    def result(self) -> Shape:
        return known_shape(self.outputs[0])


def known_shape(value: Any) -> Shape:
    if (shape := static_shape(value)) is None:
        raise ValueError("a size is not known")
    return shape


def product(left: str | int) -> Callable[[OpCall], int]:
    """Make the formula of a matrix product that sums over the last size of argument `left`."""
    return lambda call: 2 * prod(call.result) * _terms(call[left])


def _terms(left: Value) -> int:
    """Count the terms of each sum. An element of `float4_e2m1fn_x2` holds two numbers."""
    return known_shape(left)[-1] * (2 if str(left.dtype).endswith("_x2") else 1)


def grouped_product(call: OpCall) -> int:
    """Count a grouped product. With two 2-D operands, the groups split the summed dimension."""
    divided = len(call.shape(0)) == len(call.shape(1)) == 2
    return 2 * prod(call.result[-2:] if divided else call.result) * _terms(call[0])


def summed_batches(call: OpCall) -> int:
    return 2 * prod(call.shape("batch1")) * call.result[-1]


def two_products(call: OpCall) -> int:
    return product(0)(call) + product(2)(call)


def vector_products(call: OpCall) -> int:
    dim = call.get("dim", -1)
    rank = len(call.result) + 1
    shapes = ((1,) * (rank - len(shape)) + shape for shape in map(call.shape, ("x", "y")))
    return 2 * prod(call.result) * max(int(shape[dim]) for shape in shapes)


def tensordot(call: OpCall) -> int:
    left, right = call.shape(0), call.shape(1)
    if dims := call.get("dims_other"):  # A size of 1 broadcasts, and then nothing is multiplied.
        pairs = zip(call["dims_self"], dims, strict=True)
        return 2 * prod(call.result) * prod(min(int(left[a]), int(right[b])) for a, b in pairs)
    # The summed sizes are in both operands, and every other size is in one and in the result.
    return 2 * isqrt(prod(left) * prod(right) * prod(call.result))


def chain(call: OpCall) -> int:
    """Count a chain of products in the cheapest order. Either end may be a vector."""
    shapes = [known_shape(value) for value in leaves(list(call.args.values())) if value is not None]
    if len(shapes) > _LONGEST_CHAIN:
        raise ValueError("the search for the order would take too long")
    sizes = [prod(shapes[0][:-1]), *(shape[-1] for shape in shapes[:-1]), prod(shapes[-1][1:])]
    best = {(start, start + 1): 0 for start in range(len(shapes))}
    for length in range(2, len(sizes)):
        for start, end in enumerate(range(length, len(sizes))):
            best[start, end] = min(
                best[start, cut] + best[cut, end] + 2 * sizes[start] * sizes[cut] * sizes[end]
                for cut in range(start + 1, end)
            )
    return best[0, len(shapes)]


def matrix_power(call: OpCall) -> int:
    """Count a power by repeated squaring, with one more product for each further set bit."""
    power = call["n"]
    if not isinstance(power, int) or power < 0:
        raise ValueError("an inverse has no count")
    return max(power.bit_length() + power.bit_count() - 2, 0) * product("input")(call)


def bilinear(call: OpCall) -> int:
    """Count the product of the first input and the weight, and of that and the second input."""
    return 2 * prod(call.result) * (call.shape("input1")[-1] + 1) * call.shape("input2")[-1]


def trilinear(call: OpCall) -> int:
    """Count `_trilinear`, where each operand lacks the dimensions in its `expand` list."""
    rank = len(call.shape(0)) + len(call[3])
    operands: list[dict[str | int, int]] = []
    for index in range(3):
        dims = [dim for dim in range(rank) if dim not in call[index + 3]]
        operands.append(dict(zip(dims, call.shape(index), strict=True)))
    return _contraction(operands, {dim for dim in range(rank) if dim not in call[6]}, [])


def product_backward(gradient: int, left: int) -> Callable[[OpCall], int]:
    """Make a product's backward formula: one forward cost for each gradient in its mask."""
    return lambda call: (
        2 * sum(map(bool, call[3][:2])) * prod(call.shape(gradient)) * call.shape(left)[-1]
    )


def convolution(call: OpCall) -> int:
    if call.get("transposed"):
        return transposed_convolution(call)
    return 2 * prod(call.result) * prod(_filters(call)[1:])


def transposed_convolution(call: OpCall) -> int:
    return 2 * prod(call.shape("input")) * prod(_filters(call)[1:])


def _filters(call: OpCall) -> Shape:
    if len(shape := call.shape("weight")) < 3:
        raise ValueError("it only shares a convolution's name")
    return shape


def packed_convolution(transposed: bool) -> Callable[[OpCall], int]:
    """Make the formula of a fused convolution, whose filters follow its input, scales and addend.

    The library may reorder the filters' dimensions, so only their number of elements is used.
    """

    def count(call: OpCall) -> int:
        first = [value for value in list(call.args.values())[:4] if isinstance(value, Value)]
        _, *_, filters = (known_shape(value) for value in first if len(value.shape or ()) > 2)
        batch, _, *positions = call.shape(0) if transposed else call.result
        return 2 * batch * prod(positions) * prod(filters)

    return count


def time_first_convolution(call: OpCall) -> int:
    return 2 * prod(call.result) * prod(call.shape("weight")[:2])


def convolution_backward(call: OpCall) -> int:
    """Count one forward cost each for the input's gradient and the weight's, if wanted."""
    wanted = sum(map(bool, call["output_mask"][:2]))
    positions = call.shape("input" if call["transposed"] else "grad_output")
    return 2 * wanted * prod(positions) * prod(call.shape("weight")[1:])


def attention(call: OpCall, length: int = -2, keys: str = "key") -> int:
    """Count attention, masked positions included. `length` is the keys' sequence dimension."""
    query, value = call.shape("query"), call.shape("value")
    return 2 * prod(query[:-1]) * call.shape(keys)[length] * (query[-1] + value[-1])


def attention_backward(call: OpCall, length: int = -2) -> int:
    query, key, value = map(call.shape, ("query", "key", "value"))
    return 2 * prod(query[:-1]) * key[length] * (3 * query[-1] + 2 * value[-1])


def unpacked(formula: Callable[[OpCall, int], int], length: int) -> Callable[[OpCall], int]:
    """Wrap an attention formula to reject packed sequences, whose lengths only a run knows."""

    def count(call: OpCall) -> int:
        if len(call.shape("query")) != 4 or call.get("cu_seqlens_q") is not None:
            raise ValueError("the sequences have lengths of their own")
        return formula(call, length)

    return count


def cached_attention(call: OpCall) -> int:
    """Count ExecuTorch's attention, which by default has the length before the heads."""
    keys = "key_cache" if call.get("key_cache") else "key"
    return attention(call, 2 if call.get("is_seq_at_dim_2") else 1, keys)


def projected_attention(keys: Callable[[OpCall], int]) -> Callable[[OpCall], int]:
    """Make the formula of multi-head attention and its four projections. `keys` counts the keys."""

    def count(call: OpCall) -> int:
        query, key, value = (prod(call.shape(name)) for name in ("query", "key", "value"))
        return 2 * call.shape("query")[-1] * (2 * query + key + value) + 4 * query * keys(call)

    return count


def attended_keys(call: OpCall) -> int:
    """Count the keys from the returned attention weights, since the batch dimension is unknown."""
    return known_shape(call.outputs[1])[-1]


def encoder_layer(call: OpCall) -> int:
    """Count a layer's four matrix products, and attention over each whole sequence."""
    source = call.shape(0)
    weights = sum(prod(call.shape(place)) for place in (3, 5, 14, 16))
    return 2 * prod(source[:-1]) * weights + 4 * prod(source) * source[-2]


def twice(formula: Callable[[OpCall], int]) -> Callable[[OpCall], int]:
    """Double a formula, for a backward call that computes both input and weight gradients."""
    return lambda call: 2 * formula(call)


def recurrent(*weights: str) -> Callable[[OpCall], int]:
    """Make a recurrent formula: each step is multiplied once by each matrix in these arguments.

    With no names, the matrices are the last list among the arguments, or a module's own weights.
    """

    def count(call: OpCall) -> int:
        found: Sequence[Any] = [call[name] for name in weights]
        found = found or [v for key, v in call.args.items() if key.startswith("weight_")]
        found = found or [v for v in call.args.values() if isinstance(v, list | tuple)][-1]
        matrices = [shape for shape in map(known_shape, leaves(found)) if len(shape) == 2]
        return 2 * prod(call.shape("input")[:-1]) * sum(map(prod, matrices))

    return count


def einsum(call: OpCall) -> int:
    """Count pairwise contractions, from left to right or in the order of the argument `path`."""
    equation, *rest = leaves(list(call.args.values()))
    if not isinstance(equation, str):
        raise TypeError("the subscripts are given as lists")
    terms, arrow, result = equation.replace(" ", "").partition("->")
    shapes = [known_shape(value) for value in rest if isinstance(value, Value)]
    operands = [_subscripts(*pair) for pair in zip(terms.split(","), shapes, strict=True)]
    kept: set[str | int] = set(result) if arrow else {c for c in terms if terms.count(c) == 1}
    if "..." in result or not arrow:
        kept |= {label for operand in operands for label in operand if isinstance(label, int)}
    return _contraction(operands, kept, list(call.get("path") or ()))


def _contraction(
    operands: list[dict[str | int, int]], kept: set[str | int], path: list[int]
) -> int:
    sizes = {label: size for operand in operands for label, size in operand.items()}
    pending, has_path, total = [set(operand) for operand in operands], bool(path), 0
    while len(pending) > 1:
        first, second = sorted((path.pop(0), path.pop(0))) if path else (0, 1)
        right, left = pending.pop(second), pending.pop(first)
        needed = kept.union(*pending)
        made, summed = (left | right) & needed, (left & right) - needed
        # With nothing to sum it is an elementwise product, and those are not counted.
        total += 2 * prod(sizes[label] for label in made | summed) if summed else 0
        pending.insert(len(pending) if has_path else 0, made)
    return total


def _subscripts(term: str, shape: Shape) -> dict[str | int, int]:
    """Map subscripts to sizes, without those that broadcast.

    An ellipsis is numbered from its end.
    """
    before, dots, after = term.partition("...")
    hidden = range(len(shape) - len(before) - len(after) if dots else 0, 0, -1)
    labels: list[str | int] = [*before, *hidden, *after]
    return {label: size for label, size in zip(labels, shape, strict=True) if size != 1}


# The formulas below infer all the results of a call from the few that printed text describes.


def _tensor(dtype: str | None, shape: Shape) -> Value:
    return Value("tensor", dtype, shape)


def with_indices(call: OpCall) -> list[Value]:
    """Infer values and their indices, from either one."""
    known = next((value for value in call.outputs if value.shape is not None), None)
    dtype = getattr(call["input"], "dtype", None)
    return [_tensor(dtype, known_shape(known)), _tensor("int64", known_shape(known))]


def with_mask(call: OpCall) -> list[Value]:
    return [call.outputs[0], _tensor("bool", call.result)]


def with_statistics(sizes: Callable[[OpCall], Shape]) -> Callable[[OpCall], list[Value]]:
    """Make the formula for a normalised tensor and two statistics of the given sizes."""

    def results(call: OpCall) -> list[Value]:
        if call.outputs[0].dtype not in ("float32", "float64"):
            raise ValueError("the device decides how wide the statistics are")
        return [call.outputs[0], *[_tensor(call.outputs[0].dtype, sizes(call))] * 2]

    return results


def with_log_sums(call: OpCall) -> list[Value]:
    """Infer attention's output and its logsumexp, which is at least as wide as a float32."""
    wide = call.outputs[0].dtype == "float64"
    return [call.outputs[0], _tensor("float64" if wide else "float32", call.result[:-1])]


def equal_pair(call: OpCall) -> list[Value]:
    """Infer two results of the same shape and dtype, from either one."""
    known = [value for value in call.outputs if value.shape is not None]
    return [known[0]] * 2


def with_weight(call: OpCall) -> list[Value]:
    """Infer a loss and the total weight of its targets."""
    return [call.outputs[0], _tensor(call.outputs[0].dtype, ())]


def pieces(call: OpCall) -> list[Value]:
    """Describe the copied pieces of a tensor as one result, as large as the input."""
    return [_tensor(getattr(call["input"], "dtype", None), call.shape("input"))]


def masked_gradients(call: OpCall) -> list[Value]:
    """List the gradients that the last argument's mask asks for."""
    mask = list(call.args.values())[-1]
    return [call.outputs[index] for index, wanted in enumerate(mask) if wanted]


def with_batch_statistics(call: OpCall) -> list[Value]:
    """Infer batch norm's results in training. Otherwise its statistics depend on the device."""
    if call["training"] is not True:
        raise ValueError("the statistics may be empty")
    return with_statistics(lambda call: call.result[1:2])(call)
