"""Every private name of torch that capture by running needs. Each has a test of its own."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch

from ...fx.compat import MODULES, TorchDispatchMode, table


class LeanDispatchMode(TorchDispatchMode):
    """For use while nothing is compiled. It lacks the wrapper that hides each op from Dynamo."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def below_autograd() -> AbstractContextManager[Any]:
    """In this context a dispatch mode sees `linear` whole, and not as `t` and `addmm`."""
    return torch._C._AutoDispatchBelowAutograd()


def uncompiled(source: Any) -> Any:
    """What `torch.compile` wrapped, or the source itself."""
    if isinstance(source, torch.nn.Module):
        return source._orig_mod if "_orig_mod" in table(source, MODULES) else source
    return getattr(source, "_torchdynamo_orig_callable", source)
