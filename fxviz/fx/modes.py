"""The modes that a graph's own nodes enter and leave, such as autocast and `vmap`.

Dynamo and export write a `with` block as two plain calls. If a node between them raises, or a pass
has removed the second, nothing leaves the mode. So a run notes every mode first, and puts it back.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import compat
from .isolation import accelerator_in_use


@contextlib.contextmanager
def same_modes() -> Iterator[Callable[[Any], None]]:
    """Restore autocast, grad mode, `vmap` and torch's other modes on exit.

    Dynamo and export write a `with` block as two plain calls. If a node between them raises, or a
    pass has removed the second, nothing leaves the mode.

    Call the yielded function with each node's result, since that may be an open inference mode.
    """
    with contextlib.ExitStack() as stack:

        def note(result: Any) -> None:
            # Left open, it would set the grad mode whenever it came to be freed.
            if isinstance(result, compat.InferenceMode):
                stack.callback(result.__exit__, None, None, None)

        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        if accelerator_in_use():
            stack.callback(torch.accelerator.set_stream, torch.accelerator.current_stream())
        for put_back in compat.saved_modes():
            stack.callback(put_back)
        yield note


class OutsideTransforms:
    """Suspends `vmap`, `grad` and `jvp`, under which even an op on a plain tensor may fail."""

    def __init__(self) -> None:
        self._layers: list[Any] = []

    def __enter__(self) -> OutsideTransforms:
        while compat.transform_depth():
            self._layers.append(compat.pop_transform())
        return self

    def __exit__(self, *error: object) -> None:
        while self._layers:
            compat.push_transform(self._layers.pop())

    def inside(self, call: Callable[[], Any]) -> Any:
        """Call a function under the transforms again. The call may enter or leave one."""
        self.__exit__()
        try:
            return call()
        finally:
            self.__enter__()


def unwrapped(value: Any) -> Any:
    """Replace the `vmap`, `grad` and `jvp` wrappers in a value with their plain tensors."""
    tensors = (leaf for leaf in compat.tree_leaves(value) if isinstance(leaf, torch.Tensor))
    if not any(map(compat.is_transformed, tensors)):
        return value
    return compat.tree_map_only(torch.Tensor, torch.func.debug_unwrap, value)
