"""Matches the arguments of a call to a graph's placeholders."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import fx
from torch.utils._pytree import tree_leaves

from ...schema.errors import FxvizError


def bind_inputs(graph: fx.Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """One value per placeholder."""
    placeholders = graph.find_nodes(op="placeholder")
    names = [str(node.target) for node in placeholders]
    # make_fx and Dynamo flatten nested inputs into one placeholder per leaf.
    if getattr(graph._codegen, "pytree_info", None):
        flat = tree_leaves((tuple(args), dict(kwargs)))
        if len(flat) == len(placeholders):
            return flat
    rest, named, values = list(args), dict(kwargs), []
    for node, name in zip(placeholders, names, strict=True):
        value: Any
        if name.startswith("**"):
            value, named = named, {}
        elif name.startswith("*"):
            value, rest = tuple(rest), []
        elif rest:
            value = rest.pop(0)
        elif name in named:
            value = named.pop(name)
        elif node.args:
            value = node.args[0]
        else:
            break
        values.append(value)
    if rest or named or len(values) < len(placeholders):
        listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
        raise FxvizError(
            f"The graph takes {len(names)} inputs ({listed}), which {len(args)} positional and "
            f"{len(kwargs)} keyword arguments do not fit. Pass one value for each."
        )
    return values
