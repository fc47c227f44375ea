"""The FLOPs of a call, from shapes alone.

A formula counts a multiply and an add for each term of a product. It raises one of `NOT_KNOWN`
where a size is unknown or symbolic, or where another library's op only shares the name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import isqrt, prod
from typing import Any

from ..model.assembler import leaves
from ..model.parts import Value

Shape = tuple[int, ...]
NOT_KNOWN = (LookupError, ValueError, TypeError)
_LONGEST_CHAIN = 100


def static_shape(value: Any) -> Shape | None:
    """The sizes of a tensor, if each is a number."""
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
    """A matrix product, in which each result sums over the last size of the argument `left`."""
    return lambda call: 2 * prod(call.result) * _terms(call[left])


def _terms(left: Value) -> int:
    """Each element of `float4_e2m1fn_x2` holds two numbers."""
    return known_shape(left)[-1] * (2 if str(left.dtype).endswith("_x2") else 1)


def grouped_product(call: OpCall) -> int:
    """The groups of two plain matrices divide the summed size among them."""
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
    """Matrices are multiplied in the cheapest order. A vector may stand at either end."""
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
    """A power is made by squaring, with one more product for each further bit that is set."""
    power = call["n"]
    if not isinstance(power, int) or power < 0:
        raise ValueError("an inverse has no count")
    return max(power.bit_length() + power.bit_count() - 2, 0) * product("input")(call)


def bilinear(call: OpCall) -> int:
    """The first input is multiplied by the weight, and then that result by the second input."""
    return 2 * prod(call.result) * (call.shape("input1")[-1] + 1) * call.shape("input2")[-1]


def trilinear(call: OpCall) -> int:
    """Each operand lacks the dimensions that its `expand` list names."""
    rank = len(call.shape(0)) + len(call[3])
    operands: list[dict[str | int, int]] = []
    for index in range(3):
        dims = [dim for dim in range(rank) if dim not in call[index + 3]]
        operands.append(dict(zip(dims, call.shape(index), strict=True)))
    return _contraction(operands, {dim for dim in range(rank) if dim not in call[6]}, [])


def product_backward(gradient: int, left: int) -> Callable[[OpCall], int]:
    """Each operand's gradient costs what the forward call does. The fourth argument is a mask."""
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
    """A library's fused convolution, whose filters follow its input, scales and any addend.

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
    """The input's gradient and the weight's each cost what the forward call does."""
    wanted = sum(map(bool, call["output_mask"][:2]))
    positions = call.shape("input" if call["transposed"] else "grad_output")
    return 2 * wanted * prod(positions) * prod(call.shape("weight")[1:])


def attention(call: OpCall, length: int = -2, keys: str = "key") -> int:
    """`length` is the dimension that counts the keys. Positions that are masked count too."""
    query, value = call.shape("query"), call.shape("value")
    return 2 * prod(query[:-1]) * call.shape(keys)[length] * (query[-1] + value[-1])


def attention_backward(call: OpCall, length: int = -2) -> int:
    query, key, value = map(call.shape, ("query", "key", "value"))
    return 2 * prod(query[:-1]) * key[length] * (3 * query[-1] + 2 * value[-1])


def unpacked(formula: Callable[[OpCall, int], int], length: int) -> Callable[[OpCall], int]:
    """For a kernel that also takes sequences laid end to end, whose lengths only a run knows."""

    def count(call: OpCall) -> int:
        if len(call.shape("query")) != 4 or call.get("cu_seqlens_q") is not None:
            raise ValueError("the sequences have lengths of their own")
        return formula(call, length)

    return count


def cached_attention(call: OpCall) -> int:
    """ExecuTorch's attention has the length before the heads, unless an argument says otherwise."""
    keys = "key_cache" if call.get("key_cache") else "key"
    return attention(call, 2 if call.get("is_seq_at_dim_2") else 1, keys)


def projected_attention(keys: Callable[[OpCall], int]) -> Callable[[OpCall], int]:
    """Multi-head attention with its four projections. `keys` gives the number of keys."""

    def count(call: OpCall) -> int:
        query, key, value = (prod(call.shape(name)) for name in ("query", "key", "value"))
        return 2 * call.shape("query")[-1] * (2 * query + key + value) + 4 * query * keys(call)

    return count


def attended_keys(call: OpCall) -> int:
    """A module's call does not say where its batch is, but the weights that it returns do."""
    return known_shape(call.outputs[1])[-1]


def encoder_layer(call: OpCall) -> int:
    """Each token meets the layer's four matrices, and every token of its sequence."""
    source = call.shape(0)
    weights = sum(prod(call.shape(place)) for place in (3, 5, 14, 16))
    return 2 * prod(source[:-1]) * weights + 4 * prod(source) * source[-2]


def twice(formula: Callable[[OpCall], int]) -> Callable[[OpCall], int]:
    """A backward call that makes the gradients of both the inputs and the weights."""
    return lambda call: 2 * formula(call)


def recurrent(*weights: str) -> Callable[[OpCall], int]:
    """Each step of each sequence is multiplied once by every matrix among these arguments.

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
    """Operands are contracted in pairs: from left to right, or as the argument `path` says."""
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
    """Sizes by letter, without those that broadcast. An ellipsis is numbered from its end."""
    before, dots, after = term.partition("...")
    hidden = range(len(shape) - len(before) - len(after) if dots else 0, 0, -1)
    labels: list[str | int] = [*before, *hidden, *after]
    return {label: size for label, size in zip(labels, shape, strict=True) if size != 1}
