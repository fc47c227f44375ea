"""Every private name of torch that listening to `torch.compile` needs. Each has a test."""

from __future__ import annotations

import contextlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from ...recording.calls import Method

# Its handlers get the records that `TORCH_TRACE` would write to a file.
TRACE_LOGGER = "torch.__trace"
# Each graph in those records is the text that this gave.
PRINT = Method("torch.fx.graph_module", "GraphModule", "print_readable")

# Inductor runs most passes, and every custom one, through an observer.
OBSERVED_PASSES = tuple(
    Method("torch.fx.passes.graph_transform_observer", "GraphTransformObserver", name)
    for name in ("apply_gm_pass", "apply_graph_pass")
)
# It calls these itself, on a graph or its module.
DIRECT_PASSES = tuple(
    Method(f"torch._inductor.{module}", "", name)
    for module, name in (
        ("fx_passes.misc_patterns", "numpy_compat_normalization"),
        ("fx_passes.quantization", "quant_lift_up"),
        ("fx_passes.joint_graph", "canonicalize_aten_ir_passes"),
        ("fx_passes.replace_random", "replace_random_passes"),
        ("pattern_matcher", "stable_topological_sort"),
    )
)
PATTERN_PASS = Method("torch._inductor.pattern_matcher", "PatternMatcherPass", "apply")
# One call is one rewrite by one pattern.
FIRINGS = tuple(
    Method("torch._inductor.pattern_matcher", f"{kind}PatternEntry", "apply")
    for kind in ("Lowering", "Graph", "Replacement")
)
# The caches are looked up inside these. Backward may be compiled long after the first has returned.
COMPILERS = tuple(
    Method("torch._inductor.compile_fx", "", name) for name in ("compile_fx", "_compile_fx_inner")
)

# The scheduler fuses as it is made, and calls this with each reason not to.
SCHEDULER = Method("torch._inductor.scheduler", "Scheduler", "__init__")
NOT_FUSED = Method("torch._inductor.scheduler", "WhyNoFuse", "__call__")
# One of these is called for each kernel call that it writes, whether or not provenance is tracked.
GENERATED_CALL = Method("torch._inductor.debug", "", "set_kernel_post_grad_provenance_tracing")
LIBRARY_CALL = Method("torch._inductor.scheduler", "Scheduler", "codegen_extern_call")

EXPORT = Method("torch.export", "", "export")
# While it traces, the user's model is this submodule of a wrapper.
EXPORT_ROOT = "_export_root"


def interned_strings() -> dict[str, int]:
    """The file names that records have already given a number, and will not spell out again."""
    return dict(getattr(sys.modules.get("torch._logging.structured"), "INTERN_TABLE", {}))


def forget_compiles() -> None:
    """Until Dynamo has been imported there are none, and importing it takes seconds."""
    if "torch._dynamo" in sys.modules:
        sys.modules["torch"].compiler.reset()


@contextlib.contextmanager
def without_caches() -> Iterator[None]:
    """The caches of graphs, where a hit runs no pass. Those of built kernels stay in use."""
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor

    with (
        inductor.patch(fx_graph_cache=False, fx_graph_remote_cache=False),
        functorch.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False),
    ):
        yield


@contextlib.contextmanager
def with_provenance() -> Iterator[None]:
    """Inductor maps its nodes only as it compiles them, so nothing may come from a cache."""
    from torch._inductor import config as inductor

    forget_compiles()
    with inductor.patch({"trace.provenance_tracking_level": 1}), without_caches():
        yield


