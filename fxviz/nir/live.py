"""Converts live NIR objects to the tree of dicts that `hdf5` reads, copying no array."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..model.errors import FxvizError, check_limit
from .hdf5 import Tree

# The key for the live object. No HDF5 name has a slash, so it cannot clash with a field.
LIVE = "/live"

# For each type whose shape is saved: the attribute that holds it, and its name in a file.
_SAVED_SHAPES = {
    "Input": ("input_type", "shape"),
    "Output": ("output_type", "shape"),
    "Identity": ("input_type", "shape"),
    "Flatten": ("input_type", "input_type"),
}


def node_tree(node: Any, above: tuple[int, ...] = ()) -> Tree:
    """Convert a node to a tree. Unlike `to_dict()`, copy no weights and accept a broken node."""
    above = _enter(node, above)
    kind = type(node).__name__
    members = getattr(node, "__dict__", {})
    tree = {
        name: value
        for name, value in members.items()
        if name not in ("input_type", "output_type") and not name.startswith("_")
    }
    if kind in _SAVED_SHAPES:
        attribute, field = _SAVED_SHAPES[kind]
        shape = members.get(attribute)
        tree[field] = next(iter(shape.values()), None) if isinstance(shape, Mapping) else shape
    if isinstance(tree.get("nodes"), Mapping):
        tree["nodes"] = {str(k): node_tree(v, above) for k, v in tree["nodes"].items()}
    return tree | {"type": kind, LIVE: node}


def recording_tree(data: Any, above: tuple[int, ...] = ()) -> Tree:
    above = _enter(data, above)
    tree = dict(getattr(data, "__dict__", {}))
    for key in ("nodes", "observables"):
        if isinstance(tree.get(key), Mapping):
            tree[key] = {str(k): recording_tree(v, above) for k, v in tree[key].items()}
    return tree


def _enter(member: Any, above: tuple[int, ...]) -> tuple[int, ...]:
    if id(member) in above:
        raise FxvizError("The graph holds itself. Take it out of its own `nodes`.")
    # The nodes of the deepest graph are one level below it.
    check_limit("NESTING", len(above) - 1, "The graph has")
    return (*above, id(member))
