"""The private names of ExecuTorch and torch that this package needs. Each has a test.

They are imported on first use, since ExecuTorch is optional and takes seconds to import.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from ..model.errors import FxvizError, one_line
from ..recording.patching import Method

PROGRAM = "executorch.exir.program._program"
# The lowering calls in that module, as (class, function). The class is "" for a plain function.
PHASES = (
    ("", "to_edge"),
    ("", "to_edge_transform_and_lower"),
    ("EdgeProgramManager", "transform"),
    ("EdgeProgramManager", "to_executorch"),
)
_PASSES = "executorch.exir.passes"
# The passes that are plain functions of a program, which no manager runs.
PLAIN_PASSES = (
    (f"{_PASSES}.remove_unused_parameters_pass", "remove_unused_parameters_pass"),
    (f"{_PASSES}.convert_constant_dim_order_pass", "convert_constant_dim_order_pass"),
    (f"{_PASSES}.constant_prop_pass", "constant_prop_pass"),
    (f"{_PASSES}.quant_fusion_pass", "quant_fusion_and_const_prop_pass"),
    (f"{_PASSES}.reinplace", "reinplace_pass"),
    (f"{_PASSES}.weights_to_outputs_pass", "weights_to_outputs_pass"),
    (f"{_PASSES}.insert_write_back_for_buffers_pass", "insert_write_back_for_buffers_pass"),
    (PROGRAM, "_restore_transformed_ops_to_aten_ops"),
    (PROGRAM, "lift_constant_tensor_pass"),
    (PROGRAM, "unsafe_remove_auto_functionalized_pass"),
)
# Keeps the ops that a partitioner asks for from being decomposed. Its second argument is the
# program.
PRESERVE_OPS = "_replace_aten_ops_with_transformed_ops"


def undecorated(function: Any) -> Any:
    """Unwrap ExecuTorch's logging decorator, which hides a function's name, signature and file."""
    inner = inspect.unwrap(function)
    return inspect.getclosurevars(inner).nonlocals.get("func", inner)


def programs_of(manager: Any) -> dict[str, Any]:
    """Return a program manager's programs by method, in order. Its `methods` is only a set."""
    own = vars(manager)
    return dict(own["_edge_programs" if "_edge_programs" in own else "_execution_programs"])


def pte_deserializer() -> Callable[[bytes], Any]:
    """Return the function that parses a `.pte`. Raise ImportError without ExecuTorch."""
    from executorch.exir._serialize._program import deserialize_pte_binary

    deserialize: Callable[[bytes], Any] = deserialize_pte_binary
    return deserialize


def kernel_parameters(namespace: str, name: str, overload: str) -> Any:
    """Return an operator's schema arguments, or None if it is not registered."""
    import torch

    try:
        return getattr(getattr(getattr(torch.ops, namespace), name), overload)._schema.arguments
    except (AttributeError, RuntimeError):
        return None


# The versions in constraints.txt.
TESTED = "torch==2.13.0 executorch==1.5.1"


@contextmanager
def importing(work: str) -> Iterator[None]:
    """Turn a failed import of ExecuTorch into an error that says what to install.

    `work` names what needs it, such as "Profiling". Releases before 1.6 do not pin torch, so pip
    can install a pair that fails deep inside an import, with an error that names neither version.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("executorch"):
            raise FxvizError(
                f"{work} needs the executorch package ({one_line(error)}). "
                'Run: pip install "fxviz[executorch]"'
            ) from error
        raise FxvizError(
            f"{work} needs ExecuTorch, and executorch {metadata.version('executorch')} cannot be "
            f"imported beside torch {metadata.version('torch')} ({one_line(error)}). Each release "
            f"of ExecuTorch is built for one release of torch. Run: pip install {TESTED}"
        ) from error


_UTILS = "executorch.exir.backend.utils"
_VULKAN = "executorch.backends.vulkan.partitioner.vulkan_partitioner"
_CORE_ML = "executorch.backends.apple.coreml.partition.coreml_partitioner"
_QUALCOMM = "executorch.backends.qualcomm.partition.qnn_partitioner"

PARTITION = Method("executorch.exir.backend.partitioner", "Partitioner", "__call__")
XNNPACK_WHY = Method(_UTILS, "WhyNoPartition", "__call__")
ARM_REJECT = Method(_UTILS, "WhyNoPartitionReporter", "report_reject")
VULKAN_SKIP = Method(_VULKAN, "VulkanSupportedOperators", "log_skip")
# Core ML and Qualcomm log a reason without the node, so the node comes from `is_node_supported`.
CORE_ML_SAYS = Method(_CORE_ML, "_OperatorsSupportedForCoreMLBackend", "log_once")
CORE_ML_ASKED = CORE_ML_SAYS._replace(name="is_node_supported")
QUALCOMM_SAYS = Method(_QUALCOMM, "logger", "info")
QUALCOMM_WARNS = QUALCOMM_SAYS._replace(name="warning")
QUALCOMM_ASKED = Method(_QUALCOMM, "QnnOperatorSupport", "is_node_supported")

# If a pass reports no change, the first manager discards the module that it returned. The second
# keeps it.
DROPPING_MANAGER = Method("executorch.exir.pass_manager", "ExportedProgramPassManager", "__call__")
KEEPING_MANAGER = Method("torch.fx.passes.infra.pass_manager", "PassManager", "__call__")

# The module that holds ALL_PARTITIONER_CONFIGS.
XNNPACK_RULES = "executorch.backends.xnnpack.partition.config"


def kept_reason(reporter: Any, node: Any) -> str:
    """Return the first reason that Arm's reporter was given for rejecting a node."""
    return str(reporter._rejected_nodes[node])
