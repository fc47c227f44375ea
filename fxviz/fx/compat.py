"""Holds the private torch names that reading live graphs needs. Each has a test.

When a release of torch moves one, this is the file to change. Until then the name has a stand-in,
so that only the feature that needs it is lost.
"""

from __future__ import annotations

import contextlib
import pkgutil
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import fx
from torch.autograd import forward_ad

from ..model.errors import FxvizError, unless_moved


def look_up(path: str, feature: str, stand_in: Any = None) -> Any:
    """Find a private name. If it has moved, give the stand-in, or a class that refuses calls."""
    with unless_moved(feature):
        return pkgutil.resolve_name(path)

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise FxvizError(
            f"fxviz cannot {feature}, since torch {torch.__version__} has no {path}. "
            "Upgrade fxviz, or install an earlier torch."
        )

    return stand_in or type("Moved", (), {"__new__": refuse})


if TYPE_CHECKING:
    from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_map_only
else:
    HigherOrderOperator, OpOverload, OpOverloadPacket = (
        look_up(f"torch._ops:{name}", "recognise some operators")
        for name in ("HigherOrderOperator", "OpOverload", "OpOverloadPacket")
    )
    FakeTensor, FakeTensorMode = (
        look_up(f"torch._subclasses.fake_tensor:{name}", "use fake tensors")
        for name in ("FakeTensor", "FakeTensorMode")
    )
    TorchDispatchMode = look_up("torch.utils._python_dispatch:TorchDispatchMode", "watch ops run")
    TreeSpec, tree_flatten, tree_leaves, tree_map_only = (
        look_up(f"torch.utils._pytree:{name}", "read nested inputs and results")
        for name in ("TreeSpec", "tree_flatten", "tree_leaves", "tree_map_only")
    )

__all__ = [
    "FakeTensor",
    "FakeTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "OpOverloadPacket",
    "TorchDispatchMode",
    "TreeSpec",
    "tree_flatten",
    "tree_leaves",
    "tree_map_only",
]

# A GraphModule's lists of hooks.
REPLACE_HOOKS, CREATE_HOOKS = "_replace_hooks", "_create_node_hooks"
# A module's own tables.
PARAMETERS, BUFFERS, MODULES = "_parameters", "_buffers", "_modules"
FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
# A recurrent module's second list of its parameters.
FLAT_WEIGHTS = "_flat_weights"
# The op that raises with a message unless a tensor is true.
ASSERT = torch.ops.aten._assert_async.msg
# The submodule that checks the inputs of `ExportedProgram.module()`.
GUARDS = "_guards_fn"
# They log a traceback before a fake tensor's op raises.
TRACER_LOGGERS = ("torch._subclasses.fake_tensor", "torch.fx.experimental.symbolic_shapes")
# The private modules that builtins say they are from, and the public ones that users know.
PUBLIC_MODULES = {
    "_operator": "operator",
    "torch._C._nn": "torch.nn.functional",
    "torch._C._linalg": "torch.linalg",
    "torch._C._fft": "torch.fft",
    "torch._C._special": "torch.special",
}


@contextlib.contextmanager
def _unchanged() -> Iterator[None]:
    """Do nothing. Unlike `nullcontext`, it can decorate."""
    yield


# Compilers call passes under a fake or a tracing mode, which would refuse or record our own ops.
outside_modes: Callable[[], contextlib._GeneratorContextManager[None]] = look_up(
    "torch.utils._python_dispatch:_disable_current_modes",
    "read weights while a compiler traces",
    _unchanged,
)

_RESTORING = "restore every mode that a graph leaves on"
# The result of the node that enters inference mode. Exiting it twice does no harm.
InferenceMode = look_up("torch._C:_InferenceMode", _RESTORING)
# The stack of `vmap`, `grad` and `jvp`, and whether a tensor is one of their wrappers.
transform_depth, pop_transform, push_transform, is_transformed = (
    look_up(f"torch._C._functorch:{name}", "look inside vmap, grad and jvp", stand_in)
    for name, stand_in in (
        ("get_dynamic_layer_stack_depth", lambda: 0),
        ("pop_dynamic_layer_stack", None),
        ("push_dynamic_layer_stack", None),
        ("is_functorch_wrapped_tensor", lambda tensor: False),
    )
)
# The ends of the names of the calls that need autograd to be on.
DIFFERENTIATING = ("_grad_increment_nesting", "autograd.grad")


