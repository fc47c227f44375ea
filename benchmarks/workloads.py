"""The models that every viewer is given. torch is imported late, since that takes seconds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .places import cached, use_test_code

RESNET, LLAMA_32, LLAMA_126, TRAINING = "ResNet-50", "Llama-32", "Llama-126", "Llama-12-training"


def model(name: str) -> tuple[Any, tuple[Any, ...]]:
    """A module and its inputs."""
    use_test_code()
    import models
    import torch

    torch.manual_seed(0)
    builders: dict[str, Callable[[], Any]] = {
        RESNET: lambda: models.resnet((3, 4, 6, 3)),
        LLAMA_32: lambda: models.llama(32),
        LLAMA_126: lambda: models.llama(126),
        TRAINING: lambda: _training_step(*models.llama(12)),
    }
    return builders[name]()


def _training_step(module: Any, inputs: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    names, weights = zip(*module.named_parameters(), strict=True)

    def step(ids: Any, *weights: Any) -> Any:
        loss = torch.func.functional_call(module, dict(zip(names, weights, strict=True)), (ids,))
        return torch.autograd.grad(loss.sum(), weights)

    traced = make_fx(step, _error_on_data_dependent_ops=False)(*inputs, *weights)
    # The model's check of its mask leaves an unused symbolic bool, which two peers cannot read.
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced, (*inputs, *(weight.detach() for weight in weights))


def program(name: str) -> Any:
    """A live program, as a user has one: exported, or for training, straight from make_fx."""
    import torch

    module, inputs = model(name)
    return module if name == TRAINING else torch.export.export(module, inputs)


def archive(name: str) -> Path:
    """The workload as a .pt2 file, for the peers that read only exported programs."""
    path = cached(f"{name}.pt2")
    if not path.exists():
        import torch

        partial = path.with_suffix(".partial.pt2")
        torch.export.save(torch.export.export(*model(name)), partial)
        partial.rename(path)
    return path
