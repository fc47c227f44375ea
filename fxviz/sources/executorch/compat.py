"""Every private name of ExecuTorch and torch that this source needs. Each has a test of its own.

They are imported when asked for, since ExecuTorch is optional and takes seconds to import.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

PROGRAM = "executorch.exir.program._program"
# The calls there that take programs by method, each with its class if it has one.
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
# Hides the ops that a partitioner wants whole from decomposition. Its program comes second.
PRESERVE_OPS = "_replace_aten_ops_with_transformed_ops"


def undecorated(function: Any) -> Any:
    """The decorator that logs a phase hides the function's name, signature and place."""
    inner = inspect.unwrap(function)
    return inspect.getclosurevars(inner).nonlocals.get("func", inner)


def programs_of(manager: Any) -> dict[str, Any]:
    """An Edge or an ExecuTorch manager's programs, in order. Its `methods` is a set."""
    own = vars(manager)
    return dict(own["_edge_programs" if "_edge_programs" in own else "_execution_programs"])


def pte_deserializer() -> Callable[[bytes], Any]:
    """The function that parses a `.pte`. Raises ImportError without ExecuTorch."""
    from executorch.exir._serialize._program import deserialize_pte_binary

    deserialize: Callable[[bytes], Any] = deserialize_pte_binary
    return deserialize


def kernel_parameters(namespace: str, name: str, overload: str) -> Any:
    """An operator's arguments, or None if nothing that is imported has registered it."""
    import torch

    try:
        return getattr(getattr(getattr(torch.ops, namespace), name), overload)._schema.arguments
    except (AttributeError, RuntimeError):
        return None
