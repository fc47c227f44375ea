"""The built-in overlays `flops` and `bytes`, from shapes alone.

`flops` counts as `torch.utils.flop_counter` does: a multiply and an add for each term of a
matrix product, convolution or attention. Other ops, and ops with symbolic sizes, get no value.
`bytes` is the size of what a node makes. A view makes nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

from ..schema.bulk import in_bulk
from ..schema.graph import Graph, Node
from ..schema.overlay import Overlay
from ..schema.parts import Value, bytes_per_element

Shape = tuple[int, ...]


@in_bulk()
def add_costs(graph: Graph) -> None:
    if graph.kind == "nir" or "bytes" in graph.overlays or "flops" in graph.overlays:
        return
    flops: dict[str, Any] = {}
    sizes: dict[str, Any] = {}
    sized = cache(size_in_bytes)
    for id, node in graph.by_id.items():
        form = node.look.form
        if node.subgraphs or node.outer or node.look.view or form in _MAKES_NOTHING:
            continue
        parts = [sized(value) for value in node.outputs if value.kind == "tensor"]
        if parts and None not in parts:
            sizes[id] = sum(parts)  # type: ignore[arg-type]
        rule = _RULES.get(node.look.label) if form == "op" else None
        if rule and (count := _flops(node, rule)) is not None:
            flops[id] = count
    for name, values, unit in (("flops", flops, "FLOP"), ("bytes", sizes, "B")):
        if values:
            graph.overlays[name] = Overlay(name, values, unit)


_MAKES_NOTHING = frozenset({"pick", "output", "check", "body", "scratch"})


def size_in_bytes(value: Value) -> int | None:
    shape = _static(value)
    if shape is None or not value.dtype:
        return None
    return prod(shape) * bytes_per_element(value.dtype)


def _static(value: Value) -> Shape | None:
    shape: Any = value.shape
    return None if shape is None or str in map(type, shape) else shape


def _flops(node: Node, rule: Callable[[Node, list[Shape], Shape], int]) -> int | None:
    by_id, values = node.graph.root.by_id, []
    for _, ref in node.refs:
        outputs = by_id[ref.node].outputs if ref.node in by_id else []
        if ref.output is None or ref.output >= len(outputs):
            return None
        values.append(outputs[ref.output])
    values += [value for _, value in node.look.weights]
    made = [value for value in node.outputs if value.kind == "tensor"][:1]
    shapes: list[Any] = [_static(value) for value in values + made if value.kind == "tensor"]
    try:
        return rule(node, shapes[:-1], shapes[-1]) if made and None not in shapes else None
    except (IndexError, ValueError):  # Another library's op of the same name.
        return None


def _product(first: int) -> Callable[[Node, list[Shape], Shape], int]:
    return lambda _, inputs, output: 2 * prod(output) * inputs[first][-1]


def _convolution(node: Node, inputs: list[Shape], output: Shape) -> int:
    transposed = node.args.get("transposed") or "transpose" in node.look.label.lower()
    return 2 * prod(inputs[0] if transposed else output) * prod(inputs[1][1:])


def _convolution_backward(node: Node, inputs: list[Shape], _: Shape) -> int:
    gradient, input, weight = inputs[:3]
    wanted = sum(map(bool, node.args.get("output_mask", [True, True])[:2]))
    return 2 * wanted * prod(input if node.args.get("transposed") else gradient) * prod(weight[1:])


def _attention(_: Node, inputs: list[Shape], __: Shape) -> int:
    query, key, value = inputs[:3]
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _attention_backward(_: Node, inputs: list[Shape], __: Shape) -> int:
    query, key, value = inputs[1:4]
    return 2 * prod(query[:-1]) * key[-2] * (3 * query[-1] + 2 * value[-1])


_ATTENTIONS = [
    f"_scaled_dot_product_{kind}"
    for kind in ("flash_attention", "efficient_attention", "cudnn_attention")
] + ["_scaled_dot_product_flash_attention_for_cpu"]
_CONVOLUTIONS = ["convolution", "_convolution"] + [
    f"{kind}{n}d" for kind in ("conv", "conv_transpose", "Conv", "ConvTranspose") for n in (1, 2, 3)
]
_RULES: dict[str, Callable[[Node, list[Shape], Shape], int]] = {
    **dict.fromkeys(("linear", "Linear", "mm", "bmm", "matmul", "mv", "dot"), _product(0)),
    **dict.fromkeys(("_scaled_mm", "_int_mm"), _product(0)),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _product(1)),
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    "convolution_backward": _convolution_backward,
    **dict.fromkeys(("scaled_dot_product_attention", *_ATTENTIONS), _attention),
    **dict.fromkeys((f"{name}_backward" for name in _ATTENTIONS), _attention_backward),
}
