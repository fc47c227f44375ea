"""Holds the private torch names that running in a fork needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..model.errors import unless_moved

# The start of the name of each thread that autograd keeps for a device.
AUTOGRAD_THREAD = b"pt_autograd_"


@unless_moved("check gradients in a fork")
def replace_backward(function: Callable[..., Any]) -> None:
    """Have every `backward` and `grad` in this process call `function`, from now on."""
    engine = type("Engine", (torch._C._ImperativeEngine,), {"run_backward": function})
    torch.autograd.Variable._execution_engine = engine()
