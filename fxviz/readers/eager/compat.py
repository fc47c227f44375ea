"""The private names of torch that capture by running needs. Each has a test."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch

from ...fx.compat import MODULES, TorchDispatchMode, table


class LeanDispatchMode(TorchDispatchMode):
    """A dispatch mode without the slow wrapper that hides each op from Dynamo.

    Use it only while nothing compiles.
    """

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def below_autograd() -> AbstractContextManager[Any]:
    """Skip autograd's dispatch, so that a mode sees `linear` whole and not as `t` and `addmm`."""
    return torch._C._AutoDispatchBelowAutograd()


def uncompiled(source: Any) -> Any:
    """Return what `torch.compile` wrapped, or the source itself if it is not compiled."""
    if isinstance(source, torch.nn.Module):
        return source._orig_mod if "_orig_mod" in table(source, MODULES) else source
    return getattr(source, "_torchdynamo_orig_callable", source)
