"""Decodes XNNPACK's blobs, and shows their ops as subgraphs of the delegate calls."""

from __future__ import annotations

import re
from math import prod
from typing import Any

from ...model.graph import Node
from ...model.parts import Look, Ref, Value
from ...ops.builder import GraphBuilder
from ...ops.formulas import KnownCosts
from ...ops.labels import caption_of, family_of
from ..flatbuffer import Blob
from ..schemas import XNNPACK_GRAPH
from .file import split_blob
from .slots import Namer

_INPUT, _OUTPUT = 1, 2
_NO_VALUE = 0xFFFFFFFF
_NO_HANDLE = 65535
_DTYPE_NAMES = """invalid float32 float16 qint8 quint8 qint32 qcint8 qcint32 qcint4 qdint8 qbint4
    qpint8 int32 pfp32 bfloat16"""
_DTYPES = dict(enumerate(_DTYPE_NAMES.split()))
# Maps an XNNPACK op to an ATen op of the same family, where its own name does not show the family.
_LIKE = {
    "FullyConnected": "linear",
    "ApproxGelu": "gelu",
    "BatchMatrixMultiply": "bmm",
    "DepthwiseConv2d": "conv2d",
    "GlobalAvgPooling2d": "mean",
    **{f"Concatenate{count}": "cat" for count in range(2, 6)},
}


XNNPACK = "XnnpackBackend"


def decode_blob(blob: Blob, unknown: set[str]) -> Any:
    """Decode a blob's graph. It gains `tensors`, by id, each with its `quant_params` or None."""
    graph = XNNPACK_GRAPH.decode(split_blob(blob, b"XH00")[0], unknown)
    graph.tensors = {}
    for value in (each.xvalue_union for each in graph.xvalues):
        tensor = getattr(value, "tensor_value", value)
        tensor.quant_params = getattr(value, "quant_params", None)
        graph.tensors[tensor.id_out] = tensor
    return graph


def input_count(decoded: Any) -> int:
    """Count the delegate call's inputs. The arguments after them are its outputs."""
    return int(min(t.external_id for t in decoded.tensors.values() if t.flags & _OUTPUT))


def read_partition(
    builder: GraphBuilder, decoded: Any, call: Node, operands: list[Any], costs: KnownCosts
) -> dict[int, Ref]:
    """Fill the subgraph of `call`, and add its ops' FLOPs to `costs`. Map tensors to nodes."""
    tensors, made, namer = decoded.tensors, dict[int, Ref](), Namer(builder)
    builder.expect(len(decoded.xnodes))
    # What an op of a newer schema makes is not known, so the latest such op stands for the maker.
    unknown_op: Ref | None = None

    def add(stem: str, op: str, target: str, look: Look, ids: list[int]) -> Node:
        node = namer.add(stem, op, target)
        node.look = look
        node.backend, node.partition = call.backend, call.id
        node.outputs = [tensor_value(decoded, tensors[id]) for id in ids]
        made.update({id: Ref(node.id, index) for index, id in enumerate(ids)})
        return node

    def maker(id: int) -> Ref:
        return made.get(id, unknown_op) if unknown_op else made[id]

    for id, tensor in tensors.items():
        if tensor.flags & _INPUT:
            index = tensor.external_id
            node = add("input", "placeholder", "", Look("input", f"input {index}"), [id])
            node.role = "input"
            node.outer = operands[index] if isinstance(operands[index], Ref) else None
        elif tensor.constant_buffer_idx:
            add("constant", "placeholder", "", Look("weight", "constant"), [id]).role = "constant"
    for saved in decoded.xnodes:
        label, fields = type(saved.xnode_union).__name__, vars(saved.xnode_union)
        bounds = vars(saved.output_min_max) if saved.output_min_max else {}
        args: dict[str, Any] = {}
        outputs = []
        for key, value in (fields | bounds).items():
            if not key.endswith("_id"):
                # A float32 has seven digits.
                args[key] = float(f"{value:.7g}") if isinstance(value, float) else value
            elif key.startswith("output"):
                outputs.append(value)
            elif value != _NO_VALUE and _in_use(label, key):
                args[key.removesuffix("_id")] = maker(value)
        family = family_of("op", _LIKE.get(label, label.removeprefix("Static")))
        stem = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", label).lower()
        look = Look("op", label, caption_of(args), family)
        node = add(stem, "call_function", f"xnnpack.{label}", look, outputs)
        builder.set_arguments(node, args)
        node.status, costs.flops[node.id] = "delegated", _flops(label, fields, tensors)
        unknown_op = unknown_op if fields else Ref(node.id, None)
        if saved.debug_handle != _NO_HANDLE:
            node.meta = {"debug_handle": str(saved.debug_handle)}
    returned = {t.external_id: maker(id) for id, t in tensors.items() if t.flags & _OUTPUT}
    results = [returned.get(len(operands) + index) for index in range(len(call.outputs))]
    output = add("output", "output", "output", Look("output", "output"), [])
    builder.set_arguments(output, {"result": tuple(results)})
    builder.bind_results()
    inside = builder.close().nodes
    # The blob does not say which sizes are dynamic, so assume all are if any size outside is.
    if not costs.bounded.isdisjoint([call.id, *call.inputs]):
        costs.bounded.update(node.id for node in inside if node.role != "constant")
    return made


