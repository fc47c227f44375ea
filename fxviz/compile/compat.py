"""Holds the private torch names that recording `torch.compile` needs. Each has a test."""

from __future__ import annotations

import contextlib
import inspect
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..model.errors import unless_moved
from .records import IDS

# Its handlers get the records that `TORCH_TRACE` would write to a file.
TRACE_LOGGER = "torch.__trace"
# While export traces, the user's model is this submodule of a wrapper.
EXPORT_ROOT = "_export_root"

# The guards that `before_lookup` has added, and whether each is still in use.
_PROBES: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def interned_strings() -> dict[str, int]:
    """Return the file names that torch has already numbered, and will not log in full again."""
    return dict(getattr(sys.modules.get("torch._logging.structured"), "INTERN_TABLE", {}))


def provenance_level() -> int:
    from torch._inductor import config

    return int(config.trace.provenance_tracking_level)


def at_provenance_level(level: int) -> Any:
    from torch._inductor import config

    return config.patch({"trace.provenance_tracking_level": level})


def compiled_codes() -> list[CodeType]:
    """List the code objects that Dynamo has been given, without importing Dynamo."""
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return [code for ref in frames.input_codes.seen if (code := ref())] if frames else []


def entry_guards(code: CodeType) -> list[Any]:
    """List the guard managers of the valid entries in Dynamo's cache for a code object."""
    from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list
    from torch._dynamo.guards import DeletedGuardManagerWrapper

    found = (entry.guard_manager for entry in _debug_get_cache_entry_list(code))
    return [guards for guards in found if not isinstance(guards, DeletedGuardManagerWrapper)]


def drop_entry(guards: Any, reason: str) -> None:
    """Invalidate a cache entry, as Dynamo does when an object that it guards is freed."""
    from torch._C._dynamo import eval_frame
    from torch._dynamo.guards import DeletedGuardManagerWrapper

    dropped = DeletedGuardManagerWrapper(reason)
    # An entry for another object than the frame's does not count towards `recompile_limit`.
    dropped.id_matched_objs = {"": weakref.ref(DeletedGuardManagerWrapper)}
    if invalidate := getattr(eval_frame, "_invalidate_cache_entry", None):  # torch 2.16
        invalidate(guards, dropped)
    else:
        guards.extra_state.invalidate(guards.cache_entry, dropped)


def may_recompile(entries: int) -> bool:
    """Return whether a call whose entry is dropped would compile, and not raise or run eagerly."""
    from torch._dynamo import config, eval_frame

    is_refused = config.disable or (config.error_on_recompile and entries > 1)
    return eval_frame._stance.stance == "default" and not is_refused


def allow_compiles(code: CodeType) -> None:
    """Let Dynamo compile code that reached `recompile_limit`, until it exceeds the limit again."""
    from torch._C._dynamo import eval_frame
    from torch._dynamo import config

    if len(entry_guards(code)) >= config.recompile_limit:
        usual = eval_frame._FrameAction.DEFAULT
        eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(usual, usual))


@contextlib.contextmanager
def before_lookup(code: CodeType, callback: Callable[[dict[str, Any]], None]) -> Iterator[None]:
    """Call `callback` with a frame's variables just before Dynamo searches its cache for `code`.

    Dynamo first tries the precompiled entries, so this adds one whose guard always fails.
    """
    from torch._C._dynamo import eval_frame
    from torch._dynamo.guards import GuardManagerWrapper

    def guard(variables: dict[str, Any]) -> bool:
        if is_open:
            callback(variables)
        return False

    def others() -> list[Any]:
        return [entry.guard_manager for entry in eval_frame._debug_get_precompile_entries(code)]

    # They can only be removed all at once, so code that the user precompiled is left alone.
    if not all(each in _PROBES for each in others()):
        yield
        return
    guards = GuardManagerWrapper()
    try:
        guards.root.add_lambda_guard(guard, [], None)
    except TypeError:  # torch 2.9 takes no stack.
        guards.root.add_lambda_guard(guard, [])  # type: ignore[call-arg]
    _PROBES[guards] = is_open = True
    eval_frame._load_precompile_entry(code, guards, code)
    try:
        yield
    finally:
        _PROBES[guards] = is_open = False
        if all(_PROBES.get(each) is False for each in others()):
            eval_frame._reset_precompile_entries(code)


