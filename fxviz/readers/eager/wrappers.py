"""Gets past the wrappers that compile a model, or spread it over devices and ranks."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch
from torch import Tensor, nn

from ...fx.compat import PARAMETERS, FakeTensorMode, fsdp_groups, table, tree_map_only
from .compat import remove_fsdp_hooks, uncompiled
from .skipping import fake_like


def unwrapped(source: Any) -> Any:
    """Unwrap `torch.compile` and DDP. DDP's own `forward` would wait for the other ranks."""
    inner = uncompiled(source)
    if isinstance(inner, nn.parallel.DistributedDataParallel):
        inner = inner.module
    return source if inner is source else unwrapped(inner)


def _sharded(model: nn.Module) -> list[nn.Module]:
    """List the modules that `fully_shard` was applied to, outermost first.

    There are none if weights are split for tensor parallelism too, since its layers need shards.
    """
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    found = [module for module in model.modules() if isinstance(module, kind)] if kind else []
    weights = (w for module in found for group in fsdp_groups(module) for w in group.fsdp_params)
    return [] if any(weight.is_dtensor for weight in weights) else found


def has_subclass_weights(model: Any) -> bool:
    """Whether a module's weights are of a tensor subclass, such as torchao's, but not FSDP's."""
    if not isinstance(model, nn.Module):
        return False
    weights = (each for module in model.modules() for each in table(module, PARAMETERS).values())
    kinds = {type(weight) for weight in weights if weight is not None}
    has_subclass = any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in kinds)
    return has_subclass and not any(map(fsdp_groups, model.modules()))


def put_on_one_device(model: nn.Module, gather: bool) -> None:
    """Make a model of FSDP2 or DataParallel call its layers here, as the plain model would.

    Weights that other ranks share become fake, unless `gather` is set, which every rank must do.
    The caller restores the model afterwards.
    """
    if isinstance(model, nn.DataParallel):
        model.device_ids = []
    mode = functools.cache(lambda: FakeTensorMode(allow_non_fake_inputs=True))

    @functools.cache  # A tied weight stays one weight.
    def whole(weight: Any, dtype: torch.dtype | None) -> nn.Parameter:
        if gather or weight.device_mesh.size() == 1:
            return nn.Parameter(weight.detach().full_tensor().to(dtype), weight.requires_grad)
        return nn.Parameter(fake_like(weight, mode(), dtype), weight.requires_grad)

    for module in reversed(_sharded(model)):
        policy = remove_fsdp_hooks(module)
        if policy.param_dtype and policy.cast_forward_inputs:
            cast = functools.partial(_cast_inputs, policy.param_dtype)
            module.register_forward_pre_hook(cast, with_kwargs=True, prepend=True)
        for weights in (table(each, PARAMETERS) for each in module.modules()):
            for name, weight in weights.items():
                if hasattr(weight, "device_mesh"):
                    weights[name] = whole(weight, policy.param_dtype)


def _cast_inputs(dtype: torch.dtype, module: nn.Module, *inputs: Any) -> Any:
    def cast(x: Tensor) -> Tensor:
        return x.to(dtype) if x.is_floating_point() and x.dtype != dtype else x

    return tree_map_only(Tensor, cast, inputs)