def _flops(label: str, fields: dict[str, Any], tensors: dict[int, Any]) -> int | None:
    """Count an op's FLOPs from its fields, since XNNPACK has its own layouts for filters."""

    def sizes(field: str) -> list[int]:
        return list(tensors[fields[f"{field}_id"]].dims)

    if label in ("FullyConnected", "BatchMatrixMultiply"):
        return 2 * prod(sizes("output")) * prod(sizes("input1")[-1:])
    if label not in ("Conv2d", "DepthwiseConv2d", "ConvTranspose2d"):
        return None
    window = int(fields["kernel_height"] * fields["kernel_width"])
    if label == "ConvTranspose2d":
        return 2 * prod(sizes("input1")) * window * int(fields["group_output_channels"])
    return 2 * prod(sizes("output")) * window * int(fields["group_input_channels"])


def _in_use(label: str, field: str) -> bool:
    """Whether an op uses an input field.

    Every concatenation has five, and may leave spare ones at 0.
    """
    return not label.startswith("Concatenate") or field[len("input")] <= label[-1]


def constants_of(decoded: Any, tensor: Any) -> list[Any]:
    """List the entries of `constant_data` that hold a weight and then its scales, if it has any."""
    indexes = (tensor.constant_buffer_idx, getattr(tensor.quant_params, "scale_buffer_idx", 0))
    return [decoded.constant_data[index] for index in indexes if index and indexes[0]]


def tensor_value(decoded: Any, tensor: Any) -> Value:
    dtype = _DTYPES.get(tensor.datatype, f"dtype {tensor.datatype}")
    stored = [each.size for each in constants_of(decoded, tensor)]
    size = sum(stored) if len(stored) > 1 else None
    return Value("tensor", dtype, tuple(tensor.dims), stored_bytes=size)


def op_signatures(decoded: Any) -> list[tuple[int, str, str]]:
    """List each op's debug handle, its call and the bounds of its result, to compare two blobs.

    A call names its operands by the ops that make them, and its weights by their checksums.
    """
    values = {}
    for id, tensor in decoded.tensors.items():
        keys = [each.named_key for each in constants_of(decoded, tensor)[:1]]
        quantization = vars(tensor.quant_params).items() if tensor.quant_params else ()
        scales = {k: v for k, v in quantization if "_idx" not in k}
        values[id] = [tensor.datatype, tensor.dims, keys, scales]
    found = []
    for op in decoded.xnodes:
        fields = vars(op.xnode_union).items()
        call = [(k, values.get(v) if k.endswith("_id") else v) for k, v in fields]
        text = str([type(op.xnode_union).__name__, call])
        found.append((op.debug_handle, text, str(op.output_min_max)))
        for id in (v for k, v in fields if k.startswith("output") and k.endswith("_id")):
            values[id] = [*values[id], op.debug_handle]
    return found