def compiled_frame() -> tuple[CodeType, dict[str, Any]] | None:
    """Return the code that Dynamo is compiling in this thread, and its variables on entry."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        in_dynamo = frame.f_globals.get("__name__") == "torch._dynamo.convert_frame"
        if in_dynamo and frame.f_code.co_name == "_compile":
            return frame.f_locals["code"], frame.f_locals["locals"]
        frame = frame.f_back
    return None


class WrapperCall(NamedTuple):
    """A running call of what `torch.compile` returned."""

    # What was compiled, and a decorator that compiles with the same settings.
    function: Callable[..., Any]
    compile: Callable[[Any], Any]
    backend: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def innermost_backend(callback: Any) -> Any:
    """Return the backend inside Dynamo's own wrappers."""
    from torch._dynamo import eval_frame

    if not hasattr(eval_frame, "innermost_backend"):  # torch 2.9
        return eval_frame.innermost_fn(callback, "_torchdynamo_orig_backend")  # type: ignore[call-arg]
    return eval_frame.innermost_backend(callback)


def wrapper_calls() -> list[WrapperCall]:
    """List this thread's running calls of compiled functions, the innermost first."""
    from torch._dynamo import eval_frame, external_utils

    calls = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals is vars(eval_frame) and frame.f_code.co_name == "compile_wrapper":
            names = frame.f_locals
            function = names["fn"]
            if getattr(function, "__globals__", None) is vars(external_utils):
                function = getattr(function, "__wrapped__", function)
            if callable(names["callback"]):
                backend = innermost_backend(names["callback"])
                call = WrapperCall(function, names["self"], backend, names["args"], names["kwargs"])
                calls.append(call)
    return calls


def starting_call(frame: FrameType) -> WrapperCall | None:
    """Read the frame that makes `patched.COMPILED_CALL`. Give None inside another compiled call."""
    if frame.f_code.co_name != "compile_wrapper" or sys.modules["torch"].compiler.is_compiling():
        return None
    names = frame.f_locals
    if names["prior"] is not None or not callable(names["callback"]) or names["self"].export:
        return None
    return wrapper_calls()[0]


def is_static(call: WrapperCall) -> bool:
    """Return whether it was compiled with `dynamic=False`."""
    return vars(call.compile)["_dynamic"] is False


def load_package(path: Any) -> Any:
    from torch._inductor import aoti_load_package

    return aoti_load_package(path)


def lowerings() -> dict[Any, Any]:
    """Return Inductor's table of each op's lowering, to which users add their own."""
    from torch._inductor import lowering

    return lowering.lowerings


def buffer_origins(lowering: Any) -> dict[str, Any]:
    """Map the variables of Inductor's wrapper to the FX nodes whose very values they hold."""
    origins = ((buffer.get_name(), buffer.get_origin_node()) for buffer in lowering.buffers)
    return {name: node for name, node in origins if node is not None}


def is_in_plain_export() -> bool:
    """Return whether this thread is in a non-strict export, and not in a compile inside one."""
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
    """Replace a non-strict export record's compile id, which torch 2.16 adds, with the stack."""
    stack = [
        {"filename": frame.f_code.co_filename, "line": line, "name": frame.f_code.co_name}
        for frame, line in traceback.walk_stack(sys._getframe())
    ]
    return {key: value for key, value in metadata.items() if key not in IDS} | {
        "stack": stack[::-1]
    }


@unless_moved("name the op that fixed a size")
def node_being_faked() -> Any:
    """Return the node that Dynamo is running on fake tensors in this thread, or None."""
    utils = sys.modules.get("torch._dynamo.utils")
    return utils and utils.get_current_node()


@unless_moved("show the graph of a failed trace")
def graph_being_traced(error: BaseException) -> Any:
    """Return the FX graph that a tracer was building or checking when it raised, or None."""
    from torch import fx

    dynamo = getattr(error, "_torch_dynamo_tracer_output", None)
    if output := getattr(dynamo, "output_graph_for_cleanup", None):
        return _with_erased_op(output.root_tracer.graph, error)
    found = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
        if dynamo and name == "trace_frame":  # torch 2.9 leaves the graph out of the error.
            return frame.f_locals["tracer"].output.root_tracer.graph
        if module == "torch.fx.experimental.proxy_tensor" and name == "_trace_inner":
            found = frame.f_locals["self"].fx_tracer.graph
        elif module == "torch.export._trace" and found is None:
            traced = frame.f_locals.get("gm")
            found = traced.graph if isinstance(traced, fx.GraphModule) else None
    cause = error.__cause__ or error.__context__
    return found or (graph_being_traced(cause) if cause and cause is not error else None)


