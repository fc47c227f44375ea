"""Recovers the outputs of a multi-output op, which has no annotation, from its `getitem`s."""

from __future__ import annotations

from typing import Any

from ...schema.assembler import Assembler
from ...schema.graph import Node
from ...schema.parts import Ref
from .values import UNKNOWN

_MAX_OUTPUTS = 100_000


def resolve_picks(builder: Assembler, operators: set[str]) -> None:
    """`operators` holds the ids of the calls to `torch.ops`, whose results nothing else indexes."""
    nodes = builder.graph.nodes
    by_id = {node.id: node for node in nodes}
    items: dict[str, list[tuple[int, Node]]] = {}
    for node in nodes:
        if node.target == "operator.getitem":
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
            count = max([count, *(len(body.results) for body in source.subgraphs)])
            source.outputs = [known.get(index, UNKNOWN) for index in range(count)]
        if len(source.outputs) > 1 or (tensors and nested < _MAX_OUTPUTS):
            several.add(id)
    for node in nodes if several else ():
        if node.look.form != "pick" and any(ref.node in several for _, ref in node.refs):
            node.args = _whole(node.args, several)
            node.refs = [(name, _whole(ref, several)) for name, ref in node.refs]


def _whole(value: Any, several: set[str]) -> Any:
    if isinstance(value, Ref):
        return Ref(value.node, None) if value.node in several else value
    if isinstance(value, dict):
        return {key: _whole(item, several) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_whole(item, several) for item in value)
    return value
