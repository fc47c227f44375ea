"""Recovers the outputs of a multi-output op, which has no annotation, from its `getitem`s."""

from __future__ import annotations

from typing import Any

from ...ops.table import RESULT_COUNTS
from ...schema.assembler import Assembler
from ...schema.graph import Node
from ...schema.parts import Ref
from .values import UNKNOWN

_MAX_OUTPUTS = 100_000
# These return a list, which may have one item. So do those that split.
_LISTS = {
    *("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "chunk", "unsafe_chunk"),
    *("dequantize", "quantize_per_tensor", "gradient", "meshgrid", "nonzero_numpy", "where"),
    *("unbind", "unbind_copy", "unflatten_dense_tensors", "_to_cpu", "_histogramdd_bin_edges"),
}


def resolve_picks(builder: Assembler, operators: set[str]) -> None:
    """`operators` holds the ids of the calls to `torch.ops`, whose results nothing else indexes."""
    nodes = builder.graph.nodes
    getitems = [node for node in nodes if node.target == "operator.getitem"]
    by_id = {node.id: node for node in nodes} if getitems else {}
    items: dict[str, list[tuple[int, Node]]] = {}
    for node in getitems:
        source, index = node.args.get("self"), node.args.get("index")
        whole = isinstance(source, Ref) and not by_id[source.node].outputs
        if whole and type(index) is int and 0 <= index < _MAX_OUTPUTS:
            items.setdefault(node.refs[0][1].node, []).append((index, node))
    several = set()
    for id, found in items.items():
        source = by_id[id]
        # A tensor would have an annotation if its item has one, so this source is a container.
        tensors = any(value.kind == "tensor" for _, node in found for value in node.outputs)
        if not tensors and id not in operators and not source.subgraphs:
            continue
        # Outputs are flattened, so those after a nested container have no known place.
        nested = min((index for index, node in found if node.id in items), default=_MAX_OUTPUTS)
        picks = [(index, node) for index, node in found if index < nested]
        for index, node in picks:
            builder.set_pick(node, Ref(id, index), index)
        if known := {index: node.outputs[0] for index, node in picks if node.outputs}:
            count = max(index for index, _ in found) + 1
            count = max([count, _least(source), *(len(body.results) for body in source.subgraphs)])
            source.outputs = [known.get(index, UNKNOWN) for index in range(count)]
        if len(source.outputs) > 1 or (tensors and nested < _MAX_OUTPUTS):
            several.add(id)
    for node in nodes if several else ():
        if node.look.form != "pick" and any(ref.node in several for _, ref in node.refs):
            node.args = _whole(node.args, several)
            node.refs = [(name, _whole(ref, several)) for name, ref in node.refs]


def _least(node: Node) -> int:
    """How many results an op that is picked from has for sure, however few of them are used."""
    label = node.look.label
    if not node.target.startswith("aten."):
        return 1
    if label in _LISTS or label.startswith("_foreach") or "split" in label:
        return 1
    return RESULT_COUNTS.get(label, 2)


def _whole(value: Any, several: set[str]) -> Any:
    if isinstance(value, Ref):
        return Ref(value.node, None) if value.node in several else value
    if isinstance(value, dict):
        return {key: _whole(item, several) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_whole(item, several) for item in value)
    return value
