"""Gives a module an attribute under a dotted name, as `get_attr` nodes name them."""

from __future__ import annotations

from typing import Any

import torch


def free_target(target: str, kind: type[torch.nn.Module] = torch.nn.Module) -> str:
    """The name with `_` after each part that would be hidden by a member of a `kind`."""
    first, *rest = target.split(".")
    taken = hasattr(kind, first) or (issubclass(kind, torch.fx.GraphModule) and first == "meta")
    parts = (part + "_" * hasattr(torch.nn.Module, part) for part in rest)
    return ".".join([first + "_" * taken, *parts])


def hold(owner: torch.nn.Module, target: str, value: Any, is_buffer: bool = False) -> None:
    """Makes empty modules along the way. It skips `setattr`, whose checks are slow."""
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
