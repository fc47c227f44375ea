"""Computes the built-in overlays `flops` and `bytes` from shapes alone.

`flops` counts a multiply and an add for each term of a matrix product, `einsum`, convolution,
recurrent layer or attention. Other ops get no value. That agrees with `torch.utils.flop_counter`
where it has a count, except for the weight's gradient of a grouped convolution, which torch counts
as if it had no groups. `bytes` is the size of what a node makes. A view makes nothing.

A node whose figure cannot be worked out gets the reason in `flops_unknown` or `bytes_unknown`.
Whatever shows a total or a share reads these, and says what it leaves out.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ..model.arguments import map_refs
from ..model.assembler import leaves
from ..model.bulk import in_bulk
from ..model.graph import Graph, Node
from ..model.parts import Overlay, Ref, Text, Value
from ..model.privacy import public
from ..ops.formulas import NOT_KNOWN, KnownCosts, OpCall, pieces, size_in_bytes, static_shape
from ..ops.table import HEAVY, Operator, operator

_MAKES_NOTHING = frozenset({"pick", "output", "check", "body", "scratch"})
# A function from any other namespace may hold a product, whatever its name.
_KNOWN_LIBRARIES = {
    *("aten", "prims", "torch", "export", "inductor", "mkldnn", "mkl", "onednn", "profiler"),
    *("quantized", "quantized_decomposed", "torchao", "c10d", "_c10d_functional"),
    *("executorch", "executorch_prim", "dim_order_ops", "llama", "xnnpack"),
    *("operator", "math", "fxviz"),
}
_LOOPS = ("while_loop", "scan", "associative_scan", "map_impl")


@in_bulk()
def add_costs(graph: Graph) -> None:
    """Give a graph both overlays, unless it has one of them already."""
    if graph.kind == "nir" or "bytes" in graph.overlays or "flops" in graph.overlays:
        return
    known: KnownCosts = graph.extras.get(KnownCosts) or KnownCosts()
    # For each node, a figure or the reason why it has none.
    flops: dict[str, int | str] = {}
    sizes: dict[str, int | str] = {}
    for id, node in graph.by_id.items():
        if node.outer or node.look.form in _MAKES_NOTHING:
            continue
        if node.look.form == "op" and (count := _flops(node, known)) is not None:
            flops[id] = count
        if not (node.subgraphs or node.look.view) and (size := _bytes(node, known)) is not None:
            sizes[id] = size
    has_shapes = any(node.outputs for node in graph.by_id.values())
    for name, found, unit in (("flops", flops, "FLOP"), ("bytes", sizes, "B")):
        figures: dict[str, Any] = {id: v for id, v in found.items() if isinstance(v, int)}
        reasons: dict[str, Any] = {id: v for id, v in found.items() if isinstance(v, str)}
        if figures:
            graph.overlays[name] = Overlay(name, figures, unit)
        if reasons and has_shapes:
            unknown = f"{name}_unknown"
            graph.overlays[unknown] = public(Overlay(unknown, reasons, combine="count"))


def _flops(node: Node, known: KnownCosts) -> int | str | None:
    """Count an op's FLOPs, or say why they are unknown. None is for an op that has none."""
    name, target = node.look.label, node.target
    is_wrapper = name.startswith("auto_functionalized")
    if is_wrapper:  # It calls the operator that its first argument names.
        target = str(next(iter(node.args.values()), ""))
        name = target.removesuffix(".default").rpartition(".")[2]
    facts = operator(name)
    if node.subgraphs and not (facts.flops and name.startswith("flex_attention")):
        inside = (each for body in node.subgraphs for each in body.walk())
        repeats = name.startswith(_LOOPS) and any(each.look.family in HEAVY for each in inside)
        return "a loop's body counts once" if repeats else None
    if not (facts.flops or facts.kind in HEAVY or node.look.family in HEAVY):
        return "its work is not in the graph" if _is_opaque(node, target) else None
    if node.id in known.bounded:
        return "dynamic sizes"
    args = _described(node)
    if is_wrapper:
        args = _unwrapped(args)
    count = (
        known.flops[node.id] if node.id in known.flops else count_flops(name, args, node.outputs)
    )
    if count is not None:
        return count
    if not node.outputs:
        return "no shape or dtype"
    values = (value for value in (*node.outputs, *leaves(args)) if isinstance(value, Value))
    return "dynamic sizes" if any(map(_is_dynamic, values)) else "no formula for this call"


