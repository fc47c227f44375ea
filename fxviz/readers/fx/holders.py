"""Gives a module an attribute under a dotted name, as `get_attr` nodes name them."""

from __future__ import annotations

from typing import Any

import torch


def hold(owner: torch.nn.Module, target: str, value: Any, is_buffer: bool = False) -> None:
    """Makes empty modules along the way. It skips `setattr`, which refuses names such as `keys`."""
    *path, name = target.split(".")
    for part in path:
        inner = owner._modules.get(part)
        if inner is None:
            inner = owner._modules[part] = torch.nn.Module()
        owner = inner
    if isinstance(value, torch.nn.Parameter):
        owner._parameters[name] = value
    elif isinstance(value, torch.nn.Module):
        owner._modules[name] = value
    else:
        (owner._buffers if is_buffer else vars(owner))[name] = value
