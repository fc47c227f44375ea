"""Decodes XNNPACK's blobs with `flatc`, and shows their ops as subgraphs of the delegate calls."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from importlib import resources
from math import prod
from pathlib import Path
from typing import Any

from ...model.graph import Node
from ...model.parts import Look, Ref, Value
from ...ops.builder import GraphBuilder
from ...ops.formulas import KnownCosts
from ...ops.labels import caption_of, family_of
from ..flatbuffer import Blob
from .slots import Namer

_INPUT, _OUTPUT = 1, 2
_NO_VALUE = 0xFFFFFFFF
_NO_HANDLE = 65535
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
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
_SECONDS = 60
_BATCH = 200
# flatc prints inf and nan without quotes, which is not valid JSON.
_NOT_FINITE = re.compile(r"(?<=[ \[])(-?inf|-?nan)(?=,?$)", re.MULTILINE)


def decode_blobs(blobs: list[Blob]) -> dict[Blob, Any]:
    """Map each XNNPACK blob to its decoded graph, or to the error from decoding it."""
    distinct = list(dict.fromkeys(blobs))
    result: dict[Blob, Any] = {}
    for start in range(0, len(distinct), _BATCH):
        result |= _decode_or_explain(distinct[start : start + _BATCH])
    return result


def _decode_or_explain(blobs: list[Blob]) -> dict[Blob, Any]:
    try:
        return dict(zip(blobs, _decode(dict(enumerate(blobs))), strict=True))
    except Exception as error:
        if len(blobs) == 1:
            return dict.fromkeys(blobs, error)
    return {blob: _decode_or_explain([blob])[blob] for blob in blobs}


def _decode(blobs: dict[int, Blob]) -> list[Any]:
    from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader

    schema = resources.files("executorch.backends.xnnpack.serialization") / "schema.fbs"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "schema.fbs").write_bytes(schema.read_bytes())
        for index, blob in blobs.items():
            header = XNNHeader.from_bytes(blob.read(0, XNNHeader.EXPECTED_LENGTH))
            graph = blob.read(header.flatbuffer_offset, header.flatbuffer_size)
            (folder / f"{index}.bin").write_bytes(graph)
        options = ["--json", "--strict-json", "--defaults-json", "--raw-binary", "schema.fbs"]
        command = [_flatc(), *options, "--", *(f"{index}.bin" for index in blobs)]
        if subprocess.run(command, cwd=folder, capture_output=True, timeout=_SECONDS).returncode:
            raise ValueError("it does not fit the schema of the installed executorch")
        texts = [(folder / f"{index}.json").read_text("utf-8") for index in blobs]
    return [json.loads(_NOT_FINITE.sub(r'"\1"', text)) for text in texts]


def _flatc() -> str:
    # A notebook's kernel often runs without its environment's scripts on PATH.
    shipped = [str(resources.files("executorch") / "data" / "bin"), sysconfig.get_path("scripts")]
    found = shutil.which("flatc", path=os.pathsep.join(shipped)) or shutil.which("flatc")
    if found is None:
        raise FileNotFoundError("flatc, which comes with executorch, was not found")
    return found


def _tensors(blob: dict[str, Any]) -> dict[int, dict[str, Any]]:
    unions = (value["xvalue_union"] for value in blob["xvalues"])
    tensors = (union.get("tensor_value", union) for union in unions)
    return {tensor["id_out"]: tensor for tensor in tensors}


def input_count(blob: dict[str, Any]) -> int:
    """Count the delegate call's inputs. The arguments after them are its outputs."""
    return int(min(t["external_id"] for t in _tensors(blob).values() if t["flags"] & _OUTPUT))


def read_partition(
    builder: GraphBuilder, blob: dict[str, Any], call: Node, operands: list[Any], costs: KnownCosts
) -> None:
    """Fill the subgraph of `call`, and add its ops' FLOPs to `costs`."""
    tensors, made, namer = _tensors(blob), dict[int, Ref](), Namer(builder)
    builder.expect(len(blob["xnodes"]))

    def add(stem: str, op: str, target: str, look: Look, ids: list[int]) -> Node:
        node = namer.add(stem, op, target)
        node.look = look
        node.backend, node.partition = call.backend, call.id
        node.outputs = [_value(tensors[id]) for id in ids]
        made.update({id: Ref(node.id, index) for index, id in enumerate(ids)})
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
        builder.set_arguments(node, args)
        node.status, costs.flops[node.id] = "delegated", _flops(label, fields, tensors)
        if saved["debug_handle"] != _NO_HANDLE:
            node.meta = {"debug_handle": str(saved["debug_handle"])}
    returned = {t["external_id"]: made[id] for id, t in tensors.items() if t["flags"] & _OUTPUT}
    results = [returned.get(len(operands) + index) for index in range(len(call.outputs))]
    output = add("output", "output", "output", Look("output", "output"), [])
    builder.set_arguments(output, {"result": tuple(results)})
    builder.bind_results()
    inside = builder.close().nodes
    # The blob does not say which sizes are dynamic, so assume all are if any size outside is.
    if not costs.bounded.isdisjoint([call.id, *call.inputs]):
        costs.bounded.update(node.id for node in inside if node.role != "constant")


def _flops(label: str, fields: dict[str, Any], tensors: dict[int, dict[str, Any]]) -> int | None:
    """Count an op's FLOPs from its fields, since XNNPACK has its own layouts for filters."""

    def sizes(field: str) -> list[int]:
        return list(tensors[fields[f"{field}_id"]].get("dims", ()))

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


def _value(tensor: dict[str, Any]) -> Value:
    dtype = str(tensor["datatype"]).removeprefix("xnn_datatype_")
    return Value("tensor", _DTYPES.get(dtype, dtype), tuple(tensor.get("dims", ())))


def op_signatures(blob: dict[str, Any]) -> list[tuple[int, str, str]]:
    """List each op's debug handle, its call and the bounds of its result, to compare two blobs.

    A call names its operands by the ops that make them, and its weights by their checksums.
    """
    values = {}
    for value in blob["xvalues"]:
        tensor = (union := value["xvalue_union"]).get("tensor_value", union)
        index = tensor["constant_buffer_idx"]
        key = blob["constant_data"][index].get("named_key") if index else None
        scales = {k: v for k, v in union.get("quant_params", {}).items() if "_idx" not in k}
        values[tensor["id_out"]] = [tensor["datatype"], tensor.get("dims"), key, scales]
    found = []
    for op in blob["xnodes"]:
        fields = op["xnode_union"].items()
        call = [(k, values.get(v) if k.endswith("_id") else v) for k, v in fields]
        text = str([op["xnode_union_type"], call])
        found.append((op["debug_handle"], text, str(op.get("output_min_max"))))
        for id in (v for k, v in fields if k.startswith("output") and k.endswith("_id")):
            values[id] = [*values[id], op["debug_handle"]]
    return found
