"""The table of everything that fxviz patches in other libraries, while a recorder is open.

Upstream has no hook or observer for any of these. Where it has one, fxviz uses that instead: a
GraphModule's node hooks, and the logger behind `TORCH_TRACE`. `patching` refuses a target that is
not listed here, and a test checks each row against the installed libraries.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple


class Target(NamedTuple):
    """A function or a method, named so that nothing has to be imported."""

    module: str
    # A class or an object in that module. It is empty for the module's own function.
    owner: str
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    def find(self) -> Any:
        """Return the callable, or None if it is missing or its module has not been imported."""
        found: Any = sys.modules.get(self.module)
        for name in filter(None, self[1:]):
            found = getattr(found, name, None)
        return found


# Each target, and whether other modules copy it with `from x import f`. Replacing an attribute
# cannot reach those copies, so such a function has its code swapped instead.
PATCHED: dict[Target, bool] = {}


def _rows(module: str, *names: str, copied: bool = False) -> tuple[Target, ...]:
    targets = tuple(Target(module, *name.rpartition(".")[::2]) for name in names)
    PATCHED.update(dict.fromkeys(targets, copied))
    return targets


def _row(module: str, name: str, copied: bool = False) -> Target:
    return _rows(module, name, copied=copied)[0]


# Export, and the passes of torch.fx.
EXPORT = _row("torch.export", "export", copied=True)
DECOMPOSE = _row("torch.export.exported_program", "ExportedProgram.run_decompositions")
UNLIFT = _row("torch.export.exported_program", "ExportedProgram.module")
SAVE_PROGRAM = _row("torch.export", "save", copied=True)
FX_PASS = _row("torch.fx.passes.infra.pass_base", "PassBase.__call__")
FX_MANAGER = _row("torch.fx.passes.infra.pass_manager", "PassManager.__call__")
PLAIN_MANAGER = _row("torch.fx.passes.pass_manager", "PassManager.__call__")
FUSE = _row("torch.fx.passes.infra.partitioner", "CapabilityBasedPartitioner.fuse_partitions")

# PT2E quantisation. Each of these takes the module as its first argument.
_PT2E = "torchao.quantization.pt2e"
_QUANTIZE = f"{_PT2E}.quantize_pt2e"
PT2E_PHASES = _rows(_QUANTIZE, "prepare_pt2e", "prepare_qat_pt2e", "convert_pt2e", copied=True)
PT2E_STEPS = (
    *_rows(_QUANTIZE, "_fuse_conv_bn_", "_fuse_linear_bn_"),
    *_rows(_QUANTIZE, "_fuse_conv_bn_qat", "_fold_conv_bn_qat"),
    _row(f"{_PT2E}.convert", "_convert_to_reference_decomposed_fx", copied=True),
    *(
        _row(f"{_PT2E}.{name}", name, copied=True)
        for name in ("constant_fold", "reference_representation_rewrite")
    ),
)

# torch.compile prints each graph that it logs with this method.
PRINT_GRAPH = _row("torch.fx.graph_module", "GraphModule.print_readable")

# A compiled function's wrapper calls this before each call, while Dynamo is still off.
COMPILED_CALL = _row("torch._dynamo.eval_frame", "_callback_from_stance")
AOT_PACKAGE = _row("torch._inductor", "aoti_compile_and_package", copied=True)

# Inductor runs most passes, and every custom one, through an observer that takes no callback.
OBSERVED_PASSES = _rows(
    "torch.fx.passes.graph_transform_observer",
    "GraphTransformObserver.apply_gm_pass",
    "GraphTransformObserver.apply_graph_pass",
)
# It calls these passes directly, on a graph or its module.
_INDUCTOR_PASSES = "torch._inductor.fx_passes"
_MATCHER = "torch._inductor.pattern_matcher"
DIRECT_PASSES = (
    _row(f"{_INDUCTOR_PASSES}.pre_grad", "numpy_compat_normalization"),
    _row(f"{_INDUCTOR_PASSES}.quantization", "quant_lift_up"),
    _row(f"{_INDUCTOR_PASSES}.joint_graph", "canonicalize_aten_ir_passes"),
    _row(f"{_INDUCTOR_PASSES}.joint_graph", "replace_random_passes"),
    _row(_MATCHER, "stable_topological_sort", copied=True),
)
PATTERN_PASS = _row(_MATCHER, "PatternMatcherPass.apply")
# Each call is one rewrite by one pattern.
PATTERN_REWRITES = _rows(
    _MATCHER, *(f"{kind}PatternEntry.apply" for kind in ("Lowering", "Graph", "Replacement"))
)

# These generate the local and remote entries that a graph cache holds under one key.
CACHE_CANDIDATES = (
    _row("torch._inductor.codecache", "FxGraphCache.iterate_over_candidates"),
    _row(
        "torch._functorch._aot_autograd.autograd_cache", "AOTAutogradCache.iterate_over_candidates"
    ),
)
# This collects the settings that go into the keys of both caches.
CACHE_KEY = _row("torch._inductor.codecache", "FxGraphHashDetails.__init__")

# These give a backend's callable for Dynamo's graph, and Inductor's code for a post-grad graph.
BACKEND = _row("torch._dynamo.output_graph", "OutputGraph.call_user_compiler")
GENERATE = _row("torch._inductor.graph", "GraphLowering.compile_to_module")

# The scheduler fuses in its constructor, and calls `WhyNoFuse` with each reason not to fuse.
SCHEDULER = _row("torch._inductor.scheduler", "Scheduler.__init__")
NOT_FUSED = _row("torch._inductor.scheduler", "WhyNoFuse.__call__")
# One of these is called for each kernel call, whether or not provenance is tracked.
LIBRARY_CALL = _row("torch._inductor.scheduler", "Scheduler.codegen_extern_call")
GENERATED_CALL = _row(
    "torch._inductor.debug", "set_kernel_post_grad_provenance_tracing", copied=True
)

# ExecuTorch's lowering calls, which take programs by method.
_EXIR = "executorch.exir"
_PROGRAM = f"{_EXIR}.program._program"
LOWERING_PHASES = (
    *_rows(_PROGRAM, "to_edge", "to_edge_transform_and_lower", copied=True),
    *_rows(_PROGRAM, "EdgeProgramManager.transform", "EdgeProgramManager.to_executorch"),
)
EDGE_TO_BACKEND = _row(_PROGRAM, "EdgeProgramManager.to_backend")
TO_BACKEND = _row(f"{_EXIR}.backend.backend_api", "to_backend", copied=True)
PARTITION = _row(f"{_EXIR}.backend.partitioner", "Partitioner.__call__")
# This method is patched on each subclass, for the length of a `to_backend` call.
PREPROCESS = _row(f"{_EXIR}.backend.backend_details", "BackendDetails.preprocess")

# ExecuTorch's passes. Unlike `FX_MANAGER`, its manager discards the module that a pass returns if
# the pass reports no change.
PROGRAM_MANAGER = _row(f"{_EXIR}.pass_manager", "ExportedProgramPassManager.__call__")
PROGRAM_PASS = _row(f"{_EXIR}.pass_base", "ExportedProgramPassBase.__call__")
SPEC_PROP = _row(f"{_EXIR}.passes.spec_prop_pass", "SpecPropPass.__call__")
MEMORY_PLANNING = _row(f"{_EXIR}.passes.memory_planning_pass", "MemoryPlanningPass.run")
FINAL_PASSES = _row(_PROGRAM, "edge_to_executorch_passes", copied=True)
# Keeps the ops that a partitioner asks for from being decomposed. Its program comes second.
PRESERVE_OPS = _row(_PROGRAM, "_replace_aten_ops_with_transformed_ops")
# These are plain functions of a program, which no manager runs.
FUNCTION_PASSES = (
    *(
        _row(f"{_EXIR}.passes.{module}", name or module, copied=True)
        for module, name in (
            ("remove_unused_parameters_pass", ""),
            ("convert_constant_dim_order_pass", ""),
            ("constant_prop_pass", ""),
            ("quant_fusion_pass", "quant_fusion_and_const_prop_pass"),
            ("reinplace", "reinplace_pass"),
            ("weights_to_outputs_pass", ""),
            ("insert_write_back_for_buffers_pass", ""),
        )
    ),
    _row(_PROGRAM, "_restore_transformed_ops_to_aten_ops"),
    _row(_PROGRAM, "lift_constant_tensor_pass", copied=True),
    _row(_PROGRAM, "unsafe_remove_auto_functionalized_pass", copied=True),
)

# Partitioners give their reasons to these. A log handler would get nothing if logging is disabled.
XNNPACK_REASON = _row(f"{_EXIR}.backend.utils", "WhyNoPartition.__call__")
ARM_REASON = _row(f"{_EXIR}.backend.utils", "WhyNoPartitionReporter.report_reject")
VULKAN_REASON = _row(
    "executorch.backends.vulkan.partitioner.vulkan_partitioner", "VulkanSupportedOperators.log_skip"
)
# Core ML and Qualcomm log a reason without the node, so the node comes from `is_node_supported`.
CORE_ML_LOG, CORE_ML_CHECK = _rows(
    "executorch.backends.apple.coreml.partition.coreml_partitioner",
    "_OperatorsSupportedForCoreMLBackend.log_once",
    "_OperatorsSupportedForCoreMLBackend.is_node_supported",
)
QUALCOMM_INFO, QUALCOMM_WARNING, QUALCOMM_CHECK = _rows(
    "executorch.backends.qualcomm.partition.qnn_partitioner",
    "logger.info",
    "logger.warning",
    "QnnOperatorSupport.is_node_supported",
)

# These give the graph that Arm's backend writes as TOSA, and compile that for an Ethos-U.
_ARM = "executorch.backends.arm"
ARM_PASSES = _row(
    f"{_ARM}._passes.arm_pass_manager", "ArmPassManager.transform_to_backend_pipeline"
)
VELA = _row(f"{_ARM}.arm_vela", "vela_compile", copied=True)

# Where torchrun and `mp.spawn` start a rank. Only `fxviz run` and `fxviz check` patch these.
START_RANK = _row(
    "torch.distributed.elastic.multiprocessing.subprocess_handler.subprocess_handler",
    "SubprocessHandler._popen",
)
RUN_RANK = _row("torch.multiprocessing.spawn", "_wrap")
