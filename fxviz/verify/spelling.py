"""Writes targets, literals and tensors as Python source. No text from a graph becomes code."""

from __future__ import annotations

import ast
import keyword
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..model.errors import FxvizError
from ..model.graph import Node
from ..model.parts import Ref, Text, Value
from ..model.sizes import size_of

_NAME = r"(?!__)[A-Za-z_][A-Za-z0-9_]*|__[ir]?(?:and|or|xor|lshift|rshift)__"
_OPERATOR = re.compile(rf"([a-z][a-z0-9_]*)\.({_NAME})(\.(?:{_NAME}))?")
_FUNCTION = re.compile(rf"(torch(?:\.nn\.functional|\.linalg|\.fft|\.special)?)\.({_NAME})")
_PYTHON = re.compile(
    r"operator\.(i?(add|sub|mul|truediv|floordiv|mod|pow|matmul|xor)|[gs]etitem|neg|pos|invert"
    r"|eq|ne|[lg][te]|i?and_?|i?or_?|not_)|math\.(ceil|floor|sqrt|trunc)"
)
# These are ATen's too, and they reach the disk.
_FILES = {"save", "load", "from_file"}
_ATTRIBUTES = {"shape", "dtype", "device", "ndim", "T", "mT", "real", "imag"}
# What must be imported before the operators of a namespace exist.
_REGISTERED_BY = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "dim_order_ops": "executorch.exir",
    "executorch_prim": "executorch.exir",
    "torchao": "torchao.quantization",
}
_SYMBOL_SIZE = 4


def refusal(node: Node, why: str) -> FxvizError:
    return FxvizError(f"{node.id!r} cannot be extracted: {why}. Leave it out, and it is an input.")


def callee(node: Node, imports: set[str]) -> str:
    """Write the function that a `call_function` node calls, and add what it needs to `imports`."""
    target = node.target.removeprefix("torch.ops.")
    if target == "executorch.exir.memory.view":
        return "torch.ops.aten.view.default"
    if _PYTHON.fullmatch(target):
        imports.add(target.partition(".")[0])
        return target
    if target == "getattr" and [*node.args.values()][1:] in ([name] for name in _ATTRIBUTES):
        return target
    if found := _FUNCTION.fullmatch(target):
        is_functional = found[1] != "torch" and not found[2].startswith("_")
        if is_functional or is_method(found[2]) or found[2].startswith("sym_"):
            return target
    elif (found := _OPERATOR.fullmatch(target)) and found[2] not in _FILES:
        is_namespace = found[1] not in dir(type(torch.ops)) and found[1] not in ("prim", "torch")
        if is_namespace and (found[3] or found[1] in ("aten", "prims", "higher_order")):
            imports.update(filter(None, [_REGISTERED_BY.get(found[1])]))
            return f"torch.ops.{target}"
    raise refusal(node, f"it calls {node.target!r}, which is not one of torch's operators")


def is_built_in(node: Node) -> bool:
    """Whether a node calls an operator that a new process has too, unlike a custom op."""
    namespace = node.target.removeprefix("torch.ops.").partition(".")[0]
    return namespace in ("aten", "prims", *_REGISTERED_BY)


def is_method(name: str) -> bool:
    """Whether a tensor's method, or a function of torch's, is an operator or a cast."""
    casts = ("float", "half", "double", "long", "int", "bool", "bfloat16", "type")
    known = re.fullmatch(_NAME, name) and (name in casts or hasattr(torch.ops.aten, name))
    return bool(known) and name not in _FILES


def literal(value: Any, node: Node, reference: Callable[[Ref], str]) -> str:
    def spelled(part: Any) -> str:
        return literal(part, node, reference)

    if isinstance(value, Ref):
        return reference(value)
    if isinstance(value, Text):
        return _constant(value, node)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(spelled, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{str(k)!a}: {spelled(v)}" for k, v in value.items()) + "}"
    if isinstance(value, slice):
        return f"slice{spelled((value.start, value.stop, value.step))}"
    return ascii(value)


def _constant(text: str, node: Node) -> str:
    name = text.removeprefix("torch.")
    if isinstance(vars(torch).get(name), torch.dtype | torch.layout | torch.memory_format):
        return f"torch.{name}"
    if re.match(r"(torch\.)?device\(|(cpu|cuda|meta|mps)\b", text):
        return 'torch.device("cpu")'
    try:
        return "..." if text == "Ellipsis" else repr(complex(text))
    except ValueError:
        raise refusal(node, f"its argument {text[:80]!a} is known only as text") from None


def is_keyword(name: str) -> bool:
    """Whether a name can stand before `=` in a call."""
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def random_value(value: Value, node: Node, is_positive: bool) -> str:
    """Write an expression that makes a random value of this shape and dtype."""
    if value.kind == "int":
        return str(_size(value.text or "", node))
    if value.kind == "none":
        return "None"
    dtype = vars(torch).get(value.dtype or "")
    if value.shape is None or not isinstance(dtype, torch.dtype):
        raise FxvizError(
            f"The shape of {node.id!r} is not known, so no input can be made for it. Load the "
            "graph with example_inputs, or extract the nodes that make it too."
        )
    shape = [size if isinstance(size, int) else _size(size, node) for size in value.shape]
    if dtype.is_floating_point or dtype.is_complex:
        made = f"(torch.rand({shape}) + 0.5)" if is_positive else f"torch.randn({shape})"
        return made if dtype == torch.float32 else f"{made}.to({dtype})"
    # Wide integers are usually indexes, and narrow ones quantised values.
    is_narrow = dtype.itemsize == 1 and dtype != torch.bool
    low, high = (torch.iinfo(dtype).min, torch.iinfo(dtype).max) if is_narrow else (0, 2)
    return f"torch.randint({low}, {high}, {shape}, dtype={dtype})"


def span(shape: Sequence[int], stride: Sequence[int]) -> int:
    """Count the elements of memory from a tensor's first to its last."""
    return 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))


def random_like(tensor: torch.Tensor, node: Node) -> str:
    """Write an expression that makes a random tensor with the same strides."""
    shape, stride = list(tensor.shape), list(tensor.stride())
    is_plain = tensor.stride() == torch.empty(shape, device="meta").stride()
    sizes = tuple(shape) if is_plain else (span(shape, stride),)
    value = Value("tensor", str(tensor.dtype).removeprefix("torch."), sizes)
    made = random_value(value, node, is_positive=bool((tensor.real > 0).all()))
    return made if is_plain else f"{made}.as_strided({shape}, {stride})"


def _size(expression: str, node: Node) -> int:
    """Evaluate a symbolic size, with one small value in its range for each symbol."""

    def symbol(name: str) -> int:
        low, high = node.graph.root.ranges.get(name, (None, None))
        size = max(_SYMBOL_SIZE, low or 0)
        return size if high is None else min(size, high)

    if (found := size_of(expression, symbol)) is None:
        raise refusal(node, f"its size {expression[:80]!a} cannot be worked out")
    return found


def constructor(module: Any) -> str | None:
    """Write the call that builds one of `torch.nn`'s layers, from the arguments in its repr."""
    name = type(module).__name__
    try:
        call = ast.parse(repr(module), mode="eval").body
        assert isinstance(call, ast.Call) and getattr(torch.nn, name) is type(module)
        for argument in (*call.args, *(each.value for each in call.keywords)):
            ast.literal_eval(argument)
    except (AssertionError, AttributeError, SyntaxError, ValueError):
        return None
    return f"torch.nn.{ast.unparse(call)}.train({bool(module.training)})"
