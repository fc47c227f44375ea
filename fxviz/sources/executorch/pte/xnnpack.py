"""The ops inside an XNNPACK blob, as a subgraph of the call that runs them."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from ....ops.looks import caption_of, family_of
from ....schema.graph import Graph, Node
from ....schema.parts import Look, Ref, Value

_INPUT, _OUTPUT = 1, 2
_NO_VALUE = 0xFFFFFFFF
_NO_HANDLE = 65535
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
# The ATen op of the same family, where XNNPACK's name does not give the family away.
_LIKE = {
    "FullyConnected": "linear",
    "BatchMatrixMultiply": "bmm",
    "DepthwiseConv2d": "conv2d",
    **{f"Concatenate{count}": "cat" for count in range(2, 6)},
}


def _tensors(blob: dict[str, Any]) -> dict[int, dict[str, Any]]:
    unions = (value["xvalue_union"] for value in blob["xvalues"])
    tensors = (union.get("tensor_value", union) for union in unions)
    return {tensor["id_out"]: tensor for tensor in tensors}


def input_count(blob: dict[str, Any]) -> int:
    """How many of the call's arguments are inputs. The rest are its outputs."""
    return int(min(t["external_id"] for t in _tensors(blob).values() if t["flags"] & _OUTPUT))


def read_partition(blob: dict[str, Any], call: Node, name: str, operands: list[Any]) -> Graph:
    graph = Graph(name, "partition", call.graph.path, call)
    tensors, made, counts = _tensors(blob), dict[int, Ref](), Counter[str]()

    def add(stem: str, op: str, target: str, look: Look, ids: list[int]) -> Node:
        name = f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1
        node = Node(graph.prefix + name, name, graph, op, target or name, look)
        node.backend, node.partition = call.backend, call.id
        node.outputs = [_value(tensors[id]) for id in ids]
        made.update({id: Ref(node.id, index) for index, id in enumerate(ids)})
        graph.nodes.append(node)
        return node

    for id, tensor in tensors.items():
        if tensor["flags"] & _INPUT:
            index = tensor["external_id"]
            node = add("input", "placeholder", "", Look("input", f"input {index}"), [id])
            node.role = "input"
            node.outer = operands[index] if isinstance(operands[index], Ref) else None
        elif tensor["constant_buffer_idx"]:
            add("constant", "placeholder", "", Look("weight", "constant"), [id]).role = "constant"
    for saved in blob["xnodes"]:
        label, fields = saved["xnode_union_type"].removeprefix("XNN"), saved["xnode_union"]
        args: dict[str, Any] = {}
        outputs = []
        for key, value in {**fields, **saved.get("output_min_max", {})}.items():
            if not key.endswith("_id"):
                args[key] = float(value) if value in ("inf", "-inf", "nan", "-nan") else value
            elif key.startswith("output"):
                outputs.append(value)
            elif value != _NO_VALUE and _in_use(label, key):
                args[key.removesuffix("_id")] = made[value]
        family = family_of("op", _LIKE.get(label, label.removeprefix("Static")))
        stem = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", label).lower()
        look = Look("op", label, caption_of(args), family)
        node = add(stem, "call_function", f"xnnpack.{label}", look, outputs)
        node.args, node.status = args, "delegated"
        node.refs = [(key, ref) for key, ref in args.items() if isinstance(ref, Ref)]
        if saved["debug_handle"] != _NO_HANDLE:
            node.meta = {"debug_handle": str(saved["debug_handle"])}
    returned = {t["external_id"]: made[id] for id, t in tensors.items() if t["flags"] & _OUTPUT}
    graph.results = [returned.get(len(operands) + index) for index in range(len(call.outputs))]
    output = add("output", "output", "output", Look("output", "output"), [])
    output.role, output.args = "output", {"result": tuple(graph.results)}
    output.refs = [("result", ref) for ref in graph.results if ref]
    graph.link_users()
    return graph


def _in_use(label: str, field: str) -> bool:
    """Every concatenation has five inputs in the schema, and may leave the spare ones at 0."""
    return not label.startswith("Concatenate") or field[len("input")] <= label[-1]


def _value(tensor: dict[str, Any]) -> Value:
    dtype = str(tensor["datatype"]).removeprefix("xnn_datatype_")
    return Value("tensor", _DTYPES.get(dtype, dtype), tuple(tensor.get("dims", ())))