def compiled_frame() -> tuple[CodeType, dict[str, Any]] | None:
    """The code that Dynamo is compiling in this thread, and its variables on entry."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        in_dynamo = frame.f_globals.get("__name__") == "torch._dynamo.convert_frame"
        if in_dynamo and frame.f_code.co_name == "_compile":
            return frame.f_locals["code"], frame.f_locals["locals"]
        frame = frame.f_back
    return None


def is_in_plain_export() -> bool:
    """Whether this thread is in a non-strict export, and not in a compile that it started."""
    if not sys.modules["torch"].compiler.is_exporting():
        return False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__")
        if module == "torch._dynamo.convert_frame":
            return False
        if module == "torch.export._trace" and "strict" in frame.f_locals:
            return not frame.f_locals["strict"]
    return False


def without_compile_id(metadata: dict[str, Any]) -> dict[str, Any]:
    """A plain export's record with this thread's stack. torch 2.16 puts an id in its place."""
    ids = ("frame_id", "frame_compile_id", "attempt")
    stack = [
        {"filename": frame.f_code.co_filename, "line": line, "name": frame.f_code.co_name}
        for frame, line in traceback.walk_stack(sys._getframe())
    ]
    return {key: value for key, value in metadata.items() if key not in ids} | {
        "stack": stack[::-1]
    }


def node_being_faked() -> Any:
    """The node whose result Dynamo is working out in this thread, or None."""
    utils = sys.modules.get("torch._dynamo.utils")
    return utils and utils.get_current_node()


def graph_being_traced(error: BaseException) -> Any:
    """The FX graph that a tracer was filling or checking when it raised, or None."""
    from torch import fx

    if dynamo := getattr(error, "_torch_dynamo_tracer_output", None):
        return dynamo.output_graph_for_cleanup.root_tracer.graph
    found = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module == "torch.fx.experimental.proxy_tensor" and name == "_trace_inner":
            found = frame.f_locals["self"].fx_tracer.graph
        elif module == "torch.export._trace" and found is None:
            traced = frame.f_locals.get("gm")
            found = traced.graph if isinstance(traced, fx.GraphModule) else None
    cause = error.__cause__ or error.__context__
    return found or (graph_being_traced(cause) if cause and cause is not error else None)


def is_inductors_own(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("torch._inductor")


def is_lowering(target: Any) -> bool:
    """Whether a node's target makes Inductor's own form of the op, and so takes no tensors."""
    return hasattr(target, "_inductor_lowering_function")


def pattern_function(entry: Any) -> Any:
    """The function that was registered for a pattern: its handler, or the one that it looks for."""
    if hasattr(entry, "handler"):
        return entry.handler
    return inspect.getclosurevars(entry.extra_check).nonlocals.get("search_fn")


def example_of(size: Any) -> int | None:
    """What a size was when it was traced. `int()` would add a guard to the user's graph."""
    hint = size if isinstance(size, int) else size.node.hint
    return hint if isinstance(hint, int) else None


def storage_facts(tensor: Any) -> tuple[int, Any]:
    """What tells a fake tensor's storage from others, and its bytes, which may be symbolic."""
    storage = tensor.untyped_storage()
    return storage._cdata, storage.nbytes()


def _origins(scheduler_node: Any) -> list[Any]:
    """The FX nodes behind one loop. A schedule also holds markers, which have none."""
    return list(getattr(getattr(scheduler_node, "node", None), "origins", ()))


def generated_ops(node_schedule: Any, is_extern: bool) -> list[Any]:
    """The FX nodes of a generated kernel, or of a Triton kernel that the user wrote."""
    if is_extern:
        return list(node_schedule.origins) if hasattr(node_schedule, "kernel_idx") else []
    return [op for each in node_schedule for op in _origins(each)]


def library_call(scheduler_node: Any) -> tuple[str, list[Any], str, Any]:
    """A call's name, its FX nodes, its buffer's name, and the node whose result that is."""
    call = scheduler_node.get_nodes()[0].node
    # torch 2.9 has only the name in a Python wrapper.
    name = getattr(call, "try_get_kernel_name", lambda: call.python_kernel_name)() or ""
    return name, list(call.origins), call.name or "", call.origin_node


def refused_pair(why: Any) -> tuple[str, str]:
    """The names of two fusions that were not joined. torch 2.16 holds the fusions themselves."""
    if hasattr(why, "name1"):
        return why.name1, why.name2
    return why.node1.get_name(), why.node2.get_name()


def edges_between_fusions(scheduler: Any) -> Iterator[tuple[tuple[str, str], list[Any], list[Any]]]:
    """For each loop that reads another fusion's result: both fusions' names and both loops' ops."""
    fusions = {each: fusion for fusion in scheduler.nodes for each in fusion.get_nodes()}
    for consumer, fusion in fusions.items():
        for dependency in consumer.read_writes.reads:
            buffer = scheduler.name_to_buf.get(dependency.name)
            producer = buffer and buffer.defining_op
            if fusions.get(producer, fusion) is not fusion:
                names = fusions[producer].get_name(), fusion.get_name()
                yield names, _origins(producer), _origins(consumer)
