"""Finds where each weight of a method is stored: in the program, in a delegate, or under a key."""

from __future__ import annotations

import contextlib
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...model.parts import Value
from ..flatbuffer import Blob
from ..schemas import VULKAN_GRAPH
from . import xnnpack
from .file import Index, split_blob
from .slots import byte_count, describe, is_tensor

_VULKAN = "VulkanBackend"
_VULKAN_DTYPES = dict(
    enumerate(("bool", "uint8", "int8", "int32", "float16", "float32", "float64", "int64"))
)


class StoredWeight(NamedTuple):
    # Its bytes, or the key that they have in the `.pte` or in a `.ptd`.
    place: Blob | str
    size: int
    value: Value
    # The index of its delegate, or None, and its slot there or in the method.
    delegate: int | None
    slot: int
    # Whether these are the scales of that weight.
    is_scales: bool = False
    # The debug handles of the delegate's ops that read it.
    handles: tuple[int, ...] = ()


def method_weights(program: Index, plan: Any) -> Iterator[StoredWeight]:
    root = program.root
    for slot, tensor in enumerate(each.val for each in plan.values):
        if not is_tensor(tensor):
            continue
        extra, index, size = tensor.extra_tensor_info, tensor.data_buffer_idx, byte_count(tensor)
        if extra and extra.location:
            place: Blob | str = extra.fully_qualified_name
        elif not index:
            continue
        elif root.constant_buffer and not tensor.allocation_info:
            place = root.constant_buffer[index].storage
        else:
            offsets = root.constant_segment
            if tensor.allocation_info:  # A mutable buffer's first value.
                offsets = root.mutable_data_segments[
                    extra.mutable_data_segments_idx if extra else 0
                ]
            place = program.segments[offsets.segment_index].part(offsets.offsets[index], size)
        yield StoredWeight(place, size, describe(tensor), None, slot)


def delegate_weights(blob: Blob, delegate: int, decoded: Any) -> list[StoredWeight] | None:
    """List a delegate's weights, or give None if its blob cannot be read.

    `decoded` is the graph in an XNNPACK blob, if that has been decoded already.
    """
    with contextlib.suppress(ValueError, LookupError, AttributeError, struct.error):
        if blob.backend == xnnpack.XNNPACK:
            return list(_of_xnnpack(blob, delegate, decoded or xnnpack.decode_blob(blob, set())))
        if blob.backend == _VULKAN:
            return list(_of_vulkan(blob, delegate))
    return None


def _of_xnnpack(blob: Blob, delegate: int, graph: Any) -> Iterator[StoredWeight]:
    handles = defaultdict(list)
    for op in graph.xnodes:
        for id in (id for field, id in vars(op.xnode_union).items() if field.endswith("_id")):
            handles[id].append(op.debug_handle)
    for id, tensor in graph.tensors.items():
        for index, entry in enumerate(xnnpack.constants_of(graph, tensor)):
            place = entry.named_key or split_blob(blob, b"XH00")[1].part(entry.offset, entry.size)
            value = xnnpack.tensor_value(graph, tensor)
            yield StoredWeight(place, entry.size, value, delegate, id, index > 0, (*handles[id],))


def _of_vulkan(blob: Blob, delegate: int) -> Iterator[StoredWeight]:
    flatbuffer, constants = split_blob(blob, b"VH00")
    graph = VULKAN_GRAPH.decode(flatbuffer, set())
    for slot, tensor in enumerate(each.value for each in graph.values):
        index = getattr(tensor, "constant_id", -1)
        if index >= 0 and (entry := graph.constants[index]).size:
            place = entry.named_key or constants.part(entry.offset, entry.size)
            value = Value("tensor", _VULKAN_DTYPES.get(tensor.datatype), tuple(tensor.dims))
            yield StoredWeight(place, entry.size, value, delegate, slot)
