"""Gives a module an attribute under a dotted name, as `get_attr` nodes name them."""

from __future__ import annotations

import keyword
from typing import Any

import torch

from .compat import BUFFERS, MODULES, PARAMETERS, table


def free_target(target: str, for_code: bool = False) -> str:
    """The name with `_` after each part that a member of a module would hide.

    `for_code` is for a GraphModule, which has more members, and prints its targets as Python.
    """
    parts = []
    for index, part in enumerate(target.split(".")):
        own = not index and (hasattr(torch.fx.GraphModule, part) or part == "meta")
        taken = hasattr(torch.nn.Module, part) or (for_code and (own or keyword.iskeyword(part)))
        parts.append(part + "_" * taken)
    return ".".join(parts)


def hold(owner: torch.nn.Module, target: str, value: Any, is_buffer: bool = False) -> None:
    """Makes empty modules along the way. It skips `setattr`, whose checks are slow."""
    *path, name = target.split(".")
    for part in path:
        inner = table(owner, MODULES).get(part)
        if inner is None:
            inner = table(owner, MODULES)[part] = torch.nn.Module()
        owner = inner
    if isinstance(value, torch.nn.Parameter):
        table(owner, PARAMETERS)[name] = value
    elif isinstance(value, torch.nn.Module):
        table(owner, MODULES)[name] = value
    else:
        (table(owner, BUFFERS) if is_buffer else vars(owner))[name] = value