def _with_erased_op(graph: Any, error: BaseException) -> Any:
    """Copy Dynamo's graph with the op that raised, which torch 2.16 erases.

    The traceback still has the node, and the fake values that it was given in place of its inputs.
    """
    from torch import fx

    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    faking = [frame.f_locals for frame in frames if "get_fake_value" in frame.f_code.co_name]
    node = faking[-1].get("node") if faking else None
    if node is None or not node._erased or node.graph is not graph:
        return graph
    whole = fx.Graph(graph.owning_module)
    whole.graph_copy(graph, {})
    # Plain numbers are shared, so only a tensor or a symbol identifies the node that made it.
    values = ((each.meta.get("example_value"), each) for each in whole.nodes)
    makers = {id(value): each for value, each in values if not isinstance(value, int | None)}
    given = faking[-1].get("args", ()), faking[-1].get("kwargs", {})
    args, kwargs = fx.node.map_aggregate(given, lambda value: makers.get(id(value), value))
    whole.create_node(node.op, node.target, args, dict(kwargs), node.name).meta = dict(node.meta)
    return whole


def is_inductors_own(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("torch._inductor")


def is_lowering(target: Any) -> bool:
    """Return whether a node's target is an Inductor lowering, which takes IR and not tensors."""
    return hasattr(target, "_inductor_lowering_function")


def pattern_function(entry: Any) -> Any:
    """Return the function registered for a pattern: its handler, or else its search function."""
    if hasattr(entry, "handler"):
        return entry.handler
    return inspect.getclosurevars(entry.extra_check).nonlocals.get("search_fn")


def example_of(size: Any) -> int | None:
    """Return a size's value at trace time. `int()` would add a guard to the user's graph."""
    hint = size if isinstance(size, int) else size.node.hint
    return hint if isinstance(hint, int) else None


def storage_facts(tensor: Any) -> tuple[int, Any]:
    """Return the identity of a fake tensor's storage and its bytes, which may be symbolic."""
    storage = tensor.untyped_storage()
    return storage._cdata, storage.nbytes()


def _origins(scheduler_node: Any) -> list[Any]:
    """List the FX nodes that one scheduler node computes. A marker in a schedule has none."""
    return list(getattr(getattr(scheduler_node, "node", None), "origins", ()))


def generated_ops(node_schedule: Any, is_extern: bool) -> list[Any]:
    """List the FX nodes of a generated kernel, or of a Triton kernel that the user wrote."""
    if is_extern:
        return list(node_schedule.origins) if hasattr(node_schedule, "kernel_idx") else []
    return [op for each in node_schedule for op in _origins(each)]


def library_call(scheduler_node: Any) -> tuple[str, list[Any], str, Any]:
    """Return a library call's name, FX nodes, output buffer, and the node whose result that is."""
    call = scheduler_node.get_nodes()[0].node
    # torch 2.9 has only the name in a Python wrapper.
    name = getattr(call, "try_get_kernel_name", lambda: call.python_kernel_name)() or ""
    return name, list(call.origins), call.name or "", call.origin_node


def refused_pair(why: Any) -> tuple[str, str]:
    """Name the two scheduler nodes that were not fused. torch 2.16 holds the nodes, not names."""
    if hasattr(why, "name1"):
        return why.name1, why.name2
    return why.node1.get_name(), why.node2.get_name()


def edges_between_fusions(scheduler: Any) -> Iterator[tuple[tuple[str, str], list[Any], list[Any]]]:
    """Yield each edge between two fused groups: their names, and the ops at each end."""
    fusions = {each: fusion for fusion in scheduler.nodes for each in fusion.get_nodes()}
    for consumer, fusion in fusions.items():
        for dependency in consumer.read_writes.reads:
            buffer = scheduler.name_to_buf.get(dependency.name)
            producer = buffer and buffer.defining_op
            if fusions.get(producer, fusion) is not fusion:
                names = fusions[producer].get_name(), fusion.get_name()
                yield names, _origins(producer), _origins(consumer)
