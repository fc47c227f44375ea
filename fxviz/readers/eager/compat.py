"""The private names of torch that capture by running needs. Each has a test."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import fx

from ...fx.compat import MODULES, TorchDispatchMode, look_up, table, tree_leaves
from ...model.errors import unless_moved

_LINKING_BACKWARD = "link backward ops to their forward ops"
# What `no_grad` and `enable_grad` call, as a function mode sees it.
SET_GRAD_ENABLED = look_up("torch._C:_set_grad_enabled", "see where no_grad begins")
is_autocasting = look_up("torch._C:_is_any_autocast_enabled", "see autocast", lambda: False)


class LeanDispatchMode(TorchDispatchMode):
    """A dispatch mode without the slow wrapper that hides each op from Dynamo.

    Use it only while nothing compiles.
    """

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def below_autograd() -> AbstractContextManager[Any]:
    """Skip autograd's dispatch, so that a mode sees `linear` whole and not as `t` and `addmm`."""
    with unless_moved("record composite ops whole"):
        return torch._C._AutoDispatchBelowAutograd()
    return nullcontext()


def uncompiled(source: Any) -> Any:
    """Return what `torch.compile` wrapped, or the source itself if it is not compiled."""
    if isinstance(source, torch.nn.Module):
        return source._orig_mod if "_orig_mod" in table(source, MODULES) else source
    return getattr(source, "_torchdynamo_orig_callable", source)


def leaves_by_path(value: Any) -> list[tuple[str, Any]]:
    """List a pytree's leaves, each with its path, such as `['boxes'][0]`."""
    with unless_moved("name nested results"):
        from torch.utils._pytree import keystr, tree_flatten_with_path

        return [(keystr(path), leaf) for path, leaf in tree_flatten_with_path(value)[0]]
    return [(f"[{index}]", leaf) for index, leaf in enumerate(tree_leaves(value))]


def next_sequence_number() -> int:
    """Return the number that autograd will give to the next backward function that it makes."""
    with unless_moved(_LINKING_BACKWARD):
        return torch._C._autograd._get_sequence_nr()
    return 0


@unless_moved(_LINKING_BACKWARD)
def running_backward() -> int | None:
    """Return the sequence number of the backward function that is running, if one is."""
    function = torch._C._current_autograd_node()
    return None if function is None else function._sequence_nr()


def become(tensor: torch.Tensor, real: torch.Tensor) -> None:
    """Turn a fake tensor into a real one in place, as `swap_tensors` would but for its weakrefs."""
    tensor.__class__, real.__class__ = real.__class__, tensor.__class__
    tensor.__dict__, real.__dict__ = real.__dict__, tensor.__dict__
    torch._C._swap_tensor_impl(tensor, real)


def remove_fsdp_hooks(module: Any) -> Any:
    """Remove the hooks by which FSDP2 gathers a module's weights. Return its precision policy."""
    state = module._get_fsdp_state()
    state._pre_forward_hook_handle.remove()
    state._post_forward_hook_handle.remove()
    return state._mp_policy


def append_node(
    graph: fx.Graph, op: str, target: Any, name: str, args: Any, kwargs: Any
) -> fx.Node:
    """Do as `create_node`, without its checks of the arguments, which take longer than an op."""
    if not _can_append():
        return graph.create_node(op, target, args, kwargs, name)
    return _append(graph, op, target, name, args, kwargs)


@cache
@unless_moved("record ops at full speed")
def _can_append() -> bool:
    graph = fx.Graph()
    return all(_append(graph, "placeholder", "x", "x", (), {}) for _ in range(3))


def _append(graph: fx.Graph, op: str, target: Any, name: str, args: Any, kwargs: Any) -> fx.Node:
    names = graph._graph_namespace
    count = names._base_count.get(name, -1) + 1
    if count and (free := f"{name}_{count}") not in names._used_names:
        names._base_count[name] = count
        names._used_names.add(free)
    else:
        free = names.create_name(name, None)
    node = fx.Node(graph, free, op, target, args, kwargs)
    graph._insert(node)
    graph._find_nodes_lookup_table.insert(node)
    graph._len += 1
    return node