def _unwrapped(args: dict[str, Any]) -> dict[str, Any]:
    """Find the arguments of an `auto_functionalized` call's operator, which are all named."""
    named = {name: value for name, value in args.items() if not isinstance(value, Text)}
    for name, index in args.items():
        if name.endswith("_base_index") and isinstance(index, int):
            bases = dict(enumerate(args.get("_all_bases") or ()))
            named[name[1:].removesuffix("_base_index")] = bases.get(index)
    return named


def _is_opaque(node: Node, target: str) -> bool:
    """Return whether a node is a closed delegate, a user's kernel or another library's op."""
    library, dot, _ = target.removeprefix("torch.ops.").partition(".")
    return node.op == "call_function" and bool(dot) and library not in _KNOWN_LIBRARIES


def _bytes(node: Node, known: KnownCosts) -> int | str | None:
    """Measure a node's result, or say why its size is unknown. Return None for a non-tensor."""
    if node.id in known.bounded:
        return "dynamic sizes"
    facts = operator(node.look.label if node.look.form == "op" else "")
    return _total(*(_results(node, facts) if facts.results else node.outputs))


def _is_dynamic(value: Value) -> bool:
    return value.shape is not None and static_shape(value) is None


@lru_cache(maxsize=4096)
def _total(*outputs: Value) -> int | str | None:
    tensors = [v for v in outputs if v.kind in ("tensor", "unknown") or v.stored_bytes]
    parts: list[Any] = [size_in_bytes(value) for value in tensors]
    if not outputs or None in parts:
        return "dynamic sizes" if any(map(_is_dynamic, tensors)) else "no shape or dtype"
    return sum(parts) if parts else None


def count_flops(name: str, args: Mapping[str, Any], outputs: Sequence[Value]) -> int | None:
    """Count the FLOPs of one call, whose `args` have a Value in place of each reference."""
    facts = operator(name)
    try:
        return facts.flops(OpCall(facts.parameters, args, outputs)) if facts.flops else None
    except NOT_KNOWN:
        return None


def flops_at(node: Node, fixed: Callable[[Value], Value]) -> int | None:
    """Count the FLOPs of a call with symbolic sizes, for which `fixed` puts in numbers."""
    args = _described(node, fixed)
    outputs = list(map(fixed, node.outputs))
    values = (value for value in (*node.outputs, *leaves(_described(node))) if type(value) is Value)
    # A `.pte` gives numbers for dynamic sizes, but not the shape in which each op sees them.
    return count_flops(node.look.label, args, outputs) if any(map(_is_dynamic, values)) else None


def _described(node: Node, fixed: Callable[[Value], Value] | None = None) -> dict[str, Any]:
    """Return a node's arguments as Values, followed by the weights of the module that it calls."""
    by_id = node.graph.root.by_id

    def value(ref: Ref) -> Value | None:
        outputs = by_id[ref.node].outputs if ref.node in by_id else []
        if ref.output is None or ref.output >= len(outputs):
            return None
        return fixed(outputs[ref.output]) if fixed else outputs[ref.output]

    args = dict(node.args)
    for name, ref in node.refs:
        if (given := args.get(name)) is ref:
            args[name] = value(ref)
        elif given is node.args.get(name):  # A list has several references, and is mapped once.
            args[name] = map_refs(given, value)
    args.update(node.look.weights)
    return args


def _results(node: Node, facts: Operator) -> Sequence[Value]:
    """Return a node's outputs, with those that printed text omits if the table can infer them."""
    is_picked = any(node.graph.root.by_id[user].look.form == "pick" for user in node.users)
    is_whole = len(node.outputs) > 1 and all(value.kind != "unknown" for value in node.outputs)
    # Text does not say how long a list is, so one that looks whole may not be.
    if (is_whole and facts.results is not pieces) or not is_picked or not facts.results:
        return node.outputs
    try:
        return facts.results(OpCall(facts.parameters, _described(node), node.outputs))
    except NOT_KNOWN:
        return ()
