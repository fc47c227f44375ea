"""Programs lowered to ExecuTorch. Lowering is slow, so each is made once for all tests."""

import copy
import functools
from collections import defaultdict
from typing import Any, NamedTuple

import models
import torch


class Softplus(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.softplus(x + x).cumsum(0)


class Mixed(torch.nn.Module):
    def forward(self, x):
        return (torch.mm(x, x) + x).cumsum(0).sigmoid()


class Branches(torch.nn.Module):
    def forward(self, x, scale):
        wide = torch.cat([x, x])[1:]
        with torch.no_grad():
            top = wide.max(1).values
        half = x.new_zeros(x.shape[0] // 2, dtype=torch.int8)
        return torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t * 2, (top,)) * scale, half


def exported(case):
    if case == "quantised":
        model, inputs = models.resnet((1, 1, 1, 1))
        gm = models.quantise(torch.export.export(model, inputs).module(), inputs)
        return torch.export.export(gm, inputs)
    if case == "branches":
        sizes = ({0: torch.export.Dim("rows", min=4, max=64)}, None)
        return torch.export.export(Branches(), (torch.randn(6, 4), 3), dynamic_shapes=sizes)
    if case in ("softplus", "two backends"):
        return torch.export.export((Softplus if case == "softplus" else Mixed)(), (torch.eye(4),))
    build = {"cnn": models.resnet, "llama": models.llama}.get(case, models.small)
    return torch.export.export(*build())


def partitioners(*names):
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir.backend.test.op_partitioner_demo import AddMulPartitionerDemo

    known = {
        "vulkan": VulkanPartitioner,
        "xnnpack": XnnpackPartitioner,
        "demo": AddMulPartitionerDemo,
    }
    return [known[name]() for name in names]


def to_edge(programs, case="small", **options):
    from executorch.exir import to_edge_transform_and_lower

    names = {"vulkan": ["vulkan"], "two backends": ["demo", "xnnpack"]}.get(case, ["xnnpack"])
    return to_edge_transform_and_lower(
        programs, partitioner=partitioners(*names), generate_etrecord=True, **options
    )


def outcomes(module):
    """By debug handle, where each op went: a delegate call's backend and number, or None."""
    result, calls = defaultdict(list), 0
    for node in module.graph.nodes:
        place, members = None, [node]
        if node.target is torch.ops.higher_order.executorch_call_delegate:
            lowered = getattr(module, node.args[0].target)
            calls += 1
            place = (lowered.backend_id, calls)
            members = lowered.original_module.graph.nodes
        for op in members:
            if op.op == "call_function" and op.target.__name__ != "getitem":
                result[str(op.meta.get("debug_handle"))].append(place)
    return result


class Lowered(NamedTuple):
    edge: Any
    emitted: Any


@functools.cache
def lowered(case):
    """`to_executorch()` overwrites the edge program's handles, so it is given a copy."""
    edge = to_edge(exported(case), case)
    return Lowered(edge, copy.deepcopy(edge).to_executorch())
