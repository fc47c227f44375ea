"""Which memory a node's result is in, and how large that is.

A live graph's fake tensors know their storages. In a printed one, a view is followed back to the
op that made its memory, whose sizes and strides give the bytes.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from ...schema.graph import Graph, Node
from ...schema.parts import Value, bytes_per_element
from ...schema.sizes import size_of

# These share their input's memory, though their schemas do not say so.
_UNDECLARED_VIEWS = ("aten._unsafe_view.", "aten.reshape.", "aten.unsafe_split", "aten.copy_.")


class Storage(NamedTuple):
    # Equal for two results that share memory.
    key: Hashable
    # The first node whose result is in it.
    owner: Node
    # None where that is symbolic with no example, or unknown.
    bytes: int | None
    # For a symbolic size: a number of bytes times some symbols.
    formula: str = ""


def is_op(node: Node) -> bool:
    return node.op.startswith("call") and node.look.form != "pick"


def is_view(node: Node) -> bool:
    return node.look.view or node.target.startswith(_UNDECLARED_VIEWS)


def viewed(node: Node) -> Node:
    """The node that made the memory that this one's result is in."""
    while node.refs:
        source = node.graph.root.by_id.get(node.refs[0][1].node)
        if not source or not is_view(source if node.look.form == "pick" else node):
            break
        node = source
    return node


def storage_of(node: Node) -> Storage | None:
    """None for a result that is not one tensor."""
    if len(node.outputs) > 1 or (node.outputs and node.outputs[0].kind != "tensor"):
        return None
    owner = viewed(node)
    size, formula = _bytes(owner.outputs[0]) if owner.outputs else (None, "")
    tensor = _traced(owner)
    if tensor is None:
        return Storage(owner.id, owner, size, formula)
    from .compat import example_of, storage_facts

    key, traced = storage_facts(tensor)
    # A pass may give a new node the fake tensor of an old one, so only inputs are known to alias.
    return Storage(
        key if owner.op == "placeholder" else owner.id, owner, example_of(traced), formula
    )


def _traced(node: Node) -> Any:
    if not node.graph.root.snapshot:
        return None
    from ..fx.snapshot import snapshot_of

    value = snapshot_of(node.graph).calls[node.id].meta.get("val")
    is_dense = str(getattr(value, "layout", "")) == "torch.strided"
    return value if is_dense else None


def examples_of(graph: Graph) -> Mapping[str, int]:
    """The value that each symbolic size had when a live graph was traced."""
    if not graph.snapshot:
        return {}
    from ..fx.snapshot import snapshot_of
    from .compat import example_of

    calls = snapshot_of(graph).calls
    inputs = (calls[node.id].meta.get("val") for node in graph.nodes if node.op == "placeholder")
    sizes = (size for value in inputs for size in getattr(value, "shape", ()))
    found = {str(size): example_of(size) for size in sizes if not isinstance(size, int)}
    return {
        name: value for name, value in found.items() if name.isidentifier() and value is not None
    }


@lru_cache(maxsize=4096)
def _bytes(value: Value) -> tuple[int | None, str]:
    if value.shape is None or value.dtype is None:
        return None, ""
    each = bytes_per_element(value.dtype)
    strides = value.stride if value.stride and len(value.stride) == len(value.shape) else None
    sizes = [size_of(n, lambda _: None) for n in (*value.shape, *(strides or ()))]
    known = [n for n in sizes if n is not None]
    if strides and len(known) == len(sizes):
        shape, steps = known[: len(strides)], known[len(strides) :]
        span = 1 + sum((n - 1) * step for n, step in zip(shape, steps, strict=True))
        size, symbols = each * span * all(shape), []
    else:
        # An expanded dimension takes no room.
        kept = [n for n, step in zip(value.shape, strides or value.shape, strict=True) if step != 0]
        size = each * prod(n for n in kept if isinstance(n, int)) * (0 not in value.shape)
        symbols = sorted(n if n.isidentifier() else f"({n})" for n in kept if isinstance(n, str))
    if not 0 <= size < 2**63:
        return None, ""
    return (None, " × ".join([f"{size:,}", *symbols])) if symbols else (size, "")
