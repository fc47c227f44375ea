"""Tells whether two calls are one computation, spelled in two ways.

`torch.relu`, `aten.relu.default` and `aten.relu.out` are one op, and so are `view` and `view_copy`.
Two overloads are one op only if their arguments agree, so `max(x)` is not `max(x, dim)`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ..model.graph import Node
from ..model.parts import Ref
from .table import LISTED

# The owners whose ops mean what ATen's do. An op of the user's own may share only the name.
_DIALECTS = re.compile(
    r"(aten|dim_order_ops|executorch_prim|EDGE_DO_NOT_DECOMP|executorch\.exir\.memory)\..*"
    r"|(torch|torch\.functional|torch\.nn\.functional|torch\._C\._nn|torch\.Tensor|operator)\.\w+"
)
_ALIASES = {
    "_to_copy": "to",
    "_to_dim_order_copy": "to",
    "_clone_dim_order": "clone",
    "_empty_dim_order": "empty",
    "et_view": "view",
    "truediv": "div",
    **dict.fromkeys(("__and__", "and_"), "bitwise_and"),
    **dict.fromkeys(("__or__", "or_"), "bitwise_or"),
    **dict.fromkeys(("__xor__", "xor"), "bitwise_xor"),
}
# What leaving an argument out means, for the calls whose schema is not at hand.
_USUAL = {
    "alpha": ("1",),
    "beta": ("1",),
    "step": ("1",),
    "start": ("0",),
    "layout": ("torch.strided",),
    "memory_format": ("torch.contiguous_format", "torch.preserve_format"),
    **dict.fromkeys(("keepdim", "implicit", "inplace", "non_blocking", "pin_memory"), ("False",)),
}
# The names that say only where an argument stands.
_POSITIONAL = re.compile(r"arg\d+|self|input|a|b")
_REDUCTIONS = ("sum", "mean", "amax", "amin")


class SpelledCall(NamedTuple):
    node: Node
    # The defaults of its operator's schema, where that is known.
    defaults: Mapping[str, Any]
    # How many of its arguments were given by position.
    positional: int


def op_name(node: Node) -> str:
    """Name a call's op in a way that is the same for each of its spellings."""
    return _op_name(node.op, node.target, node.look.label)


@lru_cache(maxsize=4096)
def _op_name(op: str, target: str, label: str) -> str:
    if op != "call_method" and not _DIALECTS.fullmatch(target):
        # The overloads of any other op may differ in more than their arguments.
        return re.sub(r"\.(default|out)$|_out$", "", target)
    viewed = LISTED.get(label.removesuffix("_copy"))
    return label.removesuffix("_copy") if viewed and viewed.view else _ALIASES.get(label, label)


def paired_arguments(old: SpelledCall, new: SpelledCall) -> list[tuple[Any, Any]] | None:
    """Pair the values that two calls give each parameter, a list's items one by one.

    Returns None if one call has an argument that the other neither has nor implies.
    """
    ours, theirs = _given(old, new), _given(new, old)
    renamed = {
        mine: other
        for mine, other in zip(
            list(ours)[: old.positional], list(theirs)[: new.positional], strict=False
        )
        if mine not in theirs and other not in ours
        if _POSITIONAL.fullmatch(mine) or _POSITIONAL.fullmatch(other)
    }
    ours = {renamed.get(name, name): value for name, value in ours.items()}
    pairs = []
    for name in {**ours, **theirs}:
        if name in ours and name in theirs:
            pairs.append((ours[name], theirs[name]))
            continue
        call, other, value = (old, new, ours[name]) if name in ours else (new, old, theirs[name])
        if other.defaults.get(name) is not None:
            pairs.append((value, other.defaults[name]))
        elif name == "dtype" and value in [f"torch.{v.dtype}" for v in other.node.outputs[:1]]:
            continue  # An `out` form takes its dtype from the memory that it is given.
        elif not _is_implied(call, name, value):
            return None
    for pair in pairs:
        if _are_lists_of_one_length(*pair):
            pairs += zip(*pair, strict=True)
    return [(x, y) for x, y in pairs if not _are_lists_of_one_length(x, y)]


def _are_lists_of_one_length(x: Any, y: Any) -> bool:
    return isinstance(x, list | tuple) and isinstance(y, list | tuple) and len(x) == len(y)


def _given(call: SpelledCall, other: SpelledCall) -> dict[str, Any]:
    """List a call's arguments, without the memory that an `out` form writes its result into."""
    node = call.node

    def is_memory(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return bool(value) and all(map(is_memory, value))
        used = node.graph.root.by_id.get(value.node) if isinstance(value, Ref) else None
        return used is not None and used.look.form == "scratch"

    args = {name: value for name, value in node.args.items() if not is_memory(value)}
    # `x.view(2, 3)` gives one by one the sizes that ATen takes as a list.
    first, *rest = args.items() or [("", None)]
    listed = [value for value in other.node.args.values() if isinstance(value, list | tuple)]
    if node.op == "call_method" and listed and rest and all(type(v) is int for _, v in rest):
        return dict([first, (rest[0][0], [value for _, value in rest])])
    return args


def _is_implied(call: SpelledCall, name: str, value: Any) -> bool:
    """Return whether a call would do the same without this argument."""
    if value is None or name == "device":  # The results' devices are compared apart.
        return True
    if name == "dim" and value == []:
        return op_name(call.node) in _REDUCTIONS
    if name == "dim_order":
        return isinstance(value, list) and value == list(range(len(value)))
    if name in call.defaults and call.defaults[name] is not None:
        return bool(value == call.defaults[name])
    return str(value) in _USUAL.get(name, ())
