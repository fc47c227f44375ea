"""Every private name of torch that reading live graphs needs. Each has a test of its own.

When a release of torch moves one, this is the file to change.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_map_only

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

# Compilers call passes under a fake or a tracing mode, which would refuse or record our own ops.
outside_modes = _disable_current_modes


def table(module: torch.nn.Module, name: str) -> Any:
    """The table called PARAMETERS, BUFFERS or MODULES, which can be written without `setattr`."""
    return getattr(module, name)


def import_compiler() -> None:
    """Export imports this when it is first called, which takes seconds."""
    import torch._dynamo  # noqa: F401


def pytree_info(graph: fx.Graph) -> Any:
    """How a tracer flattened the graph's inputs and results, or None."""
    return getattr(graph._codegen, "pytree_info", None)


def version_of(tensor: torch.Tensor) -> int | None:
    """Counts in-place writes, though not those made through `.data` or NumPy."""
    return None if tensor.is_inference() else tensor._version


def set_version(tensor: torch.Tensor, version: int) -> None:
    torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def handle_of(holder: Any) -> int:
    """The same for every Python wrapper of one generator or storage."""
    return int(holder._cdata)


def own_schema(target: Any) -> Any:
    """Where an ATen, custom or Edge operator keeps its schema. Most other things give None."""
    return getattr(target, "_schema", None)


def overload_schemas(packet: Any) -> list[Any]:
    """The schema of each overload of an OpOverloadPacket."""
    return list(packet._schemas.values())


def is_annotated(annotation: Any) -> bool:
    """Whether a quantiser has taken a node, by its `meta["quantization_annotation"]`."""
    return bool(annotation._annotated)


def program_with(program: Any, module: fx.GraphModule, signature: Any, weights: Any) -> Any:
    """A program with other parts. Its constructor would check the graph, and edit it."""
    twin = object.__new__(type(program))
    vars(twin).update(vars(program))
    twin._graph_module, twin._graph_signature = module, signature
    twin._state_dict, twin._constants = weights, {}
    return twin


def settle_order(manager: Any) -> None:
    """Sorts or checks a manager's passes as its call would, while constraints still name them."""
    if not manager._validated:
        (getattr(manager, "solve_constraints", None) or manager.validate)()


_PT2E = "torchao.quantization.pt2e"
# The steps of preparing and converting that are plain functions. Each is given the module first.
PT2E_STEPS = (
    (f"{_PT2E}.utils", "_fuse_conv_bn_"),
    (f"{_PT2E}.utils", "_fuse_linear_bn_"),
    (f"{_PT2E}.qat_utils", "_fuse_conv_bn_qat"),
    (f"{_PT2E}.qat_utils", "_fold_conv_bn_qat"),
    (f"{_PT2E}.convert", "_convert_to_reference_decomposed_fx"),
    (f"{_PT2E}.constant_fold", "constant_fold"),
    (f"{_PT2E}.reference_representation_rewrite", "reference_representation_rewrite"),
)
# The passes that run under these modules are a compile's, which has a listener of its own.
COMPILERS = r"torch\._(inductor|functorch)\."
