"""The places inside ExecuTorch that are overheard or looked at. Each has a test."""

from __future__ import annotations

from typing import Any

from ....recording.calls import Method

_UTILS = "executorch.exir.backend.utils"
_VULKAN = "executorch.backends.vulkan.partitioner.vulkan_partitioner"
_CORE_ML = "executorch.backends.apple.coreml.partition.coreml_partitioner"
_QUALCOMM = "executorch.backends.qualcomm.partition.qnn_partitioner"

PARTITION = Method("executorch.exir.backend.partitioner", "Partitioner", "__call__")
XNNPACK_WHY = Method(_UTILS, "WhyNoPartition", "__call__")
ARM_REJECT = Method(_UTILS, "WhyNoPartitionReporter", "report_reject")
VULKAN_SKIP = Method(_VULKAN, "VulkanSupportedOperators", "log_skip")
# These two say why without naming the node, while they are being asked about it.
CORE_ML_SAYS = Method(_CORE_ML, "_OperatorsSupportedForCoreMLBackend", "log_once")
CORE_ML_ASKED = CORE_ML_SAYS._replace(name="is_node_supported")
QUALCOMM_SAYS = Method(_QUALCOMM, "logger", "info")
QUALCOMM_WARNS = QUALCOMM_SAYS._replace(name="warning")
QUALCOMM_ASKED = Method(_QUALCOMM, "QnnOperatorSupport", "is_node_supported")

# The first drops the module of a result that is marked as not modified. The second keeps it.
DROPPING_MANAGER = Method("executorch.exir.pass_manager", "ExportedProgramPassManager", "__call__")
KEEPING_MANAGER = Method("torch.fx.passes.infra.pass_manager", "PassManager", "__call__")

# The module that holds ALL_PARTITIONER_CONFIGS.
XNNPACK_RULES = "executorch.backends.xnnpack.partition.config"


def kept_reason(reporter: Any, node: Any) -> str:
    """Give the reason that Arm's reporter keeps for a node, which is the first it was told."""
    return str(reporter._rejected_nodes[node])
