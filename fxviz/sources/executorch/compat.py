"""Every private name of ExecuTorch and torch that this source needs. Each has a test of its own.

They are imported when asked for, since ExecuTorch is optional and takes seconds to import.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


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