def saved_modes() -> Iterator[Callable[[], object]]:
    """Yield a function to restore each setting that a node may change. Call them in reverse."""
    accelerator = torch.accelerator.current_accelerator()
    for device in {"cpu", "cuda", accelerator.type if accelerator else "cpu"}:
        yield partial(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
        yield partial(torch.set_autocast_dtype, device, torch.get_autocast_dtype(device))
    yield partial(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
    yield partial(_leave_autocasts, _autocast_depth())
    c: Any = torch._C
    with unless_moved(_RESTORING):
        yield partial(c._set_sdp_priority_order, c._get_sdp_priority_order())
        for name in pkgutil.resolve_name("torch.nn.attention:_backend_names"):
            is_enabled = getattr(c, f"_get_{name}_sdp_enabled")()
            yield partial(getattr(c, f"_set_sdp_use_{name}"), is_enabled)
    with unless_moved(_RESTORING):
        yield partial(
            c._set_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
    with unless_moved(_RESTORING):
        if (why := c._autograd._saved_tensors_hooks_get_disabled_error_message()) is None:
            yield c._autograd._saved_tensors_hooks_enable
        else:
            yield partial(c._autograd._saved_tensors_hooks_disable, why)
    with unless_moved(_RESTORING):
        yield partial(c._set_fwd_grad_enabled, c._is_fwd_grad_enabled())
        yield partial(_leave_dual_levels, forward_ad._current_level, c._exit_dual_level)
    with unless_moved(_RESTORING):
        is_allowed = c._functorch.get_inplace_requires_grad_allowed()
        yield partial(c._functorch.set_inplace_requires_grad_allowed, is_allowed)
        yield partial(_leave_transforms, transform_depth())


@unless_moved(_RESTORING)
def _leave_transforms(depth: int) -> None:
    """Leave each `vmap`, `grad` and `jvp`. torch 2.9's own function for this fails at a `grad`."""
    functorch: Any = torch._C._functorch
    while transform_depth() > depth:
        kind = functorch.peek_interpreter_stack().key().name.lower()
        getattr(functorch, f"_{kind.replace('functionalize', 'func')}_decrement_nesting")()


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _leave_autocasts(depth: int) -> None:
    while _autocast_depth() > depth:
        if torch.autocast_decrement_nesting() == 0:
            torch.clear_autocast_cache()


def _leave_dual_levels(level: int, leave: Callable[..., None]) -> None:
    """Exit forward AD's level 0, the only one possible, even if a graph entered it in C++."""
    if level < 0:
        with contextlib.suppress(RuntimeError):  # None is open.
            leave(level=0)
        forward_ad._current_level = level


def fsdp_groups(module: Any) -> list[Any]:
    """List the groups of weights that FSDP2 gathers for a module. Most modules have none."""
    if not hasattr(type(module), "_get_fsdp_state"):
        return []
    state = module._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    return [group for group in groups if group]


def table(module: torch.nn.Module, name: str) -> Any:
    """Return a module's PARAMETERS, BUFFERS or MODULES dict, to write to without `setattr`."""
    return getattr(module, name)


# The module that holds what `torch.compile` has cached. It is slow to import.
COMPILER_MODULE = "torch._dynamo"


def import_compiler() -> None:
    """Import Dynamo, which takes seconds, ahead of the first export."""
    import torch._dynamo  # noqa: F401


def children_of(spec: Any) -> list[TreeSpec]:
    """List the specs inside a TreeSpec. torch 2.9 has only the list that is now deprecated."""
    return list(spec.children() if hasattr(spec, "children") else spec.children_specs)


@unless_moved("pass nested inputs to a graph")
def pytree_info(graph: fx.Graph) -> Any:
    """Return how a tracer flattened the graph's inputs and results, or None."""
    return getattr(graph._codegen, "pytree_info", None)


def version_of(tensor: torch.Tensor) -> int | None:
    """Return a tensor's count of in-place writes, which misses those through `.data` or NumPy."""
    return None if tensor.is_inference() else tensor._version


@unless_moved("keep a pending backward pass valid")
def set_version(tensor: torch.Tensor, version: int) -> None:
    torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def handle_of(holder: Any) -> int:
    """Return an id that is the same for every Python wrapper of one generator or storage."""
    return int(holder._cdata)


def own_schema(target: Any) -> Any:
    """Return the schema of an ATen, custom or Edge operator. Most other targets give None."""
    return getattr(target, "_schema", None)


def overload_schemas(packet: Any) -> list[Any]:
    """List the schema of each overload of an OpOverloadPacket."""
    return list(packet._schemas.values())


@unless_moved("show what a quantiser has claimed")
def is_annotated(annotation: Any) -> bool:
    """Return whether a quantiser has claimed a node, given its `quantization_annotation`."""
    return bool(annotation._annotated)


def program_with(program: Any, module: fx.GraphModule, signature: Any, weights: Any) -> Any:
    """Copy a program with other parts, bypassing its constructor, which would edit the graph."""
    twin = object.__new__(type(program))
    vars(twin).update(vars(program))
    twin._graph_module, twin._graph_signature = module, signature
    twin._state_dict, twin._constants = weights, {}
    return twin


def settle_order(manager: Any) -> None:
    """Sort or check a pass manager's passes now, while its constraints still refer to them."""
    if not manager._validated:
        (getattr(manager, "solve_constraints", None) or manager.validate)()


# The passes that run under these modules are a compile's, which has a listener of its own.
COMPILERS = r"torch\._(inductor|functorch)\."
