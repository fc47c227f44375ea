"""The models that every viewer is given. torch is imported late, since that takes seconds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .places import cached, use_test_code

RESNET, LLAMA_32, LLAMA_126, TRAINING = "ResNet-50", "Llama-32", "Llama-126", "Llama-12-training"
COSTLY_LLAMA = "Llama-8 on 4,096 tokens"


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
        COSTLY_LLAMA: _costly_llama,
        TRAINING: lambda: _training_step(*models.llama(12)),
    }
    return builders[name]()


def _costly_llama() -> tuple[Any, tuple[Any, ...]]:
    """A Llama whose forward pass is about 1 TFLOP, which takes a CPU many seconds."""
    import torch
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=1024,
        hidden_size=1024,
        intermediate_size=2752,
        num_hidden_layers=8,
        num_attention_heads=16,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config).eval(), (torch.randint(1024, (4, 1024)),)


def large_activations() -> tuple[Any, tuple[Any, ...]]:
    """Eight convolution blocks with tiny weights, in which each activation is 134 MB."""
    import torch
    from torch import nn

    blocks = [
        nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True))
        for _ in range(8)
    ]
    return nn.Sequential(*blocks).eval(), (torch.randn(8, 16, 512, 512),)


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
